"""Ten times the usual classes, snapshots, layers and units, each against the usual."""

import tempfile
from collections.abc import Iterator
from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.figure import Figure
from benchmarks.inputs import Learner
from benchmarks.settings import Settings
from benchmarks.timing import quiet_trainer, seconds
from lightning_neurogram import Neurogram, load_run
from lightning_neurogram.dashboard.report import report

USUAL = {"classes": 1000, "layers": 30, "units": 6554, "snapshots": 40}


def figures(settings: Settings) -> Iterator[Figure]:
    _seconds()  # Imports.
    for what, usual in USUAL.items():
        few, many = (_seconds(**{what: factor * usual}) for factor in (1, 10))
        name = "a report" if what == "snapshots" else "a short fit"
        yield Figure(f"{name} of {10 * usual:,} {what}", many, f"{usual:,}", many / few, most=10)


def _seconds(classes: int = 10, layers: int = 1, units: int = 64, snapshots: int = 0) -> float:
    torch.manual_seed(0)
    hidden = [
        part for n in range(layers) for part in (nn.Linear(units if n else 8, units), nn.LayerNorm(units), nn.ReLU())
    ]
    net, count = nn.Sequential(*hidden, nn.Linear(units, classes)), max(2 * classes, 200)
    data = TensorDataset(torch.randn(count, 8), torch.arange(count) % classes)
    callback = Neurogram(layers=nn.ReLU, every_n_steps=1 if snapshots else None, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        trainer = quiet_trainer(folder, [callback], max_epochs=1, limit_train_batches=snapshots or 1, accelerator="cpu")
        loaders = (
            DataLoader(TensorDataset(*(part.repeat_interleave(4, 0) for part in data.tensors))),
            DataLoader(data, 256),
        )
        fitting = seconds(partial(trainer.fit, Learner(net), *loaders))
        return seconds(partial(report, load_run(folder))) if snapshots else fitting
