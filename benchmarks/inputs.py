"""Made-up models, data and runs, of any size."""

from dataclasses import replace

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn
from torch.utils.data import Dataset

from lightning_neurogram import LayerProfile, Profiles, compute_layout
from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.results.example_table import COLUMNS, ExampleTable
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.members import GroupMembers
from lightning_neurogram.results.profiles import Diagnosis
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.examples import StoredExamples
from lightning_neurogram.storage.folder import Folder, Manifest
from lightning_neurogram.storage.store import Store


class Patterns(Dataset):
    """Each class is a coarse pattern of its own under noise. Nothing is kept for an example but its label."""

    def __init__(self, size: int, classes: int, side: int) -> None:
        self.targets, self.side = np.arange(size) % classes, side
        self._patterns = torch.randn(classes, 3, 4, 4, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = int(self.targets[index])
        pattern = nn.functional.interpolate(self._patterns[None, label], self.side)[0]
        return pattern + torch.randn(pattern.shape, generator=torch.Generator().manual_seed(index)), label


class Learner(LightningModule):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-3, momentum=0.9)


def activity(groups: int, units: int, seed: int) -> np.ndarray:
    """[groups, units], like a ReLU layer's: sparse, and mostly along a few directions."""
    rng = np.random.default_rng(seed)
    mixed = rng.normal(size=(groups, 6)) @ rng.normal(size=(6, units)) + rng.normal(size=(groups, units))
    return mixed.clip(min=0).astype(np.float32)


def write_run(folder: str, snapshots: int, layers: int, groups: int, units: int, examples: int = 1000) -> None:
    ones, flags = np.ones(groups, np.float32), np.zeros(units, bool)
    table = GroupTable("label", (tuple(map(str, range(groups))),), 50 * ones.astype(int), ones, ones, ones, ones)
    error = ones / 10
    first, last = activity(groups, units, 0), activity(groups, units, 1)
    layouts = dict.fromkeys(map(str, range(layers)), compute_layout(last - last.mean(0)))
    store, earlier = Store.start(Folder(folder), "fit", Manifest(), np.inf), None
    for step in range(snapshots):
        now = first + (last - first) * np.float32((step + 1) / snapshots)
        mean = now.mean(0)
        measures = {"separation": (step + 1) / snapshots, "effective_rank": 6.0}
        layer = LayerProfile("", table, now - mean, now, mean, flags, flags, error, **measures)
        profiles = Profiles([{name: replace(layer, name=name) for name in layouts}], Diagnosis([]))
        store.add(Snapshot(step, step, 0, earlier := with_order(profiles, earlier, renews=False), layouts))
    rng, labels = np.random.default_rng(0), np.arange(examples) % groups
    columns = {"index": np.arange(examples), "label": labels, "predicted": rng.permutation(labels)}
    columns |= {name: rng.random(examples, np.float32) for name in COLUMNS if name not in columns}
    members = {"label": GroupMembers.one_each(table.axes, labels)}
    store.add_examples(StoredExamples(snapshots - 1, ExampleTable(columns, table.names, members), {}))
    store.add_info(RunInfo(has_ended=True))
