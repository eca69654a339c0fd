"""`compute_layout`, and the names of the layout methods."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import numpy as np
from threadpoolctl import threadpool_limits

from lightning_neurogram.errors import NeurogramError, check_choice, check_count, require
from lightning_neurogram.layouts import embeddings
from lightning_neurogram.layouts.disc import disc
from lightning_neurogram.layouts.features import filled_groups, map_values, unit_vectors
from lightning_neurogram.layouts.points import checked_points, to_unit_square, turned_towards
from lightning_neurogram.layouts.steadiness import roughness, steadiest
from lightning_neurogram.layouts.swarm import evened_out, swarm

LayoutName = Literal[
    "disc", "pca", "tsne", "umap", "som", "graph", "pso",
    "pca_pso", "tsne_pso", "umap_pso", "som_pso", "graph_pso", "random_pso",
]  # fmt: skip
LayoutMethod = LayoutName | str | Callable[[np.ndarray], np.ndarray]  # `check_layout` refuses any other string.
METHODS: list[LayoutName] = list(get_args(LayoutName))

_EMBEDDINGS = {name: getattr(embeddings, name) for name in ("pca", "tsne", "umap", "som", "graph", "random")}
_LIBRARIES = {"umap": "umap", "som": "minisom", "graph": "networkx"}
# An earlier layout is kept while it is at most this many times as rough as a new one. Two seeds differ by as much.
_TOLERATED_ROUGHNESS = 1.35
_FEWEST_TO_EMBED = 5
_MOST_FOR_ALL_PAIRS = 8192


def check_layout(method: LayoutMethod, units: int = 0) -> None:
    """Raise if the method is unknown, lacks its library, or cannot place this many units."""
    if callable(method):
        return
    check_choice("layout", method, METHODS)
    if library := _LIBRARIES.get(method.removesuffix("_pso")):
        with threadpool_limits():  # Restores them: importing umap starts numba, which puts torch on all cores.
            require(library, "layouts")
    if units > _MOST_FOR_ALL_PAIRS and (method.endswith("pso") or method in ("graph", "som")):
        raise NeurogramError(
            f"The {method} layout compares all pairs of units and takes at most {_MOST_FOR_ALL_PAIRS}, not {units}. "
            'Use "disc".'
        )


def compute_layout(
    nap: np.ndarray,
    method: LayoutMethod = "disc",
    seed: int = 0,
    start: np.ndarray | None = None,
    values: np.ndarray | None = None,
) -> np.ndarray:
    """Gives each unit of a layer a position on the map, near the units that have similar profiles.

    Args:
        nap: [groups, units, *positions]: a layer's activation profile, such as `profiles[layer].nap`. Groups that are
            all NaN are left out.
        method: How the units are placed. A layer of under five units, or of identical ones, gets "disc" for any name.

            - "disc" spreads them evenly over a disc. Its time is linear in the number of units.
            - "pca", "tsne" and "umap" are those embeddings, "som" is a self-organising map, "graph" is a
              force-directed drawing, and "pso" is the particle swarm of Krug's thesis.
            - "pca_pso", "tsne_pso", "umap_pso", "som_pso", "graph_pso" and "random_pso" even out that layout with the
              swarm.
            - A function of your own takes [units, features] and returns [units, 2], at any scale.
        seed: The same seed gives the same layout.
        start: [units, 2]: an earlier layout of the same units. The result stays as close to it as smooth maps allow.
        values: [groups, units]: the numbers that the maps will show, such as `profiles[layer].values`. "disc" keeps
            their red and blue regions connected. By default, the mean of `nap` over its positions.

    Returns:
        [units, 2] in float32, in [0, 1].

    Raises:
        NeurogramError: If a shape is wrong, a non-empty group has NaN or infinite values, or `method` is unknown. If
            "umap", "som" or "graph" lacks its library, which the `layouts` extra installs. If "som", "graph" or a
            swarm is given more than 8,192 units.

    Example:
        >>> import numpy as np
        >>> from lightning_neurogram import compute_layout, compute_profiles, demo
        >>> layer = compute_profiles(*demo.trained())["dense.relu"]
        >>> layout = compute_layout(layer.nap, values=layer.values)
        >>> layout.shape
        (128, 2)
        >>> again = compute_layout(layer.nap, start=layout, values=layer.values)
        >>> np.allclose(again, layout)  # A layout that still suits the profile is kept.
        True
    """
    nap = filled_groups(nap)
    vectors = unit_vectors(nap)
    check_layout(method, len(vectors))
    check_count("seed", seed, least=0)
    if start is not None:
        start = checked_points("start", start, len(vectors)).clip(0, 1)
    if callable(method):
        points = to_unit_square(checked_points("The layout function's result", method(vectors), len(vectors)))
    elif method == "disc" or len(vectors) < _FEWEST_TO_EMBED or not np.ptp(vectors, axis=0).any():
        return disc(vectors, map_values(nap, values), seed, start).clip(0, 1).astype(np.float32)
    else:
        points = to_unit_square(_by_published_method(method, vectors, seed, start))
    if start is not None:
        candidates = [start, turned_towards(points, start)]
        points = steadiest(candidates, points, partial(roughness, vectors), _TOLERATED_ROUGHNESS)
    return points.astype(np.float32)


def _by_published_method(method: str, vectors: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """[units, 2] at any scale, by one of the methods of Krug's thesis."""
    if method == "pso":
        points = to_unit_square(swarm(embeddings.random(vectors, seed, start), vectors))
        has_collapsed = len(np.unique(points.astype(np.float32), axis=0)) < len(points)  # Duplicate units do that.
        return evened_out(points, seed) if has_collapsed else points
    vectors = np.pad(vectors, ((0, 0), (0, max(2 - vectors.shape[1], 0))))
    points = _EMBEDDINGS[method.removesuffix("_pso")](vectors, seed, start)
    return evened_out(points, seed) if method.endswith("_pso") else points
