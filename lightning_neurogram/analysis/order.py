"""The one order in which a grouping's maps are shown, in all layers: like ones side by side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_neurogram.analysis.similarity import Dendrogram, distances_between
from lightning_neurogram.results.profiles import LayerProfile, Profiles

_TOLERATED_DETOUR = 1.05  # An earlier order stands until the way through it is this much longer than need be.
_NEARLY_THE_SAME = 0.5  # Of the median distance between neighbours.
_MOST_TO_SHORTEN = 128


def order_of(layer: LayerProfile) -> np.ndarray:
    """All of its groups' numbers."""
    return _order([layer]) if layer.table.order is None else layer.table.order


def with_order(profiles: Profiles, earlier: Profiles | None = None, renews: bool = True) -> Profiles:
    """With an order for each grouping that has none. That of an `earlier` snapshot stays for as long as it suits.

    Args:
        renews: If not, it stays in any case.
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
    table = layers[-1].table
    if table.has_own_order or table.filled.sum() < 3:
        return np.arange(len(table.counts))
    tree = Dendrogram.over(layers[-1].values, table.filled)
    squares = (distances_between(layer.values[tree.groups]) ** 2 for layer in layers)
    tree = replace(tree, distances=np.sqrt(sum(one / (one.mean() or 1) for one in squares)))
    best = tree.groups[_shortened(tree.leaves, tree.distances)]
    if earlier is not None and _still_suits(
        tree.steps_along(earlier[np.isin(earlier, tree.groups)]), tree.steps_along(best)
    ):
        return earlier
    order = tree.with_followers(best)
    # Either end could come first. The one nearer to the groups' own order is the same from run to run.
    order = order if np.arange(len(order)) @ (order - order.mean()) >= 0 else order[::-1]
    return np.r_[order, np.flatnonzero(~table.filled)]


def _shortened(path: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """By 2-opt. A dendrogram's order hangs on near ties, and the shortest path is much the same in every run."""
    count = len(path)
    path, distances = np.r_[count, path, count], np.pad(distances, (0, 1))  # Its ends are free.
    for _ in range(count * (count <= _MOST_TO_SHORTEN)):
        starts, ends = path[:-1], path[1:]
        steps = distances[starts, ends]
        gains = np.triu(steps[:, None] + steps - distances[np.ix_(starts, starts)] - distances[np.ix_(ends, ends)], 1)
        first, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, last] < 1e-9:
            break
        path[first + 1 : last + 1] = path[last:first:-1].copy()
    return path[1:-1]


def _still_suits(steps: np.ndarray, best: np.ndarray) -> bool:
    parts_a_pair = best.min() < min(_NEARLY_THE_SAME * np.median(best), steps.min())
    return bool(steps.sum() <= _TOLERATED_DETOUR * best.sum() and not parts_a_pair)
