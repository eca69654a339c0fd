"""The thesis's image classifiers."""

from collections import OrderedDict

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F


class Classifier(LightningModule):
    """Convolutions (3 x 3, stride 2), then dense layers, each with ReLU and dropout, then the output layer.

    Args:
        convolutions: The filters of each convolution.
        dense: The units of each hidden dense layer.
        image: Channels and side of the input.
        classes: The number of outputs.
        dropout: After a convolution it drops whole channels.
    """

    def __init__(
        self,
        convolutions: tuple[int, ...] = (),
        dense: tuple[int, ...] = (),
        image: tuple[int, int] = (1, 28),
        classes: int = 10,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        width, side = image
        for number, filters in enumerate(convolutions, 1):
            layers[f"conv{number}"] = _stage(nn.Conv2d(width, filters, 3, stride=2), nn.Dropout2d(dropout))
            width, side = filters, (side - 1) // 2
        layers["flatten"], width = nn.Flatten(), width * side * side
        for number, units in enumerate(dense, 1):
            layers[f"dense{number}"], width = _stage(nn.Linear(width, units), nn.Dropout(dropout)), units
        layers["output"] = nn.Linear(width, classes)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.children():
            images = layer(images)
        return images

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self._evaluate("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self._evaluate("test", *batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())

    def _evaluate(self, split: str, images: Tensor, labels: Tensor) -> None:
        logits = self(images)
        accuracy = (logits.argmax(1) == labels).float().mean()
        self.log_dict(
            {f"{split}_loss": F.cross_entropy(logits, labels), f"{split}_accuracy": accuracy},
            prog_bar=True,
            sync_dist=True,
        )


def _stage(weights: nn.Module, dropout: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(weights=weights, relu=nn.ReLU(), dropout=dropout))
