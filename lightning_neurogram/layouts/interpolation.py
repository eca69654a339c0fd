"""Turns a value per unit into a value per pixel. A layout's interpolation is one sparse matrix, which is cached."""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull, Delaunay, KDTree

_FEWEST_TO_TRIANGULATE = 6
# 90 points on the circle that is inscribed in the unit square.
_CIRCLE = (np.exp(2j * np.pi * (np.arange(90) + 0.3) / 90)[:, None].view(float) + 1) / 2


@dataclass(frozen=True)
class _Raster:
    weights: sparse.csr_array
    beyond_edge: np.ndarray
    outline: np.ndarray


class Interpolator:
    """Interpolates linearly between the units of a layout, onto a square picture.

    Args:
        layout: [units, 2] in the unit square.
        size: The side of the picture, in pixels.
        margin: How many pixels on each side lie outside the unit square.
        dots: Draw a dot for each unit instead of interpolating.
        is_round: If the units fill a disc, extend the map to its circle. Otherwise it ends at their convex hull.

    Attributes:
        beyond_edge: [size, size]: each pixel's distance from the map's edge, in pixels; negative inside the map.
        outline: [corners, 2]: the map's edge, in layout coordinates.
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
    """[triangles, 3]: the units of each Delaunay triangle. Empty for under six units, or if all lie on a line."""
    return Delaunay(layout).simplices if _spans_an_area(layout) else np.zeros((0, 3), int)


def round_mesh(layout: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangle mesh of a round map.

    Returns:
        The corners, [corners, 2]; the unit whose value each corner takes; and the corners of each triangle,
        [triangles, 3].
    """
    order = np.lexsort(layout.T)
    corners, owners, simplices = _round_mesh(layout[order].astype(np.float32).tobytes())
    return corners, order[owners], simplices


@lru_cache(maxsize=16)
def _round_mesh(packed: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    corners, owners = _with_rim(np.frombuffer(packed, np.float32).reshape(-1, 2).astype(float))
    return corners, owners, triangles(corners)


def _with_rim(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds corners on the circle around a small disc layout, whose hull would be a visible polygon.

    Returns:
        All corners, and the unit whose value each takes: for an added corner, the nearest on the rim.
    """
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
    """`packed` is the layout as float32 bytes, since the cache needs hashable arguments."""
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
    else:  # Each pixel takes the value of the nearest unit.
        distances, units = KDTree(points).query(pixels[inside], [1])
        shares = distances <= (max(0.42 / np.sqrt(len(points)), 0.8 / scale) if dots else np.inf)
    entries = (shares.ravel().astype(np.float32), (inside.repeat(units.shape[1]), units.ravel()))
    weights = sparse.csr_array(entries, (len(pixels), len(points)))
    return _Raster(weights, (beyond * scale).reshape(size, size).astype(np.float32), outline)
