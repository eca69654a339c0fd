"""Batches, targets and outputs in their common forms, each through a Trainer."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, default_collate

from lightning_neurogram import Classification, Neurogram, NeurogramError, compute_profiles
from tests.support import Lit, assert_same_profiles, cnn, events, fit, images, loaders, mlp

PIXELS, LABELS = images().tensors


class Idle(Lit):
    """Trains to no effect, whatever its batches hold."""

    def loss(self, batch):
        return sum(parameter.sum() for parameter in self.parameters()) * 0


def profile(model, data, collate=None, **settings):
    loader = DataLoader(data, 30, collate_fn=collate)
    return fit(Neurogram(every_n_epochs=1, **settings), model, (loader, loader))[1][2]


def idle(forward, net=None):
    return type("Model", (Idle,), {"forward": forward})(net)


@dataclass
class Batch:
    image: torch.Tensor
    label: torch.Tensor


@pytest.mark.parametrize(
    ("forward", "arrange"),
    [
        (Lit.forward, lambda x, y: {"image": x, "label": y, "path": ["a"] * len(y)}),
        (Lit.forward, lambda x, y: Batch(x, y)),
        (Lit.forward, lambda x, y: (x, y, {"id": y})),
        (Lit.forward, lambda x, y: (x, y[:, None].float())),
        (Lit.forward, lambda x, y: (x, F.one_hot(y, 3))),
        (Lit.forward, lambda x, y: (x, F.one_hot(y, 3) * 0.7 + 0.1)),
        (pl.LightningModule.forward, lambda x, y: (x, y)),
        (lambda self, a, b: self.net(a - b), lambda x, y: (2 * x, x, y)),
        (lambda self, a, b: self.net(a - b), lambda x, y: {"b": x, "a": 2 * x, "target": y}),
        (lambda self, pair: self.net(pair[0] - pair[1]), lambda x, y: ((2 * x, x), y)),
        (lambda self, batch: self.net(batch["scan"]), lambda x, y: {"scan": x, "other": x, "y": y}),
        (lambda self, **inputs: self.net(inputs["scan"]), lambda x, y: {"scan": x, "labels": y}),
        (lambda self, x: SimpleNamespace(logits=self.net(x)), lambda x, y: (x, y)),
        (lambda self, x: {"hidden": x, "logits": self.net(x)}, lambda x, y: (x, y)),
        (lambda self, x: (self.net(x), x), lambda x, y: (x, y)),
        (lambda self, x: F.log_softmax(self.net(x), 1), lambda x, y: (x, y)),
        (lambda self, x: self.net(x).softmax(1), lambda x, y: (x, y)),
    ],
)
def test_common_forms_just_work(forward, arrange):
    profiles = profile(idle(forward), images(), lambda examples: arrange(*default_collate(examples)))
    expected = compute_profiles(cnn(), images(), groups=["label", "confidence"])
    assert_same_profiles(profiles, expected)
    assert_same_profiles(profiles.by("confidence"), expected.by("confidence"))


@pytest.mark.parametrize(
    "model",
    [
        idle(lambda self, left, right: self.net(left)),
        idle(lambda self, x: self.net(x.flatten(1))),
        idle(pl.LightningModule.forward, nn.ModuleList([cnn(), cnn()])),
    ],
)
def test_other_forms_get_the_adapter_to_write(model):
    with pytest.raises(NeurogramError, match="def targets"):
        profile(model, [{"image": x, "label": y} for x, y in images()])
    assert model.global_step == 0


@pytest.mark.parametrize("forward", [lambda self, x: self.net[:3](x), lambda self, x: self.net[:7](x)])
def test_an_output_that_is_no_logits_gives_maps_by_label_and_no_claims(forward, said):
    profiles = profile(idle(forward), images())
    np.testing.assert_allclose(profiles["net.2"].values, compute_profiles(cnn(), images())["2"].values, atol=1e-6)
    assert (profiles.groupings, profiles.counts.tolist()) == (["label"], [20] * 3)
    assert np.isnan([profiles.table.accuracy, profiles.table.confidence]).all()
    assert "no alignment, accuracy or confidence" in said[0]
    assert "makes no predictions" in str(events("logs/lightning_logs/version_0")["neurogram_pruning/measured"])


def test_a_task_of_ones_own():
    class Swapped:
        def forward(self, model, batch):
            return model.net(batch[1])

        def targets(self, batch):
            return batch[0]

    for task in (Swapped(), Classification(inputs=[1], target=0)):
        profiles = profile(Idle(), TensorDataset(LABELS, PIXELS), task=task)
        assert_same_profiles(profiles, compute_profiles(cnn(), images()))


@pytest.mark.parametrize("squash", [lambda z: z, lambda z: z.squeeze(1), lambda z: z.sigmoid().squeeze(1)])
def test_one_logit(squash):
    net, labels = cnn(1).eval(), (LABELS > 0).float()
    net[-1].bias.data -= net(PIXELS).mean().detach()
    model = idle(lambda self, x: squash(self.net(x)), net)
    profiles = profile(model, TensorDataset(PIXELS, labels), groups=["label", "predicted"])
    positive = net(PIXELS).detach().sigmoid().flatten()
    assert profiles.counts.tolist() == [20, 40]
    predicted = profiles.by("predicted").table
    assert predicted.counts.tolist() == [(positive < 0.5).sum(), (positive > 0.5).sum()]
    expected = [1 - positive[positive < 0.5].mean(), positive[positive > 0.5].mean()]
    np.testing.assert_allclose(predicted.confidence, expected, rtol=1e-5)


def test_multi_label_targets():
    targets = (torch.rand(60, 3, generator=torch.Generator().manual_seed(0)) < 0.4).float()
    net = mlp()
    profiles = profile(Idle(net), TensorDataset(PIXELS, targets), groups=["label", "predicted"])
    probabilities, hidden = net(PIXELS).detach().sigmoid(), net[:3](PIXELS).detach()
    means = targets.T @ hidden / targets.sum(0)[:, None]
    assert profiles.counts.tolist() == targets.sum(0).tolist()
    np.testing.assert_allclose(profiles["net.2"].values, means - means.mean(0), atol=1e-6)
    assert profiles.by("predicted").counts.tolist() == (probabilities > 0.5).sum(0).tolist()
    cells = profiles.by("confidence").counts.reshape(3, 10, 2)
    assert cells[:, 5, 0].tolist() == ((probabilities > 0.5) & (probabilities <= 0.6) & (targets == 1)).sum(0).tolist()


def test_labels_of_minus_100_are_left_out():
    labels = LABELS.masked_fill(torch.arange(60) >= 30, -100)
    expected = compute_profiles(cnn(), TensorDataset(PIXELS[:30], LABELS[:30]))
    assert_same_profiles(profile(Idle(), TensorDataset(PIXELS, labels)), expected)


def test_a_regression_by_metadata():
    data = [(x, y + 0.5, {"site": "abc"[y]}) for x, y in images()]
    profiles = profile(Idle(cnn(1)), data, groups="site", examples_per_group=7)
    assert (profiles.groups, profiles.counts.tolist(), profiles.groupings) == (["a", "b", "c"], [7] * 3, ["site"])
    assert not any("confidence" in tag for tag in events("logs/lightning_logs/version_1"))


def test_no_labels_at_all():
    assert profile(Idle(), list(PIXELS)).groups[0] == "cluster 1"
    assert profile(Idle(), list(PIXELS), groups="predicted").counts.sum() == 60


def test_batches_are_prepared_as_validation_prepares_them():
    class Normalising(Lit):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            batch[0].mul_(3).add_(torch.randn(1) if self.trainer.training else 1)
            return batch

    model = Normalising()
    run = fit(model=model)[1]
    assert_same_profiles(run[5], compute_profiles(model.net, TensorDataset(PIXELS * 3 + 1, LABELS)))


def test_a_data_modules_hook_prepares_them_too():
    class Data(pl.LightningDataModule):
        def train_dataloader(self):
            return loaders()[0]

        def val_dataloader(self):
            return loaders()[1]

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return -batch[0], batch[1]

    model = Lit()
    run = fit(model=model, data=[Data()])[1]
    assert_same_profiles(run[5], compute_profiles(model.net, TensorDataset(-PIXELS, LABELS)))


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16-true", 0.02), ("bf16-mixed", 0.02), ("64-true", 1e-5)])
def test_precisions_are_summed_in_float32(precision, tolerance):
    model, data = Lit(), images(3000)
    run = fit(Neurogram(data, examples_per_group=None, align=False, every_n_epochs=1), model, precision=precision)[1]
    expected = compute_profiles(model.net.float(), data, examples_per_group=None, align=False)
    assert run[5]["net.2"].nap.dtype == np.float32
    for layer, exact in zip(run[5].values(), expected.values(), strict=True):
        np.testing.assert_allclose(layer.nap, exact.nap, atol=tolerance)
