"""Tiny data, and what every habit declares for the oracle."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

CLASSES = 3
WORDS = 20
TRAINING, VALIDATION, OTHER = 1, 2, 3  # The seed of each split.


def labels(split):
    """Classes of unequal size, in no order. Validation ends on a short batch."""
    sizes = torch.tensor([16, 16, 16] if split == TRAINING else [20, 14, 11])
    ordered = torch.arange(CLASSES).repeat_interleave(sizes)
    return ordered[torch.randperm(len(ordered), generator=torch.Generator().manual_seed(split))]


def images(split, channels=1):
    """Noise with a stripe that tells the class, too faint for a perfect score."""
    y = labels(split)
    x = torch.randn(len(y), channels, 8, 8, generator=torch.Generator().manual_seed(split))
    x[y == 1, :, 2] += 1.5
    x[y == 2, :, :, 1] -= 1.5
    return x


def sentences(split):
    """From 3 to 9 tokens, most of them typical of the class. Token 0 is kept for padding."""
    generator = torch.Generator().manual_seed(split)
    sizes = [3 + index % 7 for index in range(len(labels(split)))]
    return [
        1 + 4 * y + torch.randint(WORDS - 9, (size,), generator=generator)
        for y, size in zip(labels(split), sizes, strict=True)
    ]


def cnn(outputs=CLASSES, channels=1):
    """Module 2 is the activation that the oracle hooks."""
    features = [nn.Conv2d(channels, 5, 3), nn.BatchNorm2d(5, momentum=0.5), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*features, nn.Dropout(0.1), nn.Linear(180, outputs))


class Data(pl.LightningDataModule):
    def __init__(self, rows, collate=None):
        super().__init__()
        self.training_set, self.validation_set, self.collate = rows(TRAINING), rows(VALIDATION), collate

    def train_dataloader(self):
        return DataLoader(self.training_set, 12, shuffle=True, collate_fn=self.collate)

    def val_dataloader(self):
        return DataLoader(self.validation_set, 16, collate_fn=self.collate)


class Habit(pl.LightningModule):
    """A way to write a classifier. The attributes and static methods describe it to the test alone."""

    layer = "net.2"
    accuracy_metric = "val_acc"
    collate = None

    @staticmethod
    def rows(split):
        return list(zip(images(split), labels(split), strict=True))

    @classmethod
    def data(cls):
        return Data(cls.rows, cls.collate)

    @staticmethod
    def membership():
        """[validation examples, classes]: 1 where an example belongs."""
        return F.one_hot(labels(VALIDATION))

    @staticmethod
    def unit_means(output, batch):
        """[examples, units], from what the layer gave at its first call on the batch."""
        return output.flatten(2).mean(2) if output.ndim > 2 else output

    def configure_optimizers(self):
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], 0.01)

    def report(self, loss, predicted, y):
        self.log_dict({"val_loss": loss, "val_acc": (predicted == y).float().mean()}, batch_size=len(y))


class Supervised(Habit):
    """Both steps take the cross entropy of what `scores` gives."""

    def __init__(self, net=None):
        super().__init__()
        self.net = cnn() if net is None else net

    def forward(self, x):
        return self.net(x)

    def scores(self, batch):
        x, y = batch
        return self(x), y

    def training_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        loss = F.cross_entropy(logits, y)
        self.log("train_loss", loss, batch_size=len(y))
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        logits, y = self.scores(batch)
        self.report(F.cross_entropy(logits, y), logits.argmax(1), y)


def mean_of_tokens(output, lengths):
    return torch.stack([tokens[:length].mean(0) for tokens, length in zip(output, lengths, strict=True)])
