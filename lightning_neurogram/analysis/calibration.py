"""Where the model is surer than it is right."""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.results.groups import GroupTable

_Z = 1.959964  # The 95% interval.


def wilson_upper(share: np.ndarray, trials: np.ndarray, z: float = _Z) -> np.ndarray:
    spread = z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    return (share + z**2 / (2 * trials) + spread) / (1 + z**2 / trials)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Right and wrong predictions taken together. Each array is [classes, bins], and NaN in an empty cell."""

    counts: np.ndarray
    weights: np.ndarray
    trials: np.ndarray  # The number of equally weighted examples that would tell as much.
    accuracy: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, table: GroupTable, over: tuple[int, ...] = ()) -> "Calibration":
        """From the confidence grouping, with the axes in `over` (0: classes, 1: bins) merged."""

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
        if rule == "centre":
            bins = self.accuracy.shape[1]
            return (np.arange(bins) + 0.5) / bins > self.accuracy
        return self.confidence > wilson_upper(self.accuracy, self.trials) + 1e-6
