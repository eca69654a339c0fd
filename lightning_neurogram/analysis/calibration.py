"""Compares a classifier's confidence with its accuracy, by class and confidence bin."""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.results.groups import GroupTable

_Z = 1.959964  # The normal quantile for a two-sided 95% interval.


def wilson_upper(share: np.ndarray, trials: np.ndarray, z: float = _Z) -> np.ndarray:
    """The upper end of the Wilson score interval for a `share` of successes in so many `trials`."""
    spread = z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    return (share + z**2 / (2 * trials) + spread) / (1 + z**2 / trials)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Accuracy and mean confidence in each cell of the confidence grouping. Each array is [classes, bins].

    Attributes:
        counts: The number of examples in the cell.
        weights: The sum of their weights.
        trials: The effective sample size: how many equally weighted examples would be as precise. Like `accuracy` and
            `confidence`, it is NaN in an empty cell.
    """

    counts: np.ndarray
    weights: np.ndarray
    trials: np.ndarray
    accuracy: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, table: GroupTable, over: tuple[int, ...] = ()) -> "Calibration":
        """Pools the table's right and wrong predictions, and also the axes in `over` (0: classes, 1: bins)."""

        def total(column: np.ndarray) -> np.ndarray:
            return np.nan_to_num(column).reshape(table.shape).sum((*over, 2), keepdims=True, dtype=float)[..., 0]

        weights = total(table.weights)
        divisor = np.where(weights > 0, weights, np.nan)
        accuracy, confidence = (
            total(column * table.weights) / divisor for column in (table.accuracy, table.confidence)
        )
        trials = divisor**2 / np.where(weights > 0, total(table.squared_weights), 1)
        return cls(total(table.counts).astype(int), weights, trials, accuracy.clip(0, 1), confidence)

    def overconfident(self, rule: str = "wilson") -> np.ndarray:
        """Marks the cells whose confidence is above their accuracy.

        "wilson" requires the mean confidence to be above the accuracy's 95% interval. "centre", the rule of Krug's
        thesis, compares the centre of the bin with the accuracy itself.
        """
        if rule == "centre":
            bins = self.accuracy.shape[1]
            return (np.arange(bins) + 0.5) / bins > self.accuracy
        return self.confidence > wilson_upper(self.accuracy, self.trials) + 1e-6
