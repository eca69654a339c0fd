"""Chooses a stratified sample of the held-out examples, with weights that undo the stratification."""

from dataclasses import dataclass, replace

import numpy as np

from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.errors import NeurogramError


@dataclass(frozen=True)
class Rows:
    """The indices and sampling weights of one batch's examples.

    Attributes:
        indices: The dataset indices; or, if those are not known, positions in the order of reading.
        weights: How many held-out examples each stands for; 0 for one that does not count.
        halves: 1 or -1, for the split-half error.
    """

    indices: np.ndarray
    weights: np.ndarray
    halves: np.ndarray


@dataclass(frozen=True)
class Choice:
    """The examples of a sample. Each array has one entry per example, sorted by dataset index.

    A stratum is the set of examples with one label, or with one value of the field that is sampled by.

    Attributes:
        indices: The dataset indices.
        weights: How many held-out examples each stands for.
        rank_in_class: The example's number within its stratum. Those below any limit form a smaller random sample.
        class_size: How many examples of its stratum the sample has.
    """

    indices: np.ndarray
    weights: np.ndarray
    rank_in_class: np.ndarray
    class_size: np.ndarray

    @property
    def halves(self) -> np.ndarray:
        return _halves(self.rank_in_class)

    def locate(self, indices: np.ndarray) -> np.ndarray:
        """The position in the sample of each of these dataset indices; -1 for one that was not chosen."""
        found = np.searchsorted(self.indices, indices).clip(max=len(self.indices) - 1)
        return np.where(self.indices[found] == indices, found, -1)

    def rows(self, indices: np.ndarray, per_class: float = np.inf) -> Rows:
        """The weights of a batch with these indices, in the subsample that has `per_class` examples per stratum."""
        at = self.locate(indices)
        rank, size = self.rank_in_class[at], self.class_size[at]
        weights = (at >= 0) * (rank < per_class) * self.weights[at] * size / np.minimum(size, per_class)
        return Rows(indices, weights, _halves(rank))

    def half(self, side: int) -> "Choice":
        """Every other example of each stratum, from the first (0) or the second (1)."""
        own = self.rank_in_class % 2 == side
        return Choice(
            self.indices[own], self.weights[own], self.rank_in_class[own] // 2, (self.class_size[own] + 1 - side) // 2
        )

    def fewer(self, most: float) -> "Choice":
        """A subsample of at most `most` examples, with the same limit for each stratum. Each keeps at least one."""
        per_class = max(int(np.searchsorted(np.bincount(self.rank_in_class).cumsum(), most, "right")), 1)
        own, size = self.rank_in_class < per_class, np.minimum(self.class_size, per_class)
        weights = self.weights * self.class_size / size
        return Choice(self.indices[own], weights[own], self.rank_in_class[own], size[own])

    def ranked_by_index(self, strata: np.ndarray) -> "Choice":
        """Ranks each stratum's examples by index, so that a stream's subsamples need only its first batches."""
        order = np.argsort(strata, kind="stable")
        ranks = np.empty_like(self.rank_in_class)
        ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        return replace(self, rank_in_class=ranks)


def in_hash_order(indices: np.ndarray, seed: int) -> np.ndarray:
    """The indices in a random order that depends only on the seed."""
    return indices[np.argsort(_hashes(indices, seed))]


def choose(indices: np.ndarray, strata: np.ndarray, per_stratum: int | None, total: int, seed: int) -> Choice:
    """Takes up to `per_stratum` examples from each stratum: those with the lowest hash of the seed and the index.

    If that would be more than `total`, the largest strata are cut first.
    """
    real = (strata != NO_GROUP) & (indices >= 0)
    indices, strata = indices[real], strata[real]
    if not len(indices):
        raise NeurogramError("No held-out example belongs to a group: every label or metadata value is missing.")
    hashes = _hashes(indices, seed)
    order = np.lexsort((hashes, strata))
    indices, hashes = indices[order], hashes[order]
    _, starts, stratum, sizes = np.unique(strata[order], return_index=True, return_inverse=True, return_counts=True)
    rank = np.arange(len(indices)) - starts[stratum]
    taken = np.lexsort((hashes, rank))[:total]
    taken = taken[rank[taken] < (per_stratum or total)]
    taken = taken[np.argsort(indices[taken])]
    class_size = np.bincount(stratum[taken])[stratum[taken]]
    return Choice(indices[taken], sizes[stratum[taken]] / class_size, rank[taken], class_size)


def _halves(rank_in_class: np.ndarray) -> np.ndarray:
    """1 and -1 in turn, so that each stratum is split evenly."""
    return 1 - 2 * (rank_in_class % 2)


def _hashes(indices: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(indices.max(initial=0) + 1)[indices]
