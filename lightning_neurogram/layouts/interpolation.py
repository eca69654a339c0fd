"""From a value per unit to a value per pixel. A layout's interpolation is one sparse matrix, built once."""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull, Delaunay, KDTree

_FEWEST_TO_TRIANGULATE = 6
_CIRCLE = (np.exp(2j * np.pi * (np.arange(90) + 0.3) / 90)[:, None].view(float) + 1) / 2


@dataclass(frozen=True)
class _Raster:
    weights: sparse.csr_array
    beyond_edge: np.ndarray
    outline: np.ndarray


class Interpolator:
    """Linear between the units, on a square of `size` pixels whose `margin` lies outside the unit square.

    The map ends at the units' hull or, if it `is_round` and they fill a disc, at that disc's edge.

    Attributes:
        beyond_edge: [size, size]: how many pixels each lies outside the map; negative inside it.
        outline: [corners, 2]: the edge of the map, in layout coordinates.
    """

    def __init__(
        self, layout: np.ndarray, size: int, margin: int = 0, dots: bool = False, is_round: bool = False
    ) -> None:
        # Every disc layout of a layer has the same points in another order, so they share one raster.
        self._order = np.lexsort(layout.T)
        raster = _raster(layout[self._order].astype(np.float32).tobytes(), size, margin, dots, is_round)
        self._weights, self.beyond_edge, self.outline = raster.weights, raster.beyond_edge, raster.outline

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """[units] to [size, size], top row first; zero outside the map."""
        return (self._weights @ values[self._order].astype(np.float32)).reshape(self.beyond_edge.shape)


def triangles(layout: np.ndarray) -> np.ndarray:
    """[triangles, 3] of unit numbers; none for a layout that is too small or too flat to interpolate over."""
    return Delaunay(layout).simplices if _spans_an_area(layout) else np.zeros((0, 3), int)


def round_mesh(layout: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners that a round map is drawn between, the unit whose value each has, and [triangles, 3] of corners."""
    order = np.lexsort(layout.T)
    corners, owners, simplices = _round_mesh(layout[order].astype(np.float32).tobytes())
    return corners, order[owners], simplices


@lru_cache(maxsize=16)
def _round_mesh(packed: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    corners, owners = _with_rim(np.frombuffer(packed, np.float32).reshape(-1, 2).astype(float))
    return corners, owners, triangles(corners)


def _with_rim(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A small disc's hull is a polygon. More corners on its circle, each owned by the nearest unit, round it off."""
    units = np.arange(len(points))
    rim = ConvexHull(points).vertices if _spans_an_area(points) else units[:0]
    if not 0 < len(rim) < len(_CIRCLE) / 2 or not np.allclose(np.hypot(*(points[rim] - 0.5).T), 0.5, atol=1e-3):
        return points, units
    distances, nearest = KDTree(points[rim]).query(_CIRCLE)
    is_apart = distances > 0.005
    return np.r_[points, _CIRCLE[is_apart]], np.r_[units, rim[nearest[is_apart]]]


def _spans_an_area(points: np.ndarray) -> bool:
    return len(points) >= _FEWEST_TO_TRIANGULATE and bool(np.linalg.matrix_rank(points - points.mean(0), 1e-4) == 2)


@lru_cache(maxsize=64)
def _raster(packed: bytes, size: int, margin: int, dots: bool, is_round: bool) -> _Raster:
    points = np.frombuffer(packed, np.float32).reshape(-1, 2).astype(float)
    corners, owners = _with_rim(points) if is_round else (points, np.arange(len(points)))
    scale = size - 1 - 2 * margin
    ticks = (np.arange(size, dtype=np.float32) - margin) / scale
    pixels = np.stack(np.meshgrid(ticks, ticks[::-1]), -1).reshape(-1, 2)
    spans_an_area = _spans_an_area(points)
    if spans_an_area:
        hull = ConvexHull(corners)
        outline = corners[hull.vertices]
        rows, columns = ticks[::-1, None], ticks
        sides = ((up * rows + offset) + across * columns for across, up, offset in hull.equations.astype(np.float32))
        beyond = reduce(np.maximum, sides).ravel()
    else:
        outline, beyond = _CIRCLE, np.hypot(*(pixels - 0.5).T) - 0.5
    inside = np.flatnonzero(beyond < -1e-6)
    if spans_an_area and not dots:
        mesh = Delaunay(corners)
        triangles = mesh.find_simplex(pixels[inside])
        transforms = mesh.transform[triangles]
        shares = np.einsum("pij,pj->pi", transforms[:, :2], pixels[inside] - transforms[:, 2])
        units, shares = owners[mesh.simplices[triangles]], np.nan_to_num(np.c_[shares, 1 - shares.sum(1)]).clip(0, 1)
    else:
        distances, units = KDTree(points).query(pixels[inside], [1])
        shares = distances <= (max(0.42 / np.sqrt(len(points)), 0.8 / scale) if dots else np.inf)
    entries = (shares.ravel().astype(np.float32), (inside.repeat(units.shape[1]), units.ravel()))
    weights = sparse.csr_array(entries, (len(pixels), len(points)))
    return _Raster(weights, (beyond * scale).reshape(size, size).astype(np.float32), outline)
