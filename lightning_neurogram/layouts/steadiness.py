"""Keeps a layout where it was, for as long as that costs little smoothness."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.spatial import KDTree


def steadiest(
    candidates: Iterable[np.ndarray], fresh: np.ndarray, measure: Callable[[np.ndarray], float], tolerance: float
) -> np.ndarray:
    """The first candidate that is at most `tolerance` times as rough as a `fresh` one, or else the last."""
    bar = tolerance * measure(fresh)
    for candidate in candidates:
        if measure(candidate) <= bar:
            break
    return candidate


def roughness(vectors: np.ndarray, layout: np.ndarray) -> float:
    """The mean squared distance from a unit's profile to those of its 6 nearest on the map, over that of all pairs."""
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
