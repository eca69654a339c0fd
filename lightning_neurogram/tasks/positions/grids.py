"""Maps the positions of a layer to the labelled positions, whose grid may be finer or coarser."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.model.layers import Layer, Owners

_MOST_EXTRA_TOKENS = 8  # A class token, and registers.


@dataclass(frozen=True)
class Placement:
    """How a layer's positions lie over the labels: from `first` on, a grid of `size` that covers the same area."""

    size: tuple[int, ...]
    first: int = 0

    @classmethod
    def of(
        cls, layer: Layer, size: tuple[int, ...], grid: tuple[int, ...], margins: tuple[int, int]
    ) -> "Placement | None":
        """None if the layer's positions do not fit the labels'.

        Args:
            size: The shape of the layer's positions in this batch.
            grid: The shape of an example's labels.
            margins: The steps that a sequence has before and after the labelled ones.
        """
        if isinstance(layer.fold, Owners):
            return None
        if layer.fold is not None:  # Frames that were run one by one.
            return cls(grid) if size[-1:] == grid else None
        if not size:  # A dense layer's one position covers all labels.
            return cls((1,) * len(grid))
        if len(grid) == 1 == len(size):
            if size[0] == grid[0] + sum(margins):
                return cls(grid, margins[0])
            return cls(size) if size == grid or not layer.tokens else None
        if len(size) == len(grid):
            return cls(size)
        # A vision transformer's tokens: look for the size of square patches that gives about so many.
        for patch in range(1, max(grid) + 1) if layer.tokens else ():
            patches = tuple(side // patch for side in grid)
            if not any(side % patch for side in grid) and 0 <= size[0] - math.prod(patches) <= _MOST_EXTRA_TOKENS:
                return cls(patches, size[0] - math.prod(patches))
        return None

    def within(self, grid: tuple[int, ...]) -> tuple[int, ...]:
        """`size`, but no finer than `grid` along any axis."""
        return tuple(map(min, self.size, grid))

    def flattened(self, layer: Layer, values: Tensor, grid: tuple[int, ...]) -> Tensor:
        """[examples, units, cells]. A layer that is finer than the labels is averaged down to them."""
        if layer.fold is not None and values.ndim > 3:
            values = values.mean(tuple(range(2, values.ndim - 1)))
        values = values.reshape(*values.shape[:2], -1)[..., self.first : self.first + math.prod(self.size)]
        if self.within(grid) != self.size:
            values = F.interpolate(values.unflatten(2, self.size), self.within(grid), mode="area").flatten(2)
        return values


def starts_of(span: tuple[int, ...], grid: tuple[int, ...], share: float) -> tuple[int, ...]:
    """Where `grid` begins on each axis of the larger `span`, if this `share` of the padding lies before it."""
    return tuple(int(share * (whole - part)) for whole, part in zip(span, grid, strict=True))


@lru_cache(maxsize=16)
def cells_of(
    size: tuple[int, ...], span: tuple[int, ...], grid: tuple[int, ...], share: float, device: torch.device
) -> Tensor:
    """[positions]: for each labelled position of the flattened `grid`, the number of the layer's cell that holds it.

    The layer's cells are a grid of `size` that covers `span`, which is `grid` with any padding; see `starts_of`.
    """
    cells = torch.zeros((), dtype=torch.long, device=device)
    for coarse, fine, count, start in zip(size, span, grid, starts_of(span, grid, share), strict=True):
        cells = cells[..., None] * coarse + torch.arange(start, start + count, device=device) * coarse // fine
    return cells.flatten()
