"""How the removal is shared among the layers."""

from collections.abc import Sequence

import numpy as np

from lightning_neurogram.pruning.criteria import counts_to_keep
from lightning_neurogram.pruning.operations import Operations
from lightning_neurogram.pruning.resizing import Hidden

_VECTOR = 8  # Processors are fastest on widths that are multiples of this.
_CLEAR_GAIN = 1.2  # The estimates of loss are no finer.


class Allocation:
    """One series of ever smaller models, in which each step takes the units that cost least for what they save.

    Args:
        gains: For each layer, what each of its units or heads adds to those before it.
        operations: What is to be saved. Without them, units are.
    """

    def __init__(self, layers: Sequence[Hidden], gains: Sequence[np.ndarray], operations: Operations | None) -> None:
        self._units, self._blocks = np.array([[layer.units, layer.block] for layer in layers]).T
        self._operations = operations
        # By the number that is left. Sorted, since a greedy choice need not gain ever less.
        self._losses = [np.r_[np.sort(gain).cumsum()[::-1], 0] for gain in gains]
        self._series = self._make_series()

    def counts(self, amount: float) -> list[int]:
        """The units or heads that each layer keeps. A share of units is taken evenly, unless that is clearly worse."""
        removed = self._units.sum() - self._series.sum(1)
        step = min(int(np.searchsorted(removed, round(amount * self._units.sum()))), len(removed) - 1)
        shared = (self._series[step] // self._blocks).tolist()
        even = counts_to_keep((self._units // self._blocks).tolist(), amount)
        is_as_good = even @ self._blocks <= self._series[step].sum() and self._loss(even) < _CLEAR_GAIN * self._loss(
            shared
        )
        return even if self._operations is None and is_as_good else shared

    def _loss(self, counts: Sequence[int]) -> float:
        return float(sum(losses[count] for losses, count in zip(self._losses, counts, strict=True)))

    def _make_series(self) -> np.ndarray:
        """[steps, layers]: the units that are left."""
        units, left = self._units, self._units.copy()
        series = [units]
        sizes, costs = map(np.array, zip(*map(self._next_step, range(len(units)), units), strict=True))
        while np.isfinite(costs).any():
            savings = 1 if self._operations is None else self._operations.slopes(left / units) / units + 1e-9
            layer = int(np.argmin(costs / savings))
            left[layer] -= sizes[layer]
            sizes[layer], costs[layer] = self._next_step(layer, left[layer])
            series.append(left.copy())
        return np.array(series)

    def _next_step(self, layer: int, left: int) -> tuple[int, float]:
        """The units that it takes, and the loss for each."""
        block, losses = self._blocks[layer], self._losses[layer]
        is_wide = self._operations is not None and block == 1 and left > 8 * _VECTOR
        size = (left - 1) % _VECTOR + 1 if is_wide else block
        return size, (losses[(left - size) // block] - losses[left // block] + 1e-30) / size if left > size else np.inf
