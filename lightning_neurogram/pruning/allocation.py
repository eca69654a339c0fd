"""Decides how many units each layer loses."""

from collections.abc import Sequence

import numpy as np

from lightning_neurogram.pruning.criteria import counts_to_keep
from lightning_neurogram.pruning.operations import Operations
from lightning_neurogram.pruning.resizing import CoupledUnits

_VECTOR_WIDTH = 8  # Processors are fastest on widths that are multiples of this.
_TOLERATED_LOSS_RATIO = 1.2  # The estimates of loss are too rough to trust a smaller difference.


class Allocation:
    """A series of ever smaller models. Each step removes the units that add least loss for what they save.

    Args:
        gains: For each layer, how much each of its units or heads lowers the loss, from `by_redundancy`.
        operations: If given, the saving is counted in operations. Otherwise it is counted in units.
    """

    def __init__(
        self, layers: Sequence[CoupledUnits], gains: Sequence[np.ndarray], operations: Operations | None
    ) -> None:
        self._units, self._blocks = np.array([[layer.units, layer.block] for layer in layers]).T
        self._operations = operations
        # Each layer's loss, by the number of units or heads left. The gains need sorting: greedy ones may rise.
        self._losses = [np.r_[np.sort(gain).cumsum()[::-1], 0] for gain in gains]
        self._series = self._make_series()

    def counts(self, amount: float) -> list[int]:
        """How many units or heads each layer keeps when the share `amount` of all units is removed.

        Where units are counted, each layer loses the same share, unless that is clearly worse than the series.
        """
        removed = self._units.sum() - self._series.sum(1)
        step = min(int(np.searchsorted(removed, round(amount * self._units.sum()))), len(removed) - 1)
        greedy = (self._series[step] // self._blocks).tolist()
        even = counts_to_keep((self._units // self._blocks).tolist(), amount)
        is_as_small = even @ self._blocks <= self._series[step].sum()
        is_as_good = is_as_small and self._loss(even) < _TOLERATED_LOSS_RATIO * self._loss(greedy)
        return even if self._operations is None and is_as_good else greedy

    def _loss(self, counts: Sequence[int]) -> float:
        return float(sum(losses[count] for losses, count in zip(self._losses, counts, strict=True)))

    def _make_series(self) -> np.ndarray:
        """[steps, layers]: how many units are left after each step."""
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
        """How many units the layer's next step removes, and the loss per unit: infinite if none would be left."""
        block, losses = self._blocks[layer], self._losses[layer]
        is_wide = self._operations is not None and block == 1 and left > 8 * _VECTOR_WIDTH
        size = (left - 1) % _VECTOR_WIDTH + 1 if is_wide else block
        return size, (losses[(left - size) // block] - losses[left // block] + 1e-30) / size if left > size else np.inf
