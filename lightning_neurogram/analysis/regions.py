"""Regions of a map, as sets of units."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.interpolation import triangles
from lightning_neurogram.layouts.points import checked_points

REGION_THRESHOLD = 0.1


def largest_region(values: np.ndarray, layout: np.ndarray, threshold: float = REGION_THRESHOLD) -> np.ndarray:
    """The units of one map's largest red region: those joined on the map, above `threshold` times its largest size.

    `values` is one group's row of a layer's values; negate it for the largest blue region.
    """
    values = np.asarray(values)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise NeurogramError("values must be one non-empty group's row, such as profiles[layer].values[3].")
    active = values > threshold * abs(values).max()
    corners = triangles(checked_points("layout", layout, len(values)))
    edges = (
        np.c_[corners.ravel(), np.roll(corners, 1, 1).ravel()]
        if len(corners)
        else np.argwhere(np.outer(active, active))
    )
    edges = edges[active[edges].all(1)]
    numbers = connected_components(
        sparse.coo_array((np.ones(len(edges)), edges.T), (len(values),) * 2), directed=False
    )[1]
    return np.flatnonzero(active & (numbers == np.bincount(numbers, active).argmax()))
