"""How similar the groups' profiles are: their distances, their clustering, and its silhouette scores."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from lightning_neurogram.results.profiles import LayerProfile

PERCENTILES = (87, 90, 93, 96)  # Of the distances between groups: the heights at which the dendrogram is cut.
_MOST_TO_ORDER_OPTIMALLY, _MOST_GROUPS_TO_CLUSTER = 128, 512
_MOST_UNITS_TO_CLUSTER = 4096


def distances_between(vectors: np.ndarray) -> np.ndarray:
    """[rows, rows]: the Euclidean distances between the flattened rows, from one matrix product."""
    vectors = vectors.reshape(len(vectors), int(np.prod(vectors.shape[1:])))
    vectors = vectors.astype(float) if vectors.size < 2**22 else vectors  # More exact, where a copy is cheap.
    products = (vectors @ vectors.T).astype(float)
    squares = products.diagonal()
    return np.sqrt(((squares[:, None] + squares) - (products + products.T)).clip(min=0))


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """Complete-linkage clustering of a layer's non-empty groups, by the Euclidean distances of their profiles.

    Its cost is quadratic in the groups. So of very many, only a fixed sample is clustered, and each of the others is
    attached to its nearest group in that sample.

    Attributes:
        groups: The indices of the clustered groups, ascending.
        distances: [groups, groups]: the distances between them.
        followers: For a clustered group, the indices of the groups that are attached to it.
    """

    groups: np.ndarray
    distances: np.ndarray
    followers: dict[int, list[int]]

    @classmethod
    def of(cls, layer: LayerProfile, most: float = _MOST_GROUPS_TO_CLUSTER) -> "Dendrogram":
        """Clusters at most `most` of the layer's groups by its `nap`."""
        return cls.over(layer.nap, layer.table.filled, most)

    @classmethod
    def over(cls, naps: np.ndarray, is_filled: np.ndarray, most: float = _MOST_GROUPS_TO_CLUSTER) -> "Dendrogram":
        """Clusters at most `most` of the rows of `naps` that the mask `is_filled` marks."""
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
        """These clustered groups, each followed by those that are attached to it."""
        return np.array([one for group in groups.tolist() for one in (group, *self.followers.get(group, ()))], int)

    @cached_property
    def linkage(self) -> np.ndarray:
        optimal = len(self.groups) <= _MOST_TO_ORDER_OPTIMALLY
        return hierarchy.linkage(squareform(self.distances, checks=False), "complete", optimal_ordering=optimal)

    @cached_property
    def leaves(self) -> np.ndarray:
        """Positions in `groups`, in the order of the dendrogram's leaves."""
        return hierarchy.leaves_list(self.linkage) if len(self.groups) > 1 else np.arange(len(self.groups))

    @property
    def order(self) -> np.ndarray:
        """The groups' indices, in the order of the dendrogram's leaves."""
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
    """Measures how differently a layer responds to each pair of groups.

    Args:
        layer: One layer's profile, such as `profiles["dense.relu"]`.

    Returns:
        [groups, groups]: the Euclidean distances between the rows of `layer.nap`, in the order of `profiles.groups`.
        The row and the column of an empty group are NaN.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo, group_distances
        >>> distances = group_distances(compute_profiles(*demo.trained())["dense.relu"])
        >>> distances.shape
        (10, 10)
        >>> bool(distances[3, 9] < distances[3, 4])  # To this layer, a 3 is more like a 9 than like a 4.
        True
    """
    tree = Dendrogram.of(layer, np.inf)
    distances = np.full((len(layer.values),) * 2, np.nan)
    distances[np.ix_(tree.groups, tree.groups)] = tree.distances
    return distances


def group_clusters(layer: LayerProfile, percentile: float = 90) -> list[list[str]]:
    """Clusters the groups to which a layer responds alike, by complete linkage on `group_distances`.

    Args:
        layer: One layer's profile, such as `profiles["dense.relu"]`.
        percentile: From 0 to 100. No two groups of a cluster are further apart than this percentile of all pairwise
            distances, so a higher one gives fewer and larger clusters.

    Returns:
        A list of group names for each cluster, in the order of the dendrogram. Empty groups are left out.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo, group_clusters
        >>> layer = compute_profiles(*demo.trained())["dense.relu"]
        >>> len(group_clusters(layer, percentile=100))
        1
        >>> closest_pair = max(group_clusters(layer, percentile=0), key=len)
        >>> len(closest_pair)
        2
    """
    tree = Dendrogram.of(layer, np.inf)
    numbers = tree.clusters(percentile)[tree.leaves]
    return [[layer.table.names[group] for group in tree.order[numbers == number]] for number in dict.fromkeys(numbers)]


def silhouettes(layer: LayerProfile) -> dict[int, float]:
    """Scores how clearly a layer's groups fall into clusters.

    The groups are clustered as by `group_clusters`, at four percentiles. Of more than 512 groups, a fixed sample of
    512 is used.

    Args:
        layer: One layer's profile, such as `profiles["dense.relu"]`.

    Returns:
        The mean silhouette coefficient for each of the percentiles 87, 90, 93 and 96. It runs from -1 to 1, and is high
        where clusters are tight and far apart. It is NaN where all groups are in one cluster, or each is in its own.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo, silhouettes
        >>> scores = silhouettes(compute_profiles(*demo.trained())["dense.relu"])
        >>> list(scores)
        [87, 90, 93, 96]
        >>> all(0 < score < 1 for score in scores.values())
        True
    """
    tree = Dendrogram.of(layer)
    return {percentile: _silhouette(tree.distances, tree.clusters(percentile)) for percentile in PERCENTILES}


def _silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    """Equals scikit-learn's `silhouette_score`, whose import and input checks are too slow for every snapshot."""
    members = clusters[:, None] == np.unique(clusters)
    if not 1 < members.shape[1] < len(clusters):
        return np.nan
    totals, sizes = distances @ members, members.sum(0)
    others = members @ sizes - 1
    within, nearest = totals[members] / others.clip(min=1), np.where(members, np.inf, totals / sizes).min(1)
    return float(np.mean((others > 0) * (nearest - within) / np.maximum(within, nearest).clip(min=1e-300)))


def unit_order(values: np.ndarray) -> np.ndarray:
    """Orders the columns of [groups, units] so that similar units are side by side.

    Clustering is quadratic, so very many units are instead sorted by the group in which they peak.
    """
    if not 2 <= values.shape[1] <= _MOST_UNITS_TO_CLUSTER:
        return np.lexsort((-values.max(0), values.argmax(0)))
    return hierarchy.leaves_list(hierarchy.linkage(squareform(distances_between(values.T), checks=False), "complete"))
