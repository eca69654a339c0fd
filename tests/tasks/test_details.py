"""What is particular to each of the tasks that are no classification."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import (
    Features,
    Frames,
    Neurogram,
    NeurogramError,
    Only,
    Positions,
    Regression,
    compute_profiles,
    explain,
    load_run,
    prune,
)
from lightning_neurogram.capture.request import Request
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.results.measure import OVERLAP
from lightning_neurogram.tasks.positions.predictions import LogitsFormat
from lightning_neurogram.tasks.regression.ranges import range_edges
from tests.programs import large_vocabulary
from tests.support import fit, images, run_python
from tests.tasks import models
from tests.tasks.test_every_task import trained


def whole(model):
    return next(iter(DataLoader(model.data(), models.COUNT)))


def test_clusters_follow_the_inputs_and_stay_as_they_are():
    run = load_run(trained(models.Unlabelled, Neurogram(task=Features(clusters=3), every_n_epochs=1))[1].log_dir)
    assert {(*run[step].groups, *run[step].counts) for step in run} == {
        ("cluster 1", "cluster 2", "cluster 3", 15, 15, 15)
    }
    assert len(compute_profiles(models.Unlabelled(), models.Unlabelled().data()).groups) == 10


@pytest.mark.parametrize("second", [lambda n, x: n, lambda n, x: -1, lambda n, x: 0, lambda n, x: x])
def test_an_index_or_a_stand_in_is_no_label(second):
    data = [(x, second(n, x)) for n, (x, _) in enumerate(images())]
    assert compute_profiles(models.Autoencoder(), data).groups[0] == "cluster 1"


class Gan(models.Model):
    validation_step = models.pl.LightningModule.validation_step

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 64))
        self.critic = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.LeakyReLU(), nn.Linear(16, 1))

    def training_step(self, batch, batch_idx):
        real, optimizer = batch[0], self.optimizers()
        fake, ones = self.generator(torch.randn(len(real), 4).type_as(real)), torch.ones(len(real), 1).type_as(real)
        self.manual_backward(F.binary_cross_entropy_with_logits(self.critic(fake), ones))
        self.manual_backward(F.binary_cross_entropy_with_logits(self.critic(real), ones))
        optimizer.step()
        optimizer.zero_grad()


def test_a_gan_with_no_validation_step_shows_its_critic_on_real_examples():
    model, (pixels, labels) = Gan(), images().tensors
    profiles = fit(Neurogram(images(), strict=True), model, [DataLoader(images(), 12)])[1][5]
    hidden = model.critic[:3](pixels).detach()
    means = torch.stack([hidden[labels == label].mean(0) for label in range(3)])
    np.testing.assert_allclose(profiles["critic.2#2"].values, means - means.mean(0), atol=1e-5)
    assert not any("generator" in name for name in profiles)
    assert prune(model, images(), 0.5).generator[2].out_features == 64


def test_a_plain_autoencoder_is_pruned_by_its_error():
    torch.manual_seed(0)
    inputs = torch.randn(600, 12) @ torch.randn(12, 20)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 20))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        F.mse_loss(model(inputs), inputs).backward()
        optimizer.step()
    smaller = prune(model, TensorDataset(inputs, (inputs[:, 0] > 0).long()), max_loss=0.05)
    assert smaller[0].out_features < 64
    assert F.mse_loss(smaller(inputs), inputs) < 1.06 * F.mse_loss(model(inputs), inputs)


def test_each_target_has_its_ranges_and_its_error():
    model = models.SeveralTargets()
    profiles, batch = compute_profiles(model, model.data()), whole(model)
    errors = (model.net(batch["x"]).sigmoid() - batch["y"]).abs().detach()
    assert profiles.groupings == ["label", "target_1", "target_2"]
    for column, grouping in enumerate(profiles.groupings):
        table = profiles.by(grouping).table
        members = model.members(batch["y"][:, column], table.names).float()
        assert (len(table.names), np.ptp(table.counts) <= 2, np.isnan(table.accuracy).all()) == (10, True, True)
        np.testing.assert_allclose(table.mean_error, errors[:, column] @ members / members.sum(0), rtol=1e-4)


def test_a_plain_regressor_has_no_error_until_the_task_confirms_it(said):
    model = models.Regressor()
    assert compute_profiles(model.net, model.data()).table.mean_error is None
    assert "task=Regression() confirms it" in said[-1]
    assert len(compute_profiles(model.net, model.data(), task=Regression(bins=4)).table.mean_error) == 4


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60), st.integers(1, 12))
def test_ranges_rise(targets, bins):
    edges = range_edges(np.array(targets), bins)
    assert len(edges) < bins
    assert edges == sorted(set(edges))


@given(st.sampled_from([2, 7, 257, 512, 700]), st.integers(0, 99))
def test_predictions_are_those_of_a_softmax(classes, seed):
    logits = torch.randn(2, 5, classes, generator=models.generator(seed)).round(decimals=1)  # With ties.
    targets = torch.randint(classes, (2, 5), generator=models.generator(seed))
    _, predicted, confidence, losses = LogitsFormat(classes, -1)(logits.view(10, -1), targets.view(-1), (2, 5))
    assert torch.equal(predicted, logits.argmax(2))
    torch.testing.assert_close(confidence, logits.softmax(2).amax(2))
    torch.testing.assert_close(losses, F.cross_entropy(logits.mT, targets, reduction="none"))


def test_a_segmenters_accuracy_and_other_groupings():
    model = trained(models.Segmenter, logger=False)[0]
    pixels, masks = whole(model)
    groups = ["label", "predicted", "confusion", "confidence", Only({"either": [0, 1]})]
    profiles, predicted = compute_profiles(model, model.data(), groups=groups), model(pixels).argmax(1)
    confusion = (3 * masks + predicted)[masks < 3].bincount(minlength=9).view(3, 3)
    assert profiles.by("confusion").counts.tolist() == confusion.flatten().tolist()
    assert profiles.by("predicted").counts.tolist() == confusion.sum(0).tolist()
    assert profiles.by("confidence").counts.reshape(3, -1).sum(1).tolist() == confusion.sum(0).tolist()
    assert profiles.by("chosen").counts.tolist() == [confusion[:2].sum()]
    np.testing.assert_allclose(profiles.table.accuracy, confusion.diag() / confusion.sum(1), rtol=1e-5)


@pytest.mark.parametrize("kind", [models.Segmenter, models.Tagger, models.Gpt])
def test_plain_modules(kind):
    model = kind()
    plain = getattr(model, "net", None) or nn.Sequential(model.down, model.up)
    found, expected = (compute_profiles(one, model.data()) for one in (plain, model))
    assert (found.groups, found.counts.tolist()) == (expected.groups, expected.counts.tolist())
    np.testing.assert_allclose(next(iter(found.values())).values, next(iter(expected.values())).values, atol=1e-5)


def test_tokens_are_named_by_the_tokenizer_and_grouped_by_tags_of_ones_own():
    model = models.ShiftedByHand()
    model.tokenizer = SimpleNamespace(decode=lambda numbers: "\n" if numbers == [1] else f" w{numbers[0]}")
    data = [one | {"pos": one["input_ids"] % 2} for one in model.data()]
    profiles = compute_profiles(model, data, groups=["label", "pos"], task=Positions(names={"pos": ["verb", "noun"]}))
    assert {"'\\n'", " w2"} < set(profiles.groups)
    tokens = whole(model)["input_ids"]
    expected = (tokens[:, :-1] % 2)[tokens[:, 1:] > 0].bincount()
    assert (profiles.by("pos").groups, profiles.by("pos").counts.tolist()) == (["verb", "noun"], expected.tolist())
    found = explain(model, data, model.layer, [3], count=1)
    numbers = tokens[found.indices[0]]
    assert found.tokens[0] == [
        model.tokenizer.decode([n]).replace("\n", "'\\n'") for n in numbers[numbers > 0].tolist()
    ]
    with pytest.raises(NeurogramError, match="has the number 1, and only 1 names"):
        compute_profiles(model, data, groups="pos", task=Positions(names={"pos": ["verb"]}))


def test_of_flipped_passes_the_upright_one_counts():
    class Flips(models.Segmenter):
        def loss(self, batch):
            return F.cross_entropy(self(batch[0].flip(3)).flip(3) + self(batch[0]), batch[1], ignore_index=255)

    (model := Flips()).load_state_dict((plain := models.Segmenter()).state_dict())
    found, expected = (compute_profiles(one, one.data()) for one in (model, plain))
    assert list(found) == ["down.1#2", "down.3#2"]
    np.testing.assert_allclose(found["down.3#2"].values, expected["down.3"].values, atol=1e-6)


def test_a_frozen_teacher_is_neither_picked_nor_pruned():
    class Distilled(models.Autoencoder):
        def __init__(self):
            super().__init__()
            self.teacher = models.Autoencoder().encoder.requires_grad_(False)

        def loss(self, batch):
            return -F.cosine_similarity(self.encoder(batch[0]), self.teacher(batch[0].flip(3))).mean()

    assert list(compute_profiles(Distilled(), images())) == ["encoder.2", "encoder.3"]
    smaller = prune(Distilled(), images(), 0.5)
    assert (smaller.encoder[1].out_features, smaller.teacher[1].out_features) == (16, 32)


def test_a_poisson_models_error_is_that_of_its_rate():
    class Counts(models.Regressor):
        def loss(self, batch):
            return F.poisson_nll_loss(self.net(batch[0])[:, 0], batch[1].round())

    table, (inputs, targets) = compute_profiles(model := Counts(), Counts().data()).table, whole(model)
    expected = (model.net(inputs)[:, 0].exp() - targets.round()).abs().sum().item()
    assert np.nansum(table.mean_error * table.counts) == pytest.approx(expected, rel=1e-5)


def test_passages_are_the_inputs_whatever_comes_first_in_the_batch():
    data = [dict(reversed(one.items())) for one in models.Tagger().data()]
    found = explain(models.Tagger(), data, models.Tagger.layer, [0], count=1)
    assert found.inputs[0, :4].tolist() == data[found.indices[0]]["input_ids"][:4].tolist()


def test_sliding_windows_are_refused():
    class Windows(models.Segmenter):
        def loss(self, batch):
            return F.cross_entropy(
                torch.cat([self(part) for part in batch[0].chunk(2, 2)], 2), batch[1], ignore_index=255
            )

    with pytest.raises(NeurogramError, match="runs the model in windows"):
        compute_profiles(Windows(), Windows().data())


def test_a_large_vocabulary_takes_no_more_memory_than_the_step():
    step, added = map(float, run_python(large_vocabulary.__file__).split()[-2:])
    assert step > 500
    assert added < 0.2 * step


@pytest.mark.parametrize(
    ("task", "argument"),
    [(Features, "clusters"), (Frames, "utterances"), (Positions, "commonest"), (Regression, "bins")],
)
def test_a_task_refuses_a_count_of_zero_as_soon_as_it_is_made(task, argument):
    with pytest.raises(NeurogramError, match=f"{argument} must be a whole number of at least 1"):
        task(**{argument: 0})


def test_a_multilabel_tagger_with_as_many_tags_as_tokens_is_no_language_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 5))
    data = TensorDataset(torch.randint(5, (12, 9)), torch.randint(2, (12, 9, 5)).float())
    with set_up_alone(model, data, Positions(), Request()) as ready:
        assert ready.task.measure == OVERLAP
        assert 0 < ready.task.score(ready.sample.first(lambda batch: ready.task.tally_of(ready.sample, batch))) < 1
