"""How alike the groups' profiles are: their dendrogram, and how well it divides them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from lightning_neurogram.profiles.results import LayerProfile

_MOST_TO_ORDER_OPTIMALLY = 128


def distances_between(vectors: np.ndarray) -> np.ndarray:
    """Euclidean, [rows, rows], through one matrix product."""
    vectors = vectors.reshape(len(vectors), int(np.prod(vectors.shape[1:])))
    vectors = vectors.astype(float) if vectors.size < 2**22 else vectors
    products = (vectors @ vectors.T).astype(float)
    squares = products.diagonal()
    return np.sqrt((squares[:, None] + squares - products - products.T).clip(min=0))


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """Complete linkage over the Euclidean distances between the non-empty `groups` of a layer."""

    groups: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, layer: LayerProfile) -> "Dendrogram":
        filled = layer.table.filled
        return cls(np.flatnonzero(filled), distances_between(layer.nap if filled.all() else layer.nap[filled]))

    @cached_property
    def linkage(self) -> np.ndarray:
        optimal = len(self.groups) <= _MOST_TO_ORDER_OPTIMALLY
        return hierarchy.linkage(squareform(self.distances, checks=False), "complete", optimal_ordering=optimal)

    @cached_property
    def leaves(self) -> np.ndarray:
        """Places in `groups`, with like ones side by side."""
        return hierarchy.leaves_list(self.linkage) if len(self.groups) > 1 else np.arange(len(self.groups))

    @property
    def order(self) -> np.ndarray:
        return self.groups[self.leaves]

    def path_length(self, order: np.ndarray) -> float:
        """The sum of the distances between groups that `order` puts side by side."""
        places = np.searchsorted(self.groups, order)
        return float(self.distances[places[:-1], places[1:]].sum())

    def branches(self, count: int) -> list[np.ndarray]:
        """`order`, cut into `count` runs at the highest forks."""
        cuts = np.sort(np.argsort(-self._fork_heights, kind="stable")[: count - 1])
        return np.split(self.order, cuts + 1)

    def pages(self, most: int) -> list[np.ndarray]:
        """`order`, cut into runs of at most `most`, at the highest forks that leave no run very short."""
        cuts = [0]
        while len(self.groups) - cuts[-1] > most:
            earliest = cuts[-1] + most // 2
            latest = min(cuts[-1] + most, len(self.groups) - most // 4)
            cuts.append(latest - int(self._fork_heights[earliest - 1 : latest][::-1].argmax()))
        return np.split(self.order, cuts[1:])

    @cached_property
    def _fork_heights(self) -> np.ndarray:
        return squareform(hierarchy.cophenet(self.linkage))[self.leaves[:-1], self.leaves[1:]]
