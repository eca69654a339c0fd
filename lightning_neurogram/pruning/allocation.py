"""How the removal is shared among the layers."""

from collections.abc import Sequence

import numpy as np

from lightning_neurogram.pruning.operations import Operations
from lightning_neurogram.pruning.resizing import Hidden

_VECTOR = 8  # Processors are fastest on widths that are multiples of this.


def removal_order(layers: Sequence[Hidden], gains: Sequence[np.ndarray], operations: Operations | None) -> np.ndarray:
    """[steps, layers]: the units that are left, as each step takes those that cost least for what they save.

    Args:
        gains: For each layer, what each of its units or heads adds to those before it.
        operations: What is to be saved. Without them, units are.
    """
    units, blocks = np.array([[layer.units, layer.block] for layer in layers]).T
    # By the number that is left. Sorted, since a greedy choice need not gain ever less.
    losses = [np.r_[np.sort(gain).cumsum()[::-1], 0] for gain in gains]
    left, steps = units.copy(), [units.copy()]

    def offer(number: int) -> tuple[int, float]:
        """The units that its next step takes, and the loss for each."""
        count, block, loss = left[number], blocks[number], losses[number]
        is_wide = operations is not None and block == 1 and count > 8 * _VECTOR
        step = (count - 1) % _VECTOR + 1 if is_wide else block
        return step, (loss[(count - step) // block] - loss[count // block] + 1e-30) / step if count > step else np.inf

    sizes, costs = map(np.array, zip(*map(offer, range(len(layers))), strict=True))
    while np.isfinite(costs).any():
        savings = 1 if operations is None else operations.slopes(left / units) / units + 1e-9
        number = int(np.argmin(costs / savings))
        left[number] -= sizes[number]
        sizes[number], costs[number] = offer(number)
        steps.append(left.copy())
    return np.array(steps)
