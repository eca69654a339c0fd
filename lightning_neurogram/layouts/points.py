"""Checks, scales and rotates the points of a layout, whichever method placed them."""

import numpy as np

from lightning_neurogram.errors import NeurogramError


def to_unit_square(points: np.ndarray) -> np.ndarray:
    """Scales each axis to [0, 1]. An axis along which all points are equal becomes 0.5."""
    span = np.ptp(points, axis=0)
    return np.where(span > 0, (points - points.min(0)) / np.where(span > 0, span, 1), 0.5)


def checked_points(what: str, points: np.ndarray, units: int) -> np.ndarray:
    """Returns the points as floats, or raises unless they are [units, 2] and finite. `what` names them in the error."""
    points = np.asarray(points, dtype=float)
    if points.shape != (units, 2) or not np.isfinite(points).all():
        raise NeurogramError(f"{what} must be {units} finite points, [{units}, 2]; its shape is {list(points.shape)}.")
    return points


def turned_towards(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Rotates or mirrors the points to lie closest to `target` (orthogonal Procrustes), in the unit square."""
    centred = points - points.mean(0)
    left, _, right = np.linalg.svd(centred.T @ (target - target.mean(0)))
    return to_unit_square(centred @ left @ right)
