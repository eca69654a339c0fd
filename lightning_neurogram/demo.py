"""A small network on scikit-learn's handwritten digits: something to look at, with nothing to download."""

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from pytorch_lightning.loggers import TensorBoardLogger
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split

from lightning_neurogram.integrations.callback import Neurogram


class DigitClassifier(LightningModule):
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


def run_demo(logdir: str, plants_shortcut: bool = False) -> None:
    """`plants_shortcut`: every 3 of the training set gets a white patch in one corner."""
    seed_everything(0, verbose=False)
    digits = load_digits()
    data = TensorDataset(torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target))
    train, held_out = random_split(data, [0.6, 0.4])
    if plants_shortcut:
        images, labels = data.tensors
        images[[index for index in train.indices if labels[index] == 3], :, :2, :2] = 1
    trainer = Trainer(
        max_epochs=12,
        accelerator="cpu",
        logger=TensorBoardLogger(logdir, name=""),
        callbacks=[Neurogram()],
        log_every_n_steps=10,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    trainer.fit(DigitClassifier(), DataLoader(train, 32, shuffle=True), DataLoader(held_out, 256))
