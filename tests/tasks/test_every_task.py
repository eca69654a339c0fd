"""Plain `Neurogram()` on models that are no classifiers."""

import re
from collections import Counter

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, compare_pruning, compute_profiles, explain, load_pruned, load_run, prune
from lightning_neurogram.cli import main
from tests.habits.fitting import differences, outcome
from tests.programs import other_tasks
from tests.support import events, make_trainer, run_python, words_in
from tests.tasks.models import MODELS, ONE_OF_EACH, Oracle, assert_plain_means, validated


def trained(kind, *callbacks, **settings):
    pl.seed_everything(0, verbose=False)
    model, trainer = kind().train(), make_trainer(*callbacks, **({"max_epochs": 2} | settings))
    trainer.fit(model, DataLoader(model.data(), 15), DataLoader(model.data(), 16))
    return model, trainer


@pytest.mark.parametrize("kind", MODELS)
def test_the_maps_are_plain_means_of_the_real_validation(kind, said):
    model, bare = trained(kind, oracle := Oracle())
    watched = trained(kind, Neurogram(strict=True, every_n_epochs=2))[1]
    assert differences(outcome(bare), outcome(watched)) == []
    assert "watching all of" in said[0]
    assert not re.search("utterance|failed", " ".join(said))
    profiles = load_run(watched.log_dir)[6]
    labels = assert_plain_means(profiles, model, oracle.rows)
    if model.measure == "perplexity":
        counts = Counter(labels[labels >= 0].tolist())
        assert profiles.counts.tolist() == sorted(counts.values(), reverse=True)[:60]
    assert not any("encoder" in name for name in profiles if kind.__name__ == "Translator")
    assert ("confidence" in profiles.groupings) == (model.measure != "loss")
    assert_plain_means(compute_profiles(model, model.data()), model, oracle.rows)


@pytest.mark.parametrize("kind", ONE_OF_EACH)
def test_everything_that_applies_is_there_and_nothing_else(kind, ample_time):
    model, trainer = trained(kind, Neurogram(strict=True))
    tags, run = events(trainer.log_dir), load_run(trainer.log_dir)
    assert {"neurogram/0_overview", f"neurogram_pruning/{model.measure}"} < set(tags)
    assert any(tag.startswith(f"neurogram_final/{model.layer}/filmstrip") for tag in tags)
    assert any("confidence" in tag for tag in tags) == (model.measure != "loss")
    assert run.pruning.measure.name == model.measure
    main(["report", trainer.log_dir])
    found = explain(model, model.data(), model.layer, [0, 1], count=3, steps=2)
    assert (len(found.indices), found.optimised is None) == (3, model.measure == "perplexity")
    assert f"#{found.indices[0]}: {found.drives[0]:.3g}" in words_in(found.plot())


@pytest.mark.parametrize("kind", ONE_OF_EACH)
def test_pruning_is_scored_by_the_tasks_own_measure(kind):
    model, data = trained(kind, max_epochs=15, logger=False)[0].eval(), kind().data()
    batch = next(iter(DataLoader(data, len(data))))

    @torch.no_grad()
    def score(model):
        if model.measure == "loss":
            return float(model.loss(batch))
        if model.measure == "perplexity":
            labels = batch["input_ids"][:, 1:].masked_fill(batch["attention_mask"][:, :-1] == 0, -100)
            return float(torch.nn.functional.cross_entropy(model.net(**batch).logits[:, :-1].mT, labels).exp())
        predicted, labels = model(batch[0]).argmax(1)[batch[1] < 3], batch[1][batch[1] < 3]
        return np.mean(
            [((predicted == c) & (labels == c)).sum() / ((predicted == c) | (labels == c)).sum() for c in range(3)]
        )

    curves = compare_pruning(model, data, ["redundancy"], [0.5], refit=True, test_data=data)
    assert curves.score == pytest.approx(score(model), rel=1e-4)
    smaller = prune(model, data, 0.5)
    assert curves.points[0].score == pytest.approx(score(smaller), rel=1e-3)
    assert score(load_pruned(model, smaller.state_dict())) == score(smaller)
    assert list(map(type, smaller.modules())) == list(map(type, model.modules()))
    assert curves.measure.cost(score(model), score(prune(model, data, max_loss=0.01))) < 0.02


def test_two_processes_and_a_sharded_model_give_the_maps_of_one():
    output = run_python(other_tasks.__file__)
    for case, kind in other_tasks.CASES.items():
        model = kind()
        model.load_state_dict(torch.load(f"{case}/weights.pt"))
        run = load_run(case)
        assert_plain_means(run[run.steps[-1]], model, validated(model, DataLoader(other_tasks.data_of(case), 16)))
        members = run.examples.members["label"]
        assert set(members.groups) == set(np.flatnonzero(run[run.steps[-1]].counts))
        if not case.startswith(("ddp", "monitor")):
            assert (run.steps, run.pruning) == ([2, 4] if "fsdp" in case else [3, 6], None)
            assert "the model is sharded" in str(events(case)["neurogram_pruning/measured"])
    assert "net.1 (it is split over the ranks)" in output
    assert "Neurogram left out" not in output
    torch.testing.assert_close(torch.load("bare/weights.pt"), torch.load("fsdp-Gpt/weights.pt"), rtol=0, atol=0)
