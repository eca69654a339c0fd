"""The particle swarm of Krug's thesis, which evens out a layout or makes one from random points.

The local force depends on the distance between two points, and spreads them evenly. The global force depends on the
distance between their profiles, and draws similar units together. The steps shift from the global to the local force.
"""

import math

import numpy as np

from lightning_neurogram.layouts.features import cosine_distances
from lightning_neurogram.layouts.points import to_unit_square

STEPS = 1000
_NEAREST = 0.01  # Smaller distances count as this.
_TILE = 128  # Forces are computed for this many rows at a time, to stay in the CPU cache, and once for each pair.


def swarm(points: np.ndarray, vectors: np.ndarray | None = None, steps: int = STEPS) -> np.ndarray:
    """Move points under the local force and, if there are profile `vectors`, under the global one too."""
    count = len(points)
    # The global force shrinks the swarm by dozens of orders of magnitude before it spreads again. Only float64,
    # centred on zero, keeps its shape through that.
    dtype = np.float32 if vectors is None else np.float64
    state = np.ones((count, 3), dtype)  # With a column of ones, `force @ state` also gives each row's sum of forces.
    state[:, :2] = points - points.mean(0)
    pull = None if vectors is None else _global_force(vectors)
    tiles = [slice(start, start + _TILE) for start in range(0, count, _TILE)]
    for step in range(steps):
        local_share = (math.tanh(9 * step / STEPS - 3) + 1) / 2
        x, y = np.ascontiguousarray(state[:, :2].T)
        total = np.zeros_like(state)
        for number, rows in enumerate(tiles):
            later = slice(rows.start, None)
            force = _local_force(x[rows, None] - x[later], y[rows, None] - y[later], local_share)
            if pull is not None:
                force += (1 - local_share) * pull[rows, later]
            total[rows] += force @ state[later]
            if number + 1 < len(tiles):
                total[rows.stop :] += force[:, _TILE:].T @ state[rows]
        state[:, :2] += (total[:, :2] - total[:, 2:] * state[:, :2]) / (2 * max(count - 1, 1))
        state[:, :2] -= state[:, :2].mean(0)
    return state[:, :2] + points.mean(0)


def evened_out(points: np.ndarray, seed: int) -> np.ndarray:
    """Spreads points evenly by the local force. Points that coincide would never part, so they first get a nudge."""
    points = to_unit_square(points)
    _, first = np.unique(points.astype(np.float32), axis=0, return_index=True)
    nudge = np.random.default_rng(seed).normal(0, 1e-3, points.shape)
    nudge[first] = 0
    return swarm(points + nudge)


def _global_force(vectors: np.ndarray) -> np.ndarray:
    distances = cosine_distances(vectors)
    return 1.5 * (1 - (distances / (distances.max() or 1)) ** 3) - 0.5 * np.exp(-distances / 2)


def _local_force(dx: np.ndarray, dy: np.ndarray, share: float) -> np.ndarray:
    """Computes share * (1.5 / (d + 1)^3 - 15 exp(-d / 2)) at distance d. It overwrites `dx` and `dy`, for speed."""
    dx *= dx
    dy *= dy
    dx += dy
    distance = np.maximum(np.sqrt(dx, out=dx), _NEAREST, out=dx)
    repulsion = np.exp(np.multiply(distance, -0.5, out=dy), out=dy)
    repulsion *= 15 * share
    distance += 1
    cube = distance * distance
    cube *= distance
    return np.subtract(np.divide(1.5 * share, cube, out=cube), repulsion, out=cube)
