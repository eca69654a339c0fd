"""How similar the groups are in each layer: cluster maps, heat maps and silhouette scores."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.analysis.similarity import PERCENTILES, Dendrogram, silhouettes, unit_order
from lightning_neurogram.drawing.charts import line_chart
from lightning_neurogram.drawing.heat_maps import cluster_map, sorted_heat_map
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.profiles import LayerProfile, Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.arrangement import Slot
from lightning_neurogram.views.labels import at_step
from lightning_neurogram.views.maps import limit_of
from lightning_neurogram.views.records import Record

_MOST_LABELS = 64


def silhouette_scalars(snapshot: Snapshot) -> Iterator[Record]:
    for name, layer in snapshot.profiles.items():
        if scores := [score for score in silhouettes(layer).values() if not np.isnan(score)]:
            yield Record(("similarity", "silhouette", name), snapshot.logged_step, float(np.mean(scores)))


def similarity_views(snapshot: Snapshot) -> Iterator[Record]:
    profiles, step = snapshot.profiles, snapshot.logged_step
    if profiles.table.filled.sum() < 3:
        return
    for name, layer in profiles.items():
        yield Record(("similarity", "clusters", name), step, clusters(layer, step))
        yield Record(("similarity", "heat_map", name), step, heat_map(layer, step))
    if len(profiles) > 1:
        yield Record(("similarity", "silhouette_by_layer"), step, silhouette_by_layer(profiles, step))


def clusters(layer: LayerProfile, step: int | None = None) -> Sheet:
    tree = _tree(layer)
    distances = tree.distances[np.ix_(tree.leaves, tree.leaves)]
    return cluster_map(layer.name, at_step(step), distances, tree.linkage, _labels(tree, layer))


def heat_map(layer: LayerProfile, step: int | None = None) -> Sheet:
    tree = _tree(layer)
    values, limit = (layer.values * layer.strength[:, None])[tree.order], limit_of(layer)
    return sorted_heat_map(
        layer.name, at_step(step), values[:, unit_order(values)], limit, tree.linkage, _labels(tree, layer)
    )


def silhouette_by_layer(profiles: Profiles, step: int | None = None) -> Sheet:
    scores, depths = [silhouettes(layer) for layer in profiles.values()], np.arange(len(profiles))
    lines = {f"cut at percentile {cut}": (depths, np.array([layer[cut] for layer in scores])) for cut in PERCENTILES}
    return line_chart(
        f"Clusters by {profiles.grouping}", at_step(step), lines, ("", "silhouette"), x_names=list(profiles)
    )


def _tree(layer: LayerProfile) -> Dendrogram:
    if layer.table.filled.sum() < 2:
        raise NeurogramError("Comparing groups takes at least two that are not empty.")
    return Dendrogram.of(layer)


def _labels(tree: Dendrogram, layer: LayerProfile) -> list[tuple[float, str]]:
    """A label for each row. With very many rows, equal runs of them share the name of their most central group."""
    stretches = np.array_split(np.arange(len(tree.groups)), min(len(tree.groups), _MOST_LABELS))
    return [
        (float(rows.mean()), Slot.merging(layer, tree.with_followers(tree.order[rows])).label) for rows in stretches
    ]
