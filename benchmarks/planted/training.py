"""A LightningModule and its data as a user would write them, with a switch for each habit and bug."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from benchmarks.planted.setups import Examples, Setup

VALIDATION_BATCH = 250


class Rows(Dataset):
    def __init__(self, examples: Examples, augmented: Callable[[Tensor], Tensor] | None = None) -> None:
        self.inputs, self.augmented = examples.inputs, augmented
        self.labels, self.sources = examples.labels.tolist(), examples.sources.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, Any]:
        inputs = self.augmented(self.inputs[index][None])[0] if self.augmented else self.inputs[index]
        return {"input": inputs, "label": self.labels[index], "source": self.sources[index]}


def loaders(setup: Setup) -> tuple[DataLoader, DataLoader]:
    training = Rows(setup.training, setup.pair.modality.augmented if setup.habit.augments_in_dataset else None)
    # Batch norm cannot train on a batch of one.
    drop_last = len(training) % setup.batch_size == 1
    return (
        DataLoader(training, setup.batch_size, shuffle=True, drop_last=drop_last),
        DataLoader(Rows(setup.held_out), VALIDATION_BATCH, shuffle=setup.habit.shuffles_validation),
    )


class Classifier(LightningModule):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.habit, self.rate, self.left_out = setup.habit, setup.rate, setup.left_out_of_optimizer
        self.augmented = setup.pair.modality.augmented
        self.network = _network(setup)
        counts = setup.training.labels.bincount(minlength=setup.classes)
        self.class_weights = counts.float().mean() / counts if setup.habit.weighs_classes else None

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        inputs, labels = batch["input"], batch["label"]
        if self.habit.augments_in_step:
            inputs = self.augmented(inputs)
        if not self.habit.mixup:
            return self._loss(self(inputs), labels)
        weight, partners = float(np.random.default_rng(self.global_step).beta(0.4, 0.4)), torch.randperm(len(labels))
        if inputs.is_floating_point():
            logits = self(weight * inputs + (1 - weight) * inputs[partners])
        else:  # Token ids cannot be mixed, but their embeddings can.
            features = self.network.backbone(inputs)
            logits = self.network.classify(weight * features + (1 - weight) * features[partners])
        return weight * self._loss(logits, labels) + (1 - weight) * self._loss(logits, labels[partners])

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        logits = self(batch["input"])
        self.log("val_loss", cross_entropy(logits, batch["label"]), batch_size=len(logits))

    def configure_optimizers(self) -> Any:
        weights = [
            weight
            for name, weight in self.network.named_parameters()
            if weight.requires_grad and name.partition(".")[0] not in self.left_out
        ]
        if self.habit.sgd:
            optimizer = torch.optim.SGD(weights, self.rate, momentum=0.9, weight_decay=self.habit.weight_decay)
        else:
            optimizer = torch.optim.AdamW(weights, self.rate, weight_decay=self.habit.weight_decay, fused=True)
        if not self.habit.warm_up_and_cosine:
            return optimizer
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.rate, steps, pct_start=0.2, cycle_momentum=False)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels, self.class_weights, label_smoothing=self.habit.label_smoothing)


def _network(setup: Setup) -> nn.Module:
    network = setup.pair.network(setup.classes, setup.habit.dropout)
    if setup.stray_detach:
        network.stray_detach = True
    if setup.habit.frozen_backbone:
        if not setup.pair.pretrained:
            network.backbone = _pretrained_backbone(setup)
        for name in setup.pair.backbone:
            network.get_submodule(name).requires_grad_(False)
    return network


def _pretrained_backbone(setup: Setup) -> nn.Module:
    """Nobody freezes random weights on purpose."""
    network = setup.pair.network(setup.classes, 0.0)
    optimizer = torch.optim.Adam(network.parameters(), setup.pair.adam_rate)
    for _ in range(3):
        for batch in torch.randperm(len(setup.training)).split(setup.batch_size):
            cross_entropy(network(setup.training.inputs[batch]), setup.training.labels[batch]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return network.backbone
