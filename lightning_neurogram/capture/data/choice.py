"""Which held-out examples make up the sample, and what each stands for."""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.errors import NeurogramError


@dataclass(frozen=True)
class Choice:
    """Per example, by rising dataset index.

    Attributes:
        weights: How many held-out examples it stands for.
        turns: Its number within its stratum. Those below any number are a sample too.
        peers: The examples that its stratum has in the sample.
    """

    indices: np.ndarray
    weights: np.ndarray
    turns: np.ndarray
    peers: np.ndarray

    @property
    def halves(self) -> np.ndarray:
        return 1 - 2 * (self.turns % 2)

    def weights_within(self, turns: float) -> np.ndarray:
        """If only so many of each stratum were sampled; 0 for the others."""
        return (self.turns < turns) * self.weights * self.peers / np.minimum(self.peers, turns)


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
    peers = np.bincount(stratum[taken])[stratum[taken]]
    return Choice(indices[taken], sizes[stratum[taken]] / peers, turn[taken], peers)
