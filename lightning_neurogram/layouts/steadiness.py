"""Keeps a layout from one snapshot to the next, for as long as its maps are nearly as smooth as a new layout's."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.spatial import KDTree


def steadiest(
    candidates: Iterable[np.ndarray], fresh: np.ndarray, measure: Callable[[np.ndarray], float], tolerance: float
) -> np.ndarray:
    """The first candidate that is at most `tolerance` times as rough as `fresh`, or else the last candidate.

    The candidates come in the order of how far they move the units. `measure` gives a layout's roughness.
    """
    limit = tolerance * measure(fresh)
    for candidate in candidates:
        if measure(candidate) <= limit:
            break
    return candidate


def roughness(vectors: np.ndarray, layout: np.ndarray) -> float:
    """How much a unit's profile differs from those of its 6 nearest units on the map: about 1 for a random layout.

    It is the mean squared distance between such neighbours, over that between all pairs of units.
    """
    count = len(vectors)
    if count < 2:
        return 0.0
    nearest = KDTree(layout).query(layout, min(7, count))[1]
    is_itself = nearest == np.arange(count)[:, None]
    is_itself[~is_itself.any(1), -1] = True  # More than six units share the point.
    others = nearest[~is_itself].reshape(count, -1)
    near = np.mean([((vectors - vectors[column]) ** 2).sum(1).mean() for column in others.T])
    overall = 2 * vectors.var(0, ddof=1).sum()
    return float(near / overall) if overall else 0.0
