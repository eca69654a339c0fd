"""A validation pass that is watched, against the passes of the same fit that are not."""

import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision.models import resnet18
from transformers import DistilBertConfig, DistilBertForSequenceClassification, GPT2Config, GPT2LMHeadModel

from benchmarks.figure import Figure
from benchmarks.inputs import Learner, Patterns
from benchmarks.settings import Settings
from benchmarks.timing import quiet_trainer
from lightning_neurogram import Neurogram, Views
from recipes.vision.models import Classifier

PAIRS = 15


class TextClassifier(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = DistilBertForSequenceClassification(DistilBertConfig()).train()

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        return self.model(**batch).loss

    def validation_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.model(**batch).loss, batch_size=len(batch["labels"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-4)


class LanguageModel(TextClassifier):
    def __init__(self) -> None:
        LightningModule.__init__(self)
        self.model = GPT2LMHeadModel(GPT2Config(n_layer=6)).train()  # DistilGPT2's sizes.


class UNet(nn.Module):
    """With batch norm, and a level for each width."""

    def __init__(self, classes: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_convolutions, (3, *widths), widths))
        self.up = nn.ModuleList(_two_convolutions(low + high, high) for low, high in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](images)]
        for level in self.down[1:]:
            skips.append(level(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for level in self.up:
            features = level(torch.cat([F.interpolate(features, scale_factor=2), skips.pop()], 1))
        return self.head(features)


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    stages = ((nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True)) for n in (inputs, outputs))
    return nn.Sequential(*(part for stage in stages for part in stage))


class Stopwatch(Callback):
    """From the start of each validation, before the other callbacks, to the end of its last batch, after them."""

    def __init__(self, passes: list[list[float]], starts: bool) -> None:
        self.passes, self.starts = passes, starts

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.starts:
            self.passes.append([time.perf_counter()] * 2)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        next(pl_module.parameters()).flatten()[0].item()  # Waits for the device.
        self.passes[-1][1] = time.perf_counter()


def figures(settings: Settings) -> Iterator[Figure]:
    for name, module, loader, target in _cases(settings):
        passes: list[list[float]] = []
        watching = Neurogram(every_n_epochs=2, align=False, views=Views(pruning=False), strict=True)
        callbacks = [Stopwatch(passes, starts=True), watching, Stopwatch(passes, starts=False)]
        limits = {"max_epochs": 2 * PAIRS + 2, "limit_train_batches": 1, "num_sanity_val_steps": 0, "logger": False}
        with tempfile.TemporaryDirectory() as folder:
            quiet_trainer(folder, callbacks, accelerator=settings.device, **limits).fit(module, loader, loader)
        bare, watched = np.diff(passes)[2:].reshape(-1, 2).T
        ratio = float(np.median(watched / bare))
        yield Figure(name, float(np.median(watched)), "a pass that is not watched", ratio, most=target)


def _cases(settings: Settings) -> Iterator[tuple[str, LightningModule, DataLoader, float | None]]:
    torch.manual_seed(settings.seed)
    many = 1 if settings.device == "cpu" else 16
    for side, count in ((224, 64), (96, 256)):
        loader = DataLoader(list(Patterns(count * many, 10, side)), 32)  # type: ignore[arg-type, call-overload, var-annotated]
        yield f"ResNet-18, {side} px", Learner(resnet18(num_classes=10)), loader, 1.05
    lengths = torch.randint(8, 49, (64 * many,))
    texts = [
        {
            "input_ids": torch.randint(1, 30_000, (48,)),
            "attention_mask": (torch.arange(48) < length).long(),
            "labels": n % 2,
        }
        for n, length in enumerate(lengths)
    ]
    yield "DistilBERT, 48 tokens", TextClassifier(), DataLoader(texts, 32), 1.05  # type: ignore[arg-type]
    pictures = [
        (x, 4 * (x[0] > 0) + 2 * (x[1] > 0) + (x[2] > 0)) for x, _ in map(Patterns(99, 10, 128).__getitem__, range(16))
    ]
    for widths in ((64, 128, 256, 512), (32, 64, 128, 256)):
        loader = DataLoader(pictures * many * (64 // widths[0]), 8)  # type: ignore[arg-type]
        yield f"U-Net of {widths[0]} to {widths[-1]} channels, 128 px", Learner(UNet(8, widths)), loader, 1.1
    passages = (50_257 * torch.rand(16 * many, 64) ** 8).long()
    yield (
        "DistilGPT2, 64 tokens",
        LanguageModel(),
        DataLoader([{"input_ids": x, "labels": x} for x in passages], 4),
        1.1,
    )  # type: ignore[arg-type]
    digits = DataLoader([(torch.rand(1, 28, 28), n % 10) for n in range(5000 * many)], 256)  # type: ignore[arg-type, var-annotated]
    yield "MNIST CNN", Classifier((128, 128)), digits, None
