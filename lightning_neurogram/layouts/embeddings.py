"""Layouts that come from a library's embedding.

Each function takes the units' vectors, [units, features], a seed, and an earlier layout to start from or None. It
returns [units, 2] at any scale.
"""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from lightning_neurogram.errors import require
from lightning_neurogram.layouts.features import cosine_distances


def pca(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(2, random_state=seed).fit_transform(vectors)


def tsne(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    from sklearn.manifold import TSNE

    init = "pca" if start is None else (start - 0.5) * 1e-3  # t-SNE expects initial points at this scale.
    return TSNE(init=init, perplexity=min(30, (len(vectors) - 1) / 3), random_state=seed).fit_transform(vectors)


def umap(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    settings = {"n_neighbors": min(15, len(vectors) - 1), "init": "spectral" if start is None else start}
    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # About defaults that Krug's thesis used too.
        threadpool_limits(),  # Restores them: numba would leave torch on all cores, which changes training.
    ):
        return require("umap", "layouts").UMAP(**settings, random_state=seed, n_jobs=1).fit_transform(vectors)


def som(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """A self-organising map. Units that fall into one cell of its grid are spread on a small circle."""
    side = int(np.sqrt(len(vectors)) + 1)
    grid = require("minisom", "layouts").MiniSom(side, side, vectors.shape[1], random_seed=seed)
    grid.train(vectors, 10, use_epochs=True)
    points = np.array([grid.winner(vector) for vector in vectors], dtype=float)
    cells = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    for cell in np.flatnonzero(np.bincount(cells) > 1):
        angles = np.linspace(0, 2 * np.pi, (cells == cell).sum(), endpoint=False)
        points[cells == cell] += 0.2 * np.c_[np.cos(angles), np.sin(angles)]
    return points


def graph(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """A force-directed drawing of the graph that links the closest 7.5% of the pairs of units by cosine distance.

    Each smaller component is first joined to the largest one by their closest pair.
    """
    networkx = require("networkx", "layouts")
    distances = cosine_distances(vectors)
    close = distances < np.percentile(distances[np.triu_indices(len(vectors), 1)], 7.5)
    units = networkx.empty_graph(len(vectors))
    units.add_edges_from(np.argwhere(np.triu(close, 1)).tolist())
    main, *others = sorted(map(sorted, networkx.connected_components(units)), key=len, reverse=True)
    for component in others:
        row, column = divmod(distances[np.ix_(component, main)].argmin(), len(main))
        units.add_edge(component[row], main[column])
    positions = None if start is None else dict(enumerate(start))
    points = networkx.spring_layout(units, pos=positions, seed=seed, method="force")
    return np.array([points[unit] for unit in range(len(vectors))])


def random(vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    return np.random.default_rng(seed).random((len(vectors), 2)) if start is None else start
