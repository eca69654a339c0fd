"""python -m benchmarks.memory: ResNet-50 at 224 px with 1,000 classes, on held-out sets of two sizes."""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from pytorch_lightning import LightningModule
from torch.utils.data import DataLoader, Dataset
from torchvision.models import resnet50

from benchmarks.timing import quiet_trainer
from lightning_neurogram import Neurogram, Options, load_run
from recipes.command import print_table, run

MEGABYTE = 2**20


class Noise(Dataset):
    def __init__(self, size: int) -> None:
        self.targets = [index % 1000 for index in range(size)]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.rand(3, 224, 224), self.targets[index]


class Model(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = resnet50()

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-4)


def one_step(held_out: int, examples: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        watching = Neurogram(DataLoader(Noise(held_out), 32), options=Options(max_examples=examples), strict=True)
        trainer = quiet_trainer(folder, [watching] if held_out else [], max_steps=1)
        trainer.fit(Model(), DataLoader(Noise(8), 8))
        peak = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        if not held_out:
            return ["no callback", peak, "", "", ""]
        stored = load_run(folder)
        sizes = [
            round(max(p.stat().st_size for p in Path(folder).rglob(f"{kind}-*")) / MEGABYTE)
            for kind in ("step", "maps")
        ]
        return [held_out, peak, *sizes, " ".join("x".join(map(str, p.nap.shape[2:])) for p in stored[1].values())]


def measure(sizes: tuple[int, ...] = (0, 1000, 1_000_000), examples: int = 1000) -> None:
    """One training step of batch 8, with a snapshot before and after it, in a fresh process for each size."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(one_step, sizes, [examples] * len(sizes)))
    print_table(["held-out examples", "peak memory (MB)", "a snapshot (MB)", "last maps (MB)", "maps pooled to"], rows)


if __name__ == "__main__":
    run(measure)
