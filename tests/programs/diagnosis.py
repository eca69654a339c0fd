"""A fit on two processes with three faults. The held-out set is shuffled, and the sampler pads it."""

import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from tests.diagnosis.fits import callback, network, table
from tests.support import Lit, make_trainer


class WithoutItsMiddle(Lit):
    def configure_optimizers(self):
        return torch.optim.Adam([*self.net[0].parameters(), *self.net[4].parameters()], 0.01)


if __name__ == "__main__":
    (inputs, labels), held_out = table(1000, 1), table(601, 2)
    inputs[labels == 2, 7] = 9
    inputs[:40], labels[:40] = held_out[0][:40], held_out[1][:40]
    order = WeightedRandomSampler([1.0] * 601, 601, replacement=False, generator=torch.Generator().manual_seed(0))
    logger = TensorBoardLogger("ddp", name="", version="")
    make_trainer(callback(), max_epochs=3, devices=2, strategy="ddp", logger=logger).fit(
        WithoutItsMiddle(network()),
        DataLoader(TensorDataset(inputs, labels), 25, shuffle=True),
        DataLoader(TensorDataset(*held_out), 100, sampler=order),
    )
