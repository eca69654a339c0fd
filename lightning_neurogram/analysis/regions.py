"""Finds the units that make up a connected red or blue region of a map."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.interpolation import triangles
from lightning_neurogram.layouts.points import checked_points

REGION_THRESHOLD = 0.1


def largest_region(values: np.ndarray, layout: np.ndarray, threshold: float = REGION_THRESHOLD) -> np.ndarray:
    """Finds the units of the largest connected red region of one map.

    A unit is red if its value exceeds `threshold` times the map's largest absolute value. Two red units are connected
    if they are neighbours in the layout's Delaunay triangulation. In a layout that cannot be triangulated (fewer than
    six units, or all on one line), all red units count as one region.

    Args:
        values: [units]: one group's row of `profiles[layer].values`. Negate it to get the largest blue region.
        layout: [units, 2], from `compute_layout` or `run.layout(layer)`.
        threshold: The share of the largest absolute value above which a unit is red.

    Returns:
        The indices of the region's units in ascending order, as `explain` takes them. Empty if no unit is red.

    Raises:
        NeurogramError: If `values` is not one row of finite numbers, or `layout` is not one point for each unit.

    Example:
        >>> from lightning_neurogram import demo, largest_region
        >>> run = demo.stored_run()
        >>> threes = run[run.steps[-1]]["dense.relu"].values[3]
        >>> units = largest_region(threes, run.layout("dense.relu"))
        >>> bool((threes[units] > 0).all())  # All are more active for a 3 than for the average digit.
        True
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
    components = connected_components(
        sparse.coo_array((np.ones(len(edges)), edges.T), (len(values),) * 2), directed=False
    )[1]
    return np.flatnonzero(active & (components == np.bincount(components, active).argmax()))
