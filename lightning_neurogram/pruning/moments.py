"""Running means and covariances of a layer's inputs, and the rows from which they are taken."""

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.arithmetic import exact_products


class Moments:
    """The weighted mean and covariance of rows that arrive in batches.

    The sums are taken around the first batch's mean, so that float32 products do not lose precision.
    """

    def __init__(self, columns: int) -> None:
        self._weight = self._squared_weights = 0.0
        self._origin, self._products = torch.zeros(columns), torch.zeros(())
        self._sum = torch.zeros(columns, dtype=torch.float64)

    def add(self, rows: Tensor, weights: Tensor) -> None:
        rows = rows.float()
        if not self._weight:
            self._origin = rows.mean(0)
            self._products = rows.new_zeros(rows.shape[1], rows.shape[1])
        self._weight += float(weights.sum())
        self._squared_weights += float(weights.square().sum())
        roots = weights.sqrt()[:, None]
        rows = (rows - self._origin) * roots
        self._sum += (rows * roots).sum(0).cpu()
        with exact_products(rows.device):
            self._products.addmm_(rows.T, rows)

    @property
    def count(self) -> float:
        """The effective sample size: how many equally weighted rows would be as precise."""
        return self._weight**2 / self._squared_weights if self._weight else 0

    @property
    def mean(self) -> Tensor:
        return self._origin.cpu() + self._sum / (self._weight or 1)

    @property
    def covariance(self) -> Tensor:
        offset = self._sum / (self._weight or 1)
        return self._products.cpu().double() / (self._weight or 1) - torch.outer(offset, offset)


def subsampled(weights: Tensor, most: float) -> tuple[Tensor, Tensor]:
    """Draws about `most` rows at most, with probabilities in proportion to their weights.

    Returns:
        The rows' indices, and how many rows each stands for.
    """
    chances = weights * (most / weights.sum()) if most < len(weights) else (weights > 0).float()
    rows = (torch.rand(len(weights)).to(weights) < chances).nonzero()[:, 0]
    return rows, 1 / chances[rows].clamp(max=1)


def unit_rows(reader: nn.Module, inputs: Tensor, units: int, examples: int) -> Tensor:
    """A reader's inputs as [examples, positions, units]. If no axis is the batch's, each row counts as an example."""
    is_linear = isinstance(reader, nn.Linear)
    rows = torch.atleast_2d(inputs).unflatten(-1, (units, -1)).mT if is_linear else inputs.movedim(1, -1)
    axis = 1 if rows.ndim > 3 and rows.shape[0] != examples == rows.shape[1] else 0
    return rows.movedim(axis, 0).flatten(1, -2)
