"""The published methods, written straight from the thesis's formulas: what our versions are compared with."""

import numpy as np
from scipy.spatial.distance import cdist

from lightning_neurogram.layouts.embeddings import umap


def plain_swarm(points: np.ndarray, vectors: np.ndarray | None = None, steps: int = 1000) -> np.ndarray:
    points, pull = points.astype(float), 0.0
    if vectors is not None:
        c = np.nan_to_num(cdist(vectors, vectors, "cosine"), nan=1)
        pull = 1.5 * (1 - (c / c.max()) ** 3) - 0.5 * np.exp(-c / 2)
    for step in range(steps):
        towards = points[None] - points[:, None]
        d = np.linalg.norm(towards, axis=2).clip(min=0.01)
        w = (np.tanh(9 * step / 1000 - 3) + 1) / 2
        force = ((1 - w) * pull + w * (1.5 * (d + 1) ** -3 - 15 * np.exp(-d / 2))) / 2
        points = points + (towards * force[..., None]).sum(1) / (len(points) - 1)
    return points


def plain_umap(vectors: np.ndarray, seed: int) -> np.ndarray:
    points = umap(vectors, seed, None)  # The library with its defaults.
    return (points - points.min(0)) / np.ptp(points, axis=0)
