"""python distributed.py STRATEGY: several fits on two processes, each logged to a folder named for its case."""

import sys
import warnings
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, SubsetRandomSampler

from lightning_neurogram import Neurogram, NeurogramError, NeurogramWarning, Views
from tests.support import Lit, Tally, give_ample_time, images, loaders, make_trainer

HELD_OUT = images(61)  # The distributed sampler pads an odd number.
GROUPS = ["label", "predicted"]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(HELD_OUT)


class Watched(Lit):
    """Notes how many examples each rank's last snapshot saw. At `fails_at`, rank 1's snapshot fails."""

    def __init__(self, fails_at=None):
        super().__init__()
        self.fails_at, self.seen = fails_at, Tally()

    def forward(self, x):
        if not self.training and torch.is_grad_enabled():
            if (self.global_rank, self.global_step) == (1, self.fails_at):
                raise MemoryError("rank 1 is full")
            for _ in x:
                self.seen.append(self.global_step)
        return self.net(x)

    def on_train_end(self):
        examples = list(self.seen).count(self.global_step)
        Path(self.trainer.log_dir, f"seen-{self.global_rank}").write_text(str(examples))
        if self.trainer.is_global_zero:
            torch.save(self.state_dict(), Path(self.logger.log_dir, "weights.pt"))


class Gathering(Watched):
    """Hangs if the ranks do not run the same batches side by side."""

    def __init__(self, fails_at=None):
        super().__init__(fails_at)
        self.net[1] = Synchronised(6)

    def forward(self, x):
        if not self.training and (self.global_rank, self.global_step) == (1, self.fails_at):
            raise MemoryError("rank 1 cannot gather")
        return self.net(x - self.all_gather(x).mean((0, 1)))


class Synchronised(nn.BatchNorm2d):
    """Talks to the other ranks when `SyncBatchNorm`, which needs a GPU, does."""

    def forward(self, x):
        if self.training:
            torch.distributed.all_reduce(x.detach().mean((0, 2, 3)))
        return super().forward(x)


def fit(strategy, case, callbacks, held_out, model):
    pl.seed_everything(0)
    logger = TensorBoardLogger(case, name="", version="")
    trainer = make_trainer(*callbacks, max_epochs=2, devices=2, strategy=strategy, logger=logger)
    trainer.fit(model, loaders()[0], held_out)


if __name__ in ("__main__", "__mp_main__"):  # The second is a process of ddp_spawn.
    give_ample_time()

if __name__ == "__main__":
    warnings.simplefilter("always", NeurogramWarning)
    strategy, whole = sys.argv[1], DataLoader(HELD_OUT, 8)
    watching = [
        Neurogram(groups=GROUPS, mask=True, views=Views(pruning=False)),
        Neurogram(DataLoader(Stream(), 8), groups=GROUPS, mask=True, views=Views(pruning=False)),
    ]
    fit(strategy, "whole", watching, whole, Watched())
    if strategy == "ddp":
        fit(strategy, "bare", [], whole, Watched())
        fit(strategy, "watched", [Neurogram()], whole, Watched())
        fit(strategy, "unsharded", [Neurogram()], DataLoader(Stream(), 8), Watched())
        share = Subset(HELD_OUT, range(torch.distributed.get_rank(), 61, 2))
        own = DataLoader(share, 8, sampler=DistributedSampler(share, 1, 0, shuffle=False))
        fit(strategy, "own", [Neurogram()], own, Watched())
        fit(strategy, "gathering", [Neurogram()], DataLoader(images(48), 8), Gathering())
        fit(strategy, "deserted", [Neurogram(every_n_steps=1)], DataLoader(images(48), 8), Gathering(fails_at=2))
        part = DataLoader(HELD_OUT, 8, sampler=SubsetRandomSampler(range(20, 61)))
        fit(strategy, "failing", [Neurogram(every_n_steps=1)], part, Watched(fails_at=2))
        try:
            fit(strategy, "sharded", [Neurogram(images(30 + torch.distributed.get_rank()))], whole, Watched())
        except NeurogramError as error:
            print(error)
