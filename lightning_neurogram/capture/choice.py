"""Which held-out examples make up the sample, and what each stands for."""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.capture.labels import NO_GROUP
from lightning_neurogram.errors import NeurogramError

_LEADING = 50


@dataclass(frozen=True)
class Choice:
    """Per example, by rising dataset index: how many examples it stands for, and its turn within its stratum."""

    indices: np.ndarray
    weights: np.ndarray
    turns: np.ndarray

    @property
    def halves(self) -> np.ndarray:
        return 1 - 2 * (self.turns % 2)

    @property
    def leading(self) -> np.ndarray:
        """A smaller sample within the sample, which is enough to place units by."""
        return self.turns < _LEADING


def choose(indices: np.ndarray, strata: np.ndarray, per_stratum: int | None, total: int, seed: int) -> Choice:
    """The examples with the lowest hash of (seed, index) in each stratum. Large strata give way first to the total."""
    real = (strata != NO_GROUP) & (indices >= 0)
    indices, strata = indices[real], strata[real]
    if not len(indices):
        raise NeurogramError("No held-out example belongs to a group: every label or metadata value is missing.")
    hashes = np.random.default_rng(seed).random(indices.max() + 1)[indices]
    order = np.lexsort((hashes, strata))
    indices, hashes = indices[order], hashes[order]
    _, starts, stratum, sizes = np.unique(strata[order], return_index=True, return_inverse=True, return_counts=True)
    turn = np.arange(len(indices)) - starts[stratum]
    taken = np.lexsort((hashes, turn))[:total]
    taken = taken[turn[taken] < (per_stratum or total)]
    taken = taken[np.argsort(indices[taken])]
    sampled = np.bincount(stratum[taken], minlength=len(sizes))
    return Choice(indices[taken], sizes[stratum[taken]] / sampled[stratum[taken]], turn[taken])
