"""A small network on scikit-learn's handwritten digits, for `neurogram demo` and the examples in docstrings.

Nothing is downloaded, and each function takes a few seconds at most.
"""

import atexit
import copy
import functools
import shutil
import tempfile
from typing import Literal

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram.integrations.callback import Neurogram
from lightning_neurogram.storage.run import Run, load_run

Fault = Literal["labels", "shortcut"]


class DigitClassifier(LightningModule):
    """From images of [examples, 1, 8, 8] to ten logits, through "conv.relu" (64 units) and "dense.relu" (128)."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 64, 3)
        self.dense = nn.Linear(64 * 6 * 6, 128)
        self.head = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(F.relu(self.dense(F.relu(self.conv(images)).flatten(1))))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val_accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def digits(fault: Fault | None = None) -> tuple[TensorDataset, TensorDataset]:
    """Returns 1,079 (image, label) pairs to train on, and 718 held-out ones.

    Args:
        fault: A mistake to plant. "labels" gives a third of the held-out 7s the label 1. "shortcut" puts a white patch
            in one corner of every 3 of the training set.
    """
    bunch = load_digits()
    images, labels = torch.tensor(bunch.images[:, None] / 16, dtype=torch.float32), torch.tensor(bunch.target)
    train, held_out = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).split(1079)
    if fault == "labels":
        labels[held_out[labels[held_out] == 7][::3]] = 1
    elif fault == "shortcut":
        images[train[labels[train] == 3], :, :2, :2] = 1
    return TensorDataset(images[train], labels[train]), TensorDataset(images[held_out], labels[held_out])


def trained() -> tuple[DigitClassifier, TensorDataset]:
    """Returns a trained `DigitClassifier` in eval mode, and its held-out data."""
    return copy.deepcopy(_trained_once()), digits()[1]


def stored_run(fault: Fault | None = None) -> Run:
    """Returns what `Neurogram()` stored during a fit on `digits(fault)`. Its folder is deleted when Python exits."""
    return load_run(_stored_once(fault))


def run_demo(log_dir: str, fault: Fault | None = None, progress_bar: bool = True) -> None:
    """Fits a `DigitClassifier` on `digits(fault)` with `Neurogram()`, and logs to a new version under `log_dir`."""
    _fit(fault, TensorBoardLogger(log_dir, name=""), [Neurogram()], progress_bar)


@functools.cache
def _trained_once() -> DigitClassifier:
    return _fit(None, False, [], progress_bar=False).eval()


@functools.cache
def _stored_once(fault: Fault | None) -> str:
    folder = tempfile.mkdtemp(prefix="neurogram-demo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    run_demo(folder, fault, progress_bar=False)
    return folder


def _fit(
    fault: Fault | None, logger: TensorBoardLogger | bool, callbacks: list[Callback], progress_bar: bool
) -> DigitClassifier:
    train, held_out = digits(fault)
    trainer = Trainer(
        max_epochs=12,
        accelerator="cpu",
        logger=logger,
        callbacks=callbacks,
        log_every_n_steps=10,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=progress_bar,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = DigitClassifier()
        trainer.fit(model, DataLoader(train, 32, shuffle=True), DataLoader(held_out, 256))
    return model
