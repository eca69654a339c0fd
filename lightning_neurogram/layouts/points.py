"""What is done to a layout's points, whichever method placed them."""

import numpy as np

from lightning_neurogram.errors import NeurogramError


def to_unit_square(points: np.ndarray) -> np.ndarray:
    span = np.ptp(points, axis=0)
    return np.where(span > 0, (points - points.min(0)) / np.where(span > 0, span, 1), 0.5)


def checked_points(what: str, points: np.ndarray, units: int) -> np.ndarray:
    points = np.asarray(points, dtype=float)
    if points.shape != (units, 2) or not np.isfinite(points).all():
        raise NeurogramError(f"{what} must be {units} finite points, [{units}, 2]; its shape is {list(points.shape)}.")
    return points


def turned_towards(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Rotated or mirrored, so that each point is near its place in `target`."""
    centred = points - points.mean(0)
    left, _, right = np.linalg.svd(centred.T @ (target - target.mean(0)))
    return to_unit_square(centred @ left @ right)
