"""How alike the groups' profiles are: their dendrogram, and how well it divides them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from lightning_neurogram.results.profiles import LayerProfile

PERCENTILES = (87, 90, 93, 96)
_MOST_TO_ORDER_OPTIMALLY, _MOST_GROUPS_TO_CLUSTER = 128, 512
_MOST_UNITS_TO_CLUSTER = 4096


def distances_between(vectors: np.ndarray) -> np.ndarray:
    """Euclidean, [rows, rows], through one matrix product."""
    vectors = vectors.reshape(len(vectors), int(np.prod(vectors.shape[1:])))
    vectors = vectors.astype(float) if vectors.size < 2**22 else vectors
    products = (vectors @ vectors.T).astype(float)
    squares = products.diagonal()
    return np.sqrt(((squares[:, None] + squares) - (products + products.T)).clip(min=0))


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """Complete linkage over the Euclidean distances between the non-empty `groups` of a layer.

    That is quadratic. So of very many groups it takes a fixed sample, and each other one follows its nearest in that.

    Attributes:
        followers: By group of the sample, those that follow it.
    """

    groups: np.ndarray
    distances: np.ndarray
    followers: dict[int, list[int]]

    @classmethod
    def of(cls, layer: LayerProfile, most: float = _MOST_GROUPS_TO_CLUSTER) -> "Dendrogram":
        return cls.over(layer.nap, layer.table.filled, most)

    @classmethod
    def over(cls, naps: np.ndarray, is_filled: np.ndarray, most: float = _MOST_GROUPS_TO_CLUSTER) -> "Dendrogram":
        filled = np.flatnonzero(is_filled)
        if len(filled) <= most:
            return cls(filled, distances_between(naps if len(filled) == len(naps) else naps[filled]), {})
        groups = np.sort(np.random.default_rng(0).choice(filled, int(most), replace=False))
        others, vectors = np.setdiff1d(filled, groups), naps.reshape(len(naps), -1)
        nearest = ((vectors[groups] ** 2).sum(1) - 2 * vectors[others] @ vectors[groups].T).argmin(1)
        followers = defaultdict(list)
        for other, leader in zip(others.tolist(), groups[nearest].tolist(), strict=True):
            followers[leader].append(other)
        return cls(groups, distances_between(vectors[groups]), dict(followers))

    def with_followers(self, groups: np.ndarray) -> np.ndarray:
        return np.array([one for group in groups.tolist() for one in (group, *self.followers.get(group, ()))], int)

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

    def steps_along(self, order: np.ndarray) -> np.ndarray:
        """The distances between the groups that `order` puts side by side."""
        places = np.searchsorted(self.groups, order)
        return self.distances[places[:-1], places[1:]]

    def clusters(self, percentile: float) -> np.ndarray:
        """A cluster number for each of `groups`, with the tree cut at that percentile of the distances."""
        if len(self.groups) < 2:
            return np.ones(len(self.groups), int)
        height = np.percentile(squareform(self.distances, checks=False), percentile)
        return hierarchy.fcluster(self.linkage, height, "distance")


def group_distances(layer: LayerProfile) -> np.ndarray:
    """[groups, groups]: the Euclidean distances between the profiles; NaN for an empty group."""
    tree = Dendrogram.of(layer, np.inf)
    distances = np.full((len(layer.values),) * 2, np.nan)
    distances[np.ix_(tree.groups, tree.groups)] = tree.distances
    return distances


def group_clusters(layer: LayerProfile, percentile: float = 90) -> list[list[str]]:
    """The groups' names by cluster, in the order of their dendrogram."""
    tree = Dendrogram.of(layer, np.inf)
    numbers = tree.clusters(percentile)[tree.leaves]
    return [[layer.table.names[group] for group in tree.order[numbers == number]] for number in dict.fromkeys(numbers)]


def silhouettes(layer: LayerProfile) -> dict[int, float]:
    """How cleanly the groups cluster, from -1 to 1, by the percentile of the cut. NaN where it splits nothing."""
    tree = Dendrogram.of(layer)
    return {percentile: _silhouette(tree.distances, tree.clusters(percentile)) for percentile in PERCENTILES}


def _silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    """scikit-learn's, whose import and checks would cost each fit and each snapshot more than all the rest here."""
    members = clusters[:, None] == np.unique(clusters)
    if not 1 < members.shape[1] < len(clusters):
        return np.nan
    totals, sizes = distances @ members, members.sum(0)
    others = members @ sizes - 1
    within, nearest = totals[members] / others.clip(min=1), np.where(members, np.inf, totals / sizes).min(1)
    return float(np.mean((others > 0) * (nearest - within) / np.maximum(within, nearest).clip(min=1e-300)))


def unit_order(values: np.ndarray) -> np.ndarray:
    """The columns of [groups, units], with like ones side by side. Clustering is quadratic, so very many go by peak."""
    if not 2 <= values.shape[1] <= _MOST_UNITS_TO_CLUSTER:
        return np.lexsort((-values.max(0), values.argmax(0)))
    return hierarchy.leaves_list(hierarchy.linkage(squareform(distances_between(values.T), checks=False), "complete"))
