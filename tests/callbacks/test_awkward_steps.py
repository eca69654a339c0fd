"""Steps that move rows about, decide by rules of their own, or run the model more than once."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, Views, compute_profiles
from tests.support import Lit, cnn, fit, images, mlp

PIXELS, LABELS = images().tensors
LOOKUP = torch.tensor([2, 0, 1])


class Plain(Lit):
    """`truth` gives the examples' activations, predictions and labels, in plain code."""

    layer, labels = "net.2", LABELS

    def __init__(self, net=None):
        super().__init__(mlp() if net is None else net)

    def truth(self, x, y):
        hidden = self.net[:3](x)
        return hidden.reshape(*hidden.shape[:2], -1).mean(2), self.net(x).argmax(1), y


class Sorted(Plain):
    def __init__(self):
        super().__init__(cnn())

    def forward(self, x):
        order = x.sum((1, 2, 3)).argsort()
        return self.net(x[order])[order.argsort()]


class SortedWithItsLabels(Plain):
    def loss(self, batch):
        order = batch[0].sum((1, 2, 3)).argsort()
        return super().loss([part.index_select(0, order) for part in batch])


class SortedAndPacked(Plain):
    layer = "rnn"

    def __init__(self):
        super().__init__(nn.Linear(6, 3))
        self.rnn = nn.GRU(8, 6, batch_first=True)

    def forward(self, x):
        lengths, order = self.lengths(x).sort(descending=True)
        packed = pack_padded_sequence(x[order][:, 0], lengths, batch_first=True)
        return self.net(self.rnn(packed)[1][0])[order.argsort()]

    def lengths(self, x):
        return 4 + (x[:, 0, 0, :4] > 0).sum(1)

    def truth(self, x, y):
        each = [self.rnn(one[0, :length])[0].mean(0) for one, length in zip(x, self.lengths(x), strict=True)]
        return torch.stack(each), self(x).argmax(1), y


class Filtered(Plain):
    def loss(self, batch):
        keep = batch[0][:, 0, 7, 7] > -0.8
        return super().loss([part[keep] for part in batch])

    def truth(self, x, y):
        return super().truth(x[x[:, 0, 7, 7] > -0.8], y[x[:, 0, 7, 7] > -0.8])


class Chunked(Sorted):
    def forward(self, x):
        return torch.cat([self.net(chunk) for chunk in x.split(9)])


class OccludedFirst(Plain):
    layer = "net.2#2"

    def validation_step(self, batch, batch_idx):
        self.log("occluded", self.loss((0 * batch[0], batch[1])))
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())


class AuxiliaryLossFirst(Plain):
    def __init__(self):
        super().__init__()
        self.aux = nn.Linear(64, 3).requires_grad_(False)

    def loss(self, batch):
        return F.cross_entropy(self.aux(batch[0].flatten(1)), batch[1]) + super().loss(batch)


class ScaledInAHook(Plain):
    def on_validation_batch_start(self, batch, batch_idx):
        batch[0] = 2 * batch[0] - 1

    def truth(self, x, y):
        return super().truth(2 * x - 1, y)


class OwnRule(Plain):
    def validation_step(self, batch, batch_idx):
        self.log("accuracy", (self.rule(self(batch[0])) == batch[1]).float().mean())

    def truth(self, x, y):
        return super().truth(x, y)[0], self.rule(self(x)), y


class CountsFromOne(OwnRule):
    labels = LABELS + 1

    def loss(self, batch):
        return super().loss((batch[0], batch[1] - 1))

    def rule(self, logits):
        return logits.argmax(1) + 1


class LooksUp(OwnRule):
    labels = LOOKUP[LABELS]

    def loss(self, batch):
        return super().loss((batch[0], LOOKUP.argsort()[batch[1]]))

    def rule(self, logits):
        return LOOKUP[logits.argmax(1)]


class Threshold(OwnRule):
    labels = (LABELS > 1).long()

    def __init__(self):
        super().__init__(mlp(1))

    def loss(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0])[:, 0], batch[1].float())

    def rule(self, logits):
        return (logits[:, 0].sigmoid() > 0.25).long()


class Ordinal(OwnRule):
    def __init__(self):
        super().__init__(mlp(2))

    def loss(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0]), (batch[1][:, None] > torch.arange(2)).float())

    def rule(self, logits):
        return (logits > 0).sum(1)


KINDS = [Sorted, SortedWithItsLabels, SortedAndPacked, Filtered, Chunked, OccludedFirst, AuxiliaryLossFirst]
KINDS += [ScaledInAHook, CountsFromOne, LooksUp, Threshold, Ordinal]


@pytest.mark.parametrize("kind", KINDS)
def test_watching_and_replaying_give_the_steps_own_maps_and_accuracy(kind):
    model, loader = kind(), DataLoader(TensorDataset(PIXELS, kind.labels), 20)
    watched = fit(Neurogram(views=Views(pruning=False)), model, (loader, loader), max_epochs=2)[1][6]
    with torch.no_grad():
        each, predicted, labels = model.eval().truth(PIXELS, kind.labels)
    means = torch.stack([each[labels == label].mean(0) for label in labels.unique()])
    accuracy = [(predicted[labels == label] == label).float().mean() for label in labels.unique()]
    for profiles in (watched, compute_profiles(model, loader)):
        np.testing.assert_allclose(profiles[kind.layer].values, means - means.mean(0), atol=1e-5)
        np.testing.assert_allclose(profiles.table.accuracy, accuracy, atol=1e-5)


@pytest.mark.parametrize("kind", [Sorted, Chunked])
def test_saliency_follows_the_rows(kind):
    np.testing.assert_allclose(
        compute_profiles(kind(), images())["net.2"].nap, compute_profiles(cnn(), images())["2"].nap, atol=1e-5
    )


def test_a_rule_that_renumbers_the_classes_claims_no_confidence():
    profiles = compute_profiles(LooksUp(), TensorDataset(PIXELS, LooksUp.labels))
    assert np.isnan(profiles.table.confidence).all()
