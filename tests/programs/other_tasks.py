"""Fits of each task on two processes: under DDP, sharded, and in a loop of one's own. Each has a folder of its own."""

from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler

from lightning_neurogram import Monitor, Neurogram
from tests.support import images, make_trainer
from tests.tasks.models import ONE_OF_EACH, Autoencoder, Gpt, Model, Segmenter, Tagger


class Classifier(Model):
    layer = "net.3"
    data, rows = Autoencoder.data, Autoencoder.rows

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3))

    def loss(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0].flatten(1)), batch[1])


CASES = {f"ddp-{kind.__name__}": kind for kind in (*ONE_OF_EACH, Tagger)}
CASES |= {f"fsdp-{kind.__name__}": kind for kind in (Classifier, Segmenter, Gpt)}
CASES |= {"tensor": Classifier, "monitor": Classifier}


def data_of(case):
    return list(images(45)) if case == "monitor" else CASES[case]().data()


def sharded(kind, case):
    class Sharded(kind):
        def configure_model(self):
            if case == "tensor":
                plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
                parallelize_module(self.net, self.device_mesh["tensor_parallel"], plan)
                return
            blocks = [*self.net.transformer.h] if kind is Gpt else []
            for part in (*blocks, *self.children()):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01, foreach=False)

    return Sharded()


def save(model, case):
    state = {name: one.full_tensor() if isinstance(one, DTensor) else one for name, one in model.state_dict().items()}
    if not torch.distributed.get_rank():
        Path(case).mkdir(exist_ok=True)
        torch.save(state, f"{case}/weights.pt")


def fit(case, kind, *callbacks):
    pl.seed_everything(0, verbose=False)
    sizes = (1, 2) if case == "tensor" else (2, 1)
    model, strategy = (kind(), "ddp") if "ddp" in case else (sharded(kind, case), ModelParallelStrategy(*sizes))
    logger = TensorBoardLogger(case, name="", version="")
    trainer = make_trainer(*callbacks, max_epochs=2, devices=2, strategy=strategy, logger=logger)
    trainer.fit(model.train(), DataLoader(kind().data(), 15), DataLoader(kind().data(), 8))
    save(model, case)


def own_loop():
    torch.manual_seed(0)
    model, data = Classifier(), data_of("monitor")
    model.forward = lambda x: model.net(x.flatten(1))
    wrapped, loader = nn.parallel.DistributedDataParallel(model), DataLoader(data, 8, sampler=DistributedSampler(data))
    monitor = Monitor(wrapped, "monitor", strict=True)
    for step in (0, 1):
        with monitor.watch(step, loader), torch.no_grad():
            for x, y in loader:
                torch.distributed.all_reduce(nn.functional.cross_entropy(wrapped(x), y))
    monitor.finish()
    save(model, "monitor")


if __name__ == "__main__":
    for case, kind in CASES.items():
        own_loop() if case == "monitor" else fit(case, kind, Neurogram(strict=True))
    fit("bare", Gpt)
    torch.distributed.barrier()
