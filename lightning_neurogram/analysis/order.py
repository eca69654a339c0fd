"""Orders a grouping's maps so that similar ones are side by side. All layers share the order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_neurogram.analysis.similarity import Dendrogram, distances_between
from lightning_neurogram.results.profiles import LayerProfile, Profiles

_TOLERATED_LENGTH = 1.05  # An earlier order is kept while its path is at most this many times as long as the best.
_NEARLY_THE_SAME = 0.5  # Two groups are a close pair below this share of the median distance between neighbours.
_MOST_GROUPS_FOR_TWO_OPT = 128


def order_of(layer: LayerProfile) -> np.ndarray:
    """The indices of all of the layer's groups, in the order in which their maps are shown."""
    return _order([layer]) if layer.table.order is None else layer.table.order


def with_order(profiles: Profiles, earlier: Profiles | None = None, renews: bool = True) -> Profiles:
    """Returns the profiles with an order in the table of each grouping that has none.

    Args:
        earlier: The previous snapshot. Its order is kept while it is nearly as good as a new one, so that the maps do
            not change places at every snapshot.
        renews: If False, the earlier order is kept without computing a new one, which saves time.
    """
    groupings = []
    for own in map(profiles.by, profiles.groupings):
        if (table := own.table).order is None and not table.has_own_order:
            before = earlier.by(own.grouping).table if earlier and own.grouping in earlier.groupings else None
            is_alike = before is not None and before.axes == table.axes and (before.filled == table.filled).all()
            kept = before.order if before is not None and is_alike else None
            layers = list((own.hidden or own).values())
            table = replace(table, order=_order(layers, kept) if renews or kept is None else kept)
        groupings.append({name: replace(layer, table=table) for name, layer in own.items()})
    return profiles.with_layers(groupings).by(profiles.grouping)


def _order(layers: Sequence[LayerProfile], earlier: np.ndarray | None = None) -> np.ndarray:
    """A short path through the groups, by their distances in all layers. Empty groups come last."""
    table = layers[-1].table
    if table.has_own_order or table.filled.sum() < 3:
        return np.arange(len(table.counts))
    tree = Dendrogram.over(layers[-1].values, table.filled)
    squares = (distances_between(layer.values[tree.groups]) ** 2 for layer in layers)
    tree = replace(tree, distances=np.sqrt(sum(one / (one.mean() or 1) for one in squares)))
    best = tree.groups[_shortened(tree.leaves, tree.distances)]
    if earlier is not None and _is_still_good(
        tree.steps_along(earlier[np.isin(earlier, tree.groups)]), tree.steps_along(best)
    ):
        return earlier
    order = tree.with_followers(best)
    # A path can be read from either end. The direction closer to the groups' numbering is the same in every run.
    order = order if np.arange(len(order)) @ (order - order.mean()) >= 0 else order[::-1]
    return np.r_[order, np.flatnonzero(~table.filled)]


def _shortened(path: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Shortens an open path by 2-opt, which reverses a stretch of it wherever that helps.

    A dendrogram's order depends on near ties, whereas the shortest path is much the same in every run.
    """
    count = len(path)
    # An extra point at distance 0 from all others closes the path, so that its ends can change too.
    path, distances = np.r_[count, path, count], np.pad(distances, (0, 1))
    for _ in range(count * (count <= _MOST_GROUPS_FOR_TWO_OPT)):
        starts, ends = path[:-1], path[1:]
        steps = distances[starts, ends]
        gains = np.triu(steps[:, None] + steps - distances[np.ix_(starts, starts)] - distances[np.ix_(ends, ends)], 1)
        first, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, last] < 1e-9:
            break
        path[first + 1 : last + 1] = path[last:first:-1].copy()
    return path[1:-1]


def _is_still_good(steps: np.ndarray, best: np.ndarray) -> bool:
    """Whether to keep the earlier order, from the distances between neighbours in it and in the `best` order."""
    splits_a_close_pair = best.min() < min(_NEARLY_THE_SAME * np.median(best), steps.min())
    return bool(steps.sum() <= _TOLERATED_LENGTH * best.sum() and not splits_a_close_pair)
