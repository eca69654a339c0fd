"""The row of each held-out example, and what does not reach the logs."""

import csv
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import TensorBoardLogger
from sklearn.metrics import average_precision_score
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchaudio.functional import edit_distance

from lightning_neurogram import Neurogram, compute_profiles, load_run
from lightning_neurogram.capture.data.batches import leaves_of
from lightning_neurogram.capture.fingerprints import Fingerprints
from lightning_neurogram.capture.row_store import RowStore, merged
from lightning_neurogram.cli import main
from tests.capture import test_frames
from tests.diagnosis.fits import callback, fitted, network, problems, table
from tests.support import Lit, fit, make_trainer
from tests.tasks import models
from tests.tasks.test_every_task import trained

HELD_OUT = TensorDataset(*table(600, 2))


def sorted_by_first_column(examples):
    return default_collate(sorted(examples, key=lambda example: float(example[0][0])))


@pytest.mark.parametrize("loader", [{}, {"shuffle": True}, {"collate_fn": sorted_by_first_column}])
@pytest.mark.filterwarnings("ignore:.*shuffling enabled")
def test_each_row_is_that_of_its_index(loader):
    model = Lit(network())
    rows = fitted(held_out=DataLoader(HELD_OUT, 200, **loader), model=model, max_epochs=2).examples
    logits, labels = model(HELD_OUT.tensors[0]).detach(), HELD_OUT.tensors[1]
    assert rows["index"].tolist() == list(range(600))
    assert (rows["label"].tolist(), rows["predicted"].tolist()) == (labels.tolist(), logits.argmax(1).tolist())
    np.testing.assert_allclose(rows["confidence"], logits.softmax(1).amax(1), atol=1e-5)
    np.testing.assert_allclose(rows["loss"], F.cross_entropy(logits, labels, reduction="none"), atol=1e-4)
    assert np.corrcoef(rows["doubt"], rows["loss"])[0, 1] > 0.9
    some = compute_profiles(model, DataLoader(HELD_OUT, 200, **loader), examples_per_group=20).examples
    np.testing.assert_allclose(some["loss"], rows["loss"][some["index"]], atol=1e-4)


def test_doubt_ranks_wrong_labels_better_than_the_last_model_that_has_learnt_some():
    training, held_out = table(500, 1), table(2000, 2)
    for _, labels in (training, held_out):
        labels[::10] = (labels[::10] + 1 + torch.arange(len(labels) // 10) % 3) % 4
    rows = fitted(
        training, held_out, watcher=callback(every_n_epochs=3), max_epochs=45, check_val_every_n_epoch=3
    ).examples
    ours, last = (1 - average_precision_score(rows["index"] % 10 == 0, rows[name]) for name in ("doubt", "loss"))
    assert ours < last / 2


@pytest.mark.filterwarnings("ignore:.*shuffling enabled")
def test_indices_that_cannot_be_confirmed_are_left_out(said):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] + torch.randn(12), self.tensors[1][index]

    run = fitted(held_out=DataLoader(Noisy(*HELD_OUT.tensors), 200, shuffle=True), max_epochs=2)
    assert set(run.examples["index"].tolist()) == {-1}
    assert not any(finding.examples for finding in run.findings)
    assert sum("dataset indices of some" in line for line in said) == 1


class Named(Lit):
    def loss(self, batch):
        return F.cross_entropy(self(batch["x"]), batch["y"])


def records(count, seed):
    inputs, labels = table(count, seed)
    inputs[::4] = inputs[::4].flip(0)
    return [
        {"x": x, "y": y, "ward": "=secret ward" if n % 4 == 0 else f"secret {n % 4}", "note": f"secret note {n}"}
        for n, (x, y) in enumerate(zip(inputs, labels, strict=True))
    ]


def test_a_weak_group_is_found_with_no_arguments_and_no_text_reaches_the_logs(said):
    data = DataLoader(records(1000, 1), 50), DataLoader(records(600, 2), 200)
    run = fit(Neurogram(strict=True), Named(network()), data, max_epochs=3)[1]
    assert (problems(run)[0], run.findings[0].groups) == ("weak_group", ["ward", "that of example 0"])
    assert sorted(run.findings[0].examples) == list(range(0, 600, 4))
    contents = [" ".join(said).encode(), *(path.read_bytes() for path in Path("logs").rglob("*") if path.is_file())]
    for path in Path("logs").rglob("*.npz"):
        with zipfile.ZipFile(path) as archive:
            contents += [archive.read(name) for name in archive.namelist()]
    hidden = [b"secret", "secret".encode("utf-32-le"), data[1].dataset[1]["x"][4:8].numpy().tobytes()]
    assert not any(secret in content for secret in hidden for content in contents)


def test_the_table_as_csv_with_a_field_that_was_asked_for():
    data = DataLoader(records(1000, 1), 50), DataLoader(records(600, 2), 200)
    run = fitted(*data, Named(network()), callback(groups=["label", "ward"], class_names=["a,b", "猫", "-c", "d"]))
    assert run.findings[0].groups == ["ward", "=secret ward"]
    main(["examples", ".", "--out", "out.csv"])
    assert Path("out.csv").read_bytes() == Path(run.folder.path, "examples.csv").read_bytes()
    rows = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert ([row["ward"] for row in rows[:2]], len(rows)) == (["'=secret ward", "secret 1"], 600)
    assert {row["label_name"] for row in rows} == {"a,b", "猫", "'-c", "d"}
    np.testing.assert_allclose([float(row["doubt"]) for row in rows], run.examples["doubt"], rtol=1e-6)
    assert run.examples.select([5, 2])["index"].tolist() == [5, 2]
    with pytest.raises(KeyError, match="example 600"):
        run.examples.select([600])


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
def test_doubt_goes_on_through_a_resumed_fit():
    def train(version, epochs, checkpoint=None):
        training, logger = DataLoader(TensorDataset(*table(300, 1)), 50), TensorBoardLogger("logs", "", version)
        data, others = (training, DataLoader(HELD_OUT, 200)), [ModelCheckpoint(filename="last")]
        trainer = make_trainer(callback(), *others, max_epochs=epochs, logger=logger, enable_checkpointing=True)
        trainer.fit(Lit(network()), *data, ckpt_path=checkpoint)
        return load_run(trainer.log_dir).examples["doubt"]

    whole = train("whole", 8)
    train("first", 7)
    np.testing.assert_allclose(train("second", 8, "logs/first/checkpoints/last.ckpt"), whole, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", models.ONE_OF_EACH)
def test_every_task_has_rows_training_maps_and_measures(kind):
    model, trainer = trained(kind, Neurogram(strict=True, every_n_epochs=2))
    run = load_run(trainer.log_dir)
    last, rows = run[6], run.examples
    assert rows["index"].tolist() == list(range(len(model.data())))
    assert "duplicates" in problems(run)  # These models validate on their training set.
    np.testing.assert_allclose(last.training[model.layer].values, last[model.layer].values, atol=1e-4)
    assert min(last[model.layer].effective_rank, last[model.layer].weight_change) > 0
    if model.measure == "perplexity":
        batch = default_collate([model.data()[0]])
        labels = batch["input_ids"][:, 1:].masked_fill(batch["attention_mask"][:, :-1] == 0, -100)
        loss = F.cross_entropy(model.eval().net(**batch).logits[:, :-1].mT, labels)
        assert rows["loss"][0] == pytest.approx(loss.item(), rel=1e-4)


def test_a_speech_model_has_a_row_for_each_utterance():
    model, data = test_frames.Listener(test_frames.network()), (test_frames.loader(3), test_frames.loader(4))
    run = fit(Neurogram(strict=True), model, data)[1]
    last, rows = run[2], run.examples
    assert (rows["index"].tolist(), run.findings[0].figures["count"]) == (list(range(6)), 6)
    np.testing.assert_allclose(last.training["net.3"].values, last["net.3"].values, atol=1e-5)
    for error, one in zip(rows["error"], test_frames.utterances(), strict=True):
        heard = model.net(one["features"]).argmax(0).unique_consecutive()
        assert error == pytest.approx(min(edit_distance(one["targets"], heard[heard > 0]) / len(one["targets"]), 1))
    assert 0 < last["net.3"].separation <= 1


@given(
    st.integers(0, 999),
    st.sampled_from([torch.float64, torch.float32, torch.bfloat16, torch.int64]),
    st.integers(1, 90),
)
def test_a_fingerprint_depends_on_the_example_alone(seed, dtype, width):
    inputs = torch.randint(1, 99, (9, 70, width), generator=torch.Generator().manual_seed(seed)).to(dtype)
    read = Fingerprints.of(dict(leaves_of([inputs])), 1, 9)
    marks = read([inputs])
    assert len(marks.unique()) == 9
    assert torch.equal(read([F.pad(inputs[[4, 1]], (0, 3, 0, 5))]), marks[[4, 1]])


@given(st.integers(1, 400), st.integers(5, 100), st.integers(1, 3))
def test_a_row_store_is_bounded_and_keeps_whole_rows(count, room, ranks):
    stores = [RowStore(room) for _ in range(ranks)]
    for number, indices in enumerate(np.array_split(np.arange(count), 7)):
        stores[number % ranks].add({"index": indices, "square": torch.from_numpy(indices) ** 2})
    rows = merged([store.on_host() for store in stores])
    assert len(rows["index"]) <= min(room * ranks, count)
    assert len(rows["index"]) == count or count > room
    assert rows["square"].tolist() == [index**2 for index in sorted(rows["index"])]
