"""What watching gives, and how it follows a model and data that change."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lightning_neurogram import Frames, Neurogram, Options, Views, compare_pruning, compute_profiles, explain, prune
from tests.capture import test_frames
from tests.capture.test_sample import Counted
from tests.support import Lit, Tally, assert_same_profiles, cnn, fit, images, loaders, make_trainer, mlp

PIXELS, LABELS = images().tensors
UNPRUNED = Views(pruning=False)


def test_a_watched_snapshot_has_all_examples_and_costs_no_pass_and_no_read():
    class Counting(Lit):
        def forward(self, x):
            for _ in range(len(x) * (not self.training)):
                passes.append(self.global_step)
            return self.net(x)

    passes, held_out, model = Tally(), Counted(images(900), images(900).tensors[1]), Counting(mlp())
    callback = Neurogram(every_n_epochs=1, options=Options(max_examples=30), views=UNPRUNED)
    run = fit(callback, model, (loaders()[0], DataLoader(held_out, 100)), max_epochs=2, num_sanity_val_steps=0)[1]
    assert [list(passes).count(step) for step in (5, 10)] == [900 + 40, 900 + 40]  # And the training examples.
    assert len(held_out.read) <= 2 * 900 + 30 + 8
    assert_same_profiles(run[10], compute_profiles(model, held_out, examples_per_group=None))


def test_fast_dev_run_reads_a_few_batches():
    for make in (lambda data: (Neurogram(), data), lambda data: (Neurogram(DataLoader(data, 16)), images())):
        callback, validated = make(data := Counted(images(3000)))
        make_trainer(callback, fast_dev_run=True).fit(Lit(), loaders()[0], DataLoader(validated, 16))
        assert 0 < len(data.read) < 5 * 16


class OneShot(IterableDataset):
    def __init__(self, rows):
        self.rows = (row for _ in range(3) for row in rows)

    def __iter__(self):
        return self.rows


def test_a_stream_is_kept_as_it_goes_by_and_step_0_waits_for_it(said):
    model, data = Lit(), (loaders()[0], DataLoader(OneShot(images()), 20))
    run = fit(model=model, data=data, max_epochs=2, limit_val_batches=3, num_sanity_val_steps=0)[1]
    assert run.steps == [0, 5, 10]
    assert "wait for the first validation" in said[0]
    np.testing.assert_allclose(run[0]["net.2"].values, compute_profiles(cnn(), images())["2"].values, atol=1e-5)
    assert_same_profiles(run[10], compute_profiles(model, images()))


def test_values_that_a_stream_shows_late_become_groups():
    class Late(IterableDataset):
        def __iter__(self):
            return iter(rows)

    rows, model = [(x, y, {"site": "zyx"[number // 20]}) for number, (x, y) in enumerate(images())], Lit()
    run = fit(Neurogram(groups="site"), model, (loaders()[0], DataLoader(Late(), 8)))[1]
    assert (run[0].groups, run[5].groups) == (["z"], ["x", "y", "z"])
    assert_same_profiles(run[5], compute_profiles(model, rows, groups="site"))


def test_a_reloaded_validation_set_is_followed():
    class Growing(Lit):
        def train_dataloader(self):
            return loaders()[0]

        def val_dataloader(self):
            return DataLoader([row for row in images() if row[1] <= self.current_epoch], 16)

    model = Growing()
    run = fit(Neurogram(every_n_epochs=1), model, [None], max_epochs=3, reload_dataloaders_every_n_epochs=1)[1]
    assert [run[step].counts.tolist() for step in run] == [[20, 0, 0], [20, 0, 0], [20, 20, 0], [20, 20, 20]]
    assert_same_profiles(run[15], compute_profiles(model, images()))


def test_a_head_that_grows_and_a_layer_that_moves(said):
    class Growing(Lit):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.net = nn.Sequential(nn.Identity(), *self.net[:-1], nn.Linear(12, 4))

    model = Growing(mlp())
    run = fit(Neurogram(every_n_epochs=1, views=UNPRUNED), model, max_epochs=2)[1]
    assert [(list(run[step]), len(run[step].groups)) for step in run] == [(["net.2"], 3)] * 2 + [(["net.3"], 4)]
    assert "Neurogram: the model has changed: layers net.3." in said


def test_the_log_says_when_the_last_layer_is_gone(said):
    class Shrinking(Lit):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                del self.net[3:5]

    net = mlp()
    model = Shrinking(nn.Sequential(*net[:-1], nn.Linear(12, 12), nn.ReLU(), net[-1]))
    run = fit(Neurogram(every_n_epochs=1, views=UNPRUNED), model, max_epochs=2)[1]
    assert [list(run[step]) for step in run] == [["net.2", "net.4"]] * 2 + [["net.2"]]
    assert "Neurogram: the model has changed: layers net.2." in said


def test_a_layer_that_only_some_examples_reach_costs_that_layer_alone(said):
    class Exiting(Lit):
        def __init__(self):
            super().__init__(mlp())
            self.deep = nn.Sequential(nn.Linear(12, 5), nn.ReLU(), nn.Linear(5, 3))

        def forward(self, x):
            logits = self.net[3](hidden := self.net[:3](x)).clone()
            unsure = logits.softmax(1).amax(1) < 0.75
            logits[unsure] += self.deep(hidden[unsure])
            return logits

    run = fit(Neurogram(every_n_epochs=3, views=UNPRUNED), Exiting(), max_epochs=6)[1]
    assert (list(run[0]), list(run[30])) == (["net.2", "deep.1"], ["net.2"])
    assert sum("deep.1 (not every example reaches it" in line for line in said) == 1


def test_a_raw_optimizer_leaves_the_last_snapshot_of_the_trained_model():
    class Raw(Lit):
        def training_step(self, batch, batch_idx):
            optimizer = self.optimizers(use_pl_optimizer=False)
            optimizer.zero_grad()
            self.loss(batch).backward()
            optimizer.step()

    model = Raw()
    model.automatic_optimization = False
    run = fit(model=model, max_epochs=2)[1]
    assert run.steps == [0, 5, 10]
    assert_same_profiles(run[10], compute_profiles(model, images()))


def test_if_watching_fails_the_snapshot_is_replayed(said):
    class Moody(Lit):
        def validation_step(self, batch, batch_idx):
            if batch_idx == 2:
                self(-batch[0])
            self.log("val_loss", self.loss(batch))

    model = Moody()
    run = fit(model=model, max_epochs=2)[1]
    assert any("watching the validation failed" in line for line in said)
    assert_same_profiles(run[10], compute_profiles(model, images()))


def test_weights_that_a_callback_swaps_in_for_validation_are_not_mixed_into_the_history(said):
    class Halved(pl.Callback):
        def on_validation_start(self, trainer, module, factor=0.5):
            for parameter in module.parameters():
                parameter.data.mul_(factor)

        def on_validation_end(self, trainer, module):
            self.on_validation_start(trainer, module, 2)

    plain, swapped = (fit(Neurogram(every_n_epochs=1), others=others, max_epochs=3)[1] for others in ([], [Halved()]))
    assert plain.steps == swapped.steps
    for step in plain:
        assert_same_profiles(swapped[step], plain[step])
    assert sum("swaps other weights in" in line for line in said) == 1


class Autoencoder(Lit):
    def loss(self, batch):
        pixels = batch[0].sigmoid()
        return F.binary_cross_entropy_with_logits(self(pixels), pixels.flatten(1))


class Contrastive(Lit):
    def loss(self, batch):
        return F.cross_entropy(self(batch[0]) @ self(batch[0].flip(3)).T, torch.arange(len(batch[0])))


@pytest.mark.parametrize(("kind", "outputs"), [(Autoencoder, 64), (Contrastive, 3)])
def test_a_model_without_classes_gets_maps_by_label_and_no_claims(kind, outputs, ample_time):
    model = kind(mlp(outputs))
    run = fit(model=model)[1]
    last, hidden = run[5], model.net[:3](PIXELS.sigmoid() if kind is Autoencoder else PIXELS).detach()
    means = torch.stack([hidden[label == LABELS].mean(0) for label in range(3)])
    np.testing.assert_allclose(last["net.2"].values, means - means.mean(0), atol=1e-5)
    assert (last.groupings, np.isnan(last.table.accuracy).all(), run.pruning.measure.name) == (["label"], True, "loss")


@pytest.mark.parametrize("blank", [0, 2])
def test_a_ctc_loss_tells_the_task_and_its_blank(blank):
    class Listener(Lit):
        def loss(self, batch):
            logits = self(batch["features"]).log_softmax(1).permute(2, 0, 1)
            lengths = torch.full((logits.shape[1],), len(logits))
            return F.ctc_loss(logits, batch["said"], lengths, torch.full_like(lengths, 2), blank)

    generator = torch.Generator().manual_seed(0)
    data = [{"features": torch.randn(5, 30, generator=generator), "said": torch.tensor([1, 3])} for _ in range(12)]
    model = Listener(nn.Sequential(nn.Conv1d(5, 6, 3), nn.ReLU(), nn.Conv1d(6, 4, 1)))
    run = fit(model=model, data=(DataLoader(data, 6), DataLoader(data, 5)))[1]
    assert run[2].groups == [str(symbol) for symbol in range(4) if symbol != blank]
    assert_same_profiles(run[2], compute_profiles(model.net, data, task=Frames(target="said", blank=blank)))


def test_frames_are_watched(said):
    model = test_frames.Listener(test_frames.network())
    run = fit(Neurogram(task=Frames()), model, (test_frames.loader(), test_frames.loader()))[1]
    assert "watching all" in said[0]
    assert_same_profiles(run[2], compute_profiles(model.net, test_frames.loader(), task=Frames()))


def test_the_functions_run_the_step_and_take_a_data_module():
    class Raw(pl.LightningDataModule):
        def setup(self, stage):
            self.held_out = TensorDataset(images(300).tensors[0] * 50 + 9, images(300).tensors[1] + 1)

        def val_dataloader(self):
            return DataLoader(self.held_out, 64)

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] - 9, batch[1]

    class Scaling(Lit):
        def loss(self, batch):
            return super().loss((batch[0] / 50, batch[1] - 1))

    plain, data = Lit(), Raw()
    make_trainer(max_epochs=4).fit(plain, *loaders())
    model, clean = Scaling(plain.net), DataLoader(images(300), 64)
    assert_same_profiles(compute_profiles(model, data), compute_profiles(plain, clean), 1e-4)
    curves = [compare_pruning(*pair, ["redundancy"], [0.5], refit=True) for pair in ((model, data), (plain, clean))]
    assert curves[0].accuracy == pytest.approx(curves[1].accuracy)
    assert curves[0].points[0].kept == curves[1].points[0].kept
    torch.testing.assert_close(
        prune(model, data, 0.5).state_dict(), prune(plain, clean, 0.5).state_dict(), atol=1e-3, rtol=0
    )
    found, wanted = (explain(*pair, "net.6", [0], steps=1) for pair in ((model, data), (plain, clean)))
    assert found.indices.tolist() == wanted.indices.tolist()
    assert not hasattr(data, "held_out")
