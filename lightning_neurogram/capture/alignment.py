"""Aligns feature maps: shifts each example so that its most salient position is at the centre of its group's map."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_FLAT = 1e-4  # Saliency that varies by less than this share of its maximum has no peak.


def peaks(over_units: Tensor, valid: Tensor | None, smoothing: int) -> tuple[Tensor, Tensor]:
    """Each example's most salient position, [examples, axes], and whether it has one, [examples].

    Args:
        over_units: [examples, *positions]: the saliency, summed over the units.
        valid: [examples, *positions]; false on padding.
        smoothing: The width of the moving average that is taken first, in positions.
    """
    lowest = (over_units if valid is None else over_units.masked_fill(~valid, torch.inf)).flatten(1).amin(1)
    over_units = over_units if valid is None else over_units.masked_fill(~valid, 0)
    highest, best = over_units.flatten(1).max(1)
    if smoothing > 1:
        inside = torch.ones_like(over_units) if valid is None else valid.float()
        smooth = _window_sums(over_units, smoothing) / _window_sums(inside, smoothing).clamp(min=1)
        best = (smooth * inside).flatten(1).argmax(1)
    size = over_units.shape[1:]
    coordinates = [best // math.prod(size[axis + 1 :]) % size[axis] for axis in range(len(size))]
    return torch.stack(coordinates, 1), lowest < (1 - _FLAT) * highest


def _window_sums(maps: Tensor, widest: int) -> Tensor:
    for axis in range(1, maps.ndim):
        width = min(widest, maps.shape[axis] // 2 | 1)  # A window that spans a small layer would leave it no peak.
        padded = F.pad(maps.movedim(axis, -1), (width // 2, width // 2))
        maps = padded.unfold(-1, width, 1).sum(-1).movedim(-1, axis)
    return maps


@dataclass(frozen=True)
class Canvas:
    """The grid in which a layer's feature maps are summed.

    Attributes:
        size: The layer's positions along each axis; the largest, if examples differ.
        moving: For each axis, whether examples are shifted along it.
        shape: The cells along each axis. Fewer than `size`, if the maps are pooled after alignment to save memory.
    """

    size: tuple[int, ...]
    moving: tuple[bool, ...]
    shape: tuple[int, ...]

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def pooled_to(self, side: int) -> "Canvas":
        return Canvas(self.size, self.moving, tuple(min(length, side) for length in self.size))

    def shifts(self, over_units: Tensor, valid: Tensor | None, smoothing: int) -> Tensor:
        """[examples, axes]: the shift that brings each example's peak to the centre; 0 if it has no peak."""
        peak, has_peak = peaks(over_units, valid, smoothing)
        columns = [(length // 2 - peak[:, axis]) * self.moving[axis] for axis, length in enumerate(self.size)]
        return torch.stack(columns, 1) * has_peak[:, None]

    def landing(self, positions: tuple[int, ...], shifts: Tensor, valid: Tensor | None) -> Tensor:
        """[examples, positions]: the flat index of the cell that each position is added to after the shift.

        Padding, and positions that are shifted out of the grid, get the extra index `cells`.
        """
        cell = shifts.new_zeros(len(shifts))
        for axis, (length, size, cells) in enumerate(zip(positions, self.size, self.shape, strict=True)):
            moved = torch.arange(length, device=shifts.device) + shifts[:, axis].view(-1, *[1] * (axis + 1))
            along = (moved * cells // size).masked_fill((moved < 0) | (moved >= size), self.cells)
            cell = cell[..., None] * cells + along
        cell = cell.clamp_(max=self.cells)
        return (cell if valid is None else cell.masked_fill(~valid, self.cells)).view(len(shifts), -1)

    def offsets(self, shifts: Tensor) -> Tensor:
        """[examples]: the shifts along the flattened positions."""
        return (shifts * shifts.new_tensor([math.prod(self.size[axis + 1 :]) for axis in range(len(self.size))])).sum(1)

    def areas(self) -> Tensor:
        """[cells]: how many positions each cell pools."""
        return self.landing(self.size, torch.zeros(1, len(self.size), dtype=torch.long), None)[0].bincount()
