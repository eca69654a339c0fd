"""A small table that a network learns in a fraction of a second."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, Views
from tests.support import Lit, fit

CLASSES, COLUMNS = 4, 12


def table(count, seed, noise=1.0):
    """The first columns tell the class, and the others nothing."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=generator)
    inputs = noise * torch.randn(count, COLUMNS, generator=generator)
    inputs[torch.arange(count), labels] += 3
    return inputs, labels


def network(outputs=CLASSES, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(COLUMNS, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, outputs))


def callback(**arguments):
    """Its schedule has no time budget, so a busy machine changes nothing."""
    return Neurogram(**({"every_n_epochs": 1, "strict": True, "views": Views(pruning=False)} | arguments))


def fitted(training=None, held_out=None, model=None, watcher=None, **settings):
    """The stored run. The data are loaders, or what a TensorDataset takes."""
    data = [
        part if isinstance(part, DataLoader) else DataLoader(TensorDataset(*part), size, shuffle=size == 50)
        for part, size in ((training or table(1000, 1), 50), (held_out or table(600, 2), 200))
    ]
    return fit(watcher or callback(), model or Lit(network()), data, **({"max_epochs": 3, "logger": False} | settings))[
        1
    ]


def problems(run, step=None):
    findings = run.findings if step is None else run[step].findings
    return [finding.kind for finding in findings if finding.is_problem]
