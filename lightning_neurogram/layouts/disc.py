"""The default layout: fixed, evenly spread sites in a disc, and a choice of which unit sits where.

The profiles are smoothed over the sites with a shrinking Gaussian, and the units are reassigned to the sites where
the smoothed field is most like them. Assignment is exact within small blocks, so a round is linear in the units.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lightning_neurogram.layouts.features import filled_groups, principal_components, unit_vectors
from lightning_neurogram.layouts.steadiness import steadiest, turned_towards

_DIMENSIONS = 32
_BLOCK = 64
_WIDEST, _SHRINK = 0.6, 0.8
_POLISHING_ROUNDS = 12
_NEIGHBOURS = 6
_VISIBLE = 0.1  # Of the colour limit.
_SIDE_WEIGHT = 0.5
_TOLERATED_ROUGHNESS = 1.1


class _Sites:
    """A ring on the rim, so that the map is round, around a sunflower spiral."""

    def __init__(self, count: int) -> None:
        self.spacing = 1.9 / max(np.sqrt(count) - 0.8, 1)
        rim = count if count < 6 else min(round(2 * np.pi / self.spacing), count - 1)
        inner = np.arange(count - rim)
        radii = np.r_[
            np.sqrt((inner + 0.5 * (len(inner) > 1)) / max(len(inner), 1)) * (1 - self.spacing / 2), np.ones(rim)
        ]
        angles = np.r_[inner * np.pi * (3 - np.sqrt(5)), np.arange(rim) * 2 * np.pi / rim]
        self.points = (count > 1) * radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        self.tree = KDTree(self.points)
        nearest = self.tree.query(self.points, list(range(2, min(_NEIGHBOURS + 1, max(count, 2)) + 1)))[1]
        rows = np.arange(count).repeat(nearest.shape[1])
        edges = sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows, nearest.clip(max=count - 1).ravel())), (count, count)
        )
        self.edges = edges + edges.T
        self.grid = np.linspace(-1, 1, int(2.5 / self.spacing) + 2, dtype=np.float32)
        self.splat = self._bilinear()
        self.sample = self.splat.T.tocsr()

    def _bilinear(self) -> sparse.csr_array:
        side = len(self.grid)
        place = (self.points + 1) / 2 * (side - 1)
        corner = place.astype(int).clip(0, side - 2)
        offsets = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        cells = corner[:, None] + offsets
        weights = (1 - abs(place[:, None] - cells)).prod(2).astype(np.float32)
        rows, columns = (cells @ [side, 1]).ravel(), np.arange(len(place)).repeat(4)
        return sparse.csr_array((weights.ravel(), (rows, columns)), (side * side, len(place)))

    def smooth(self, seated: np.ndarray, width: float) -> np.ndarray:
        """The Gaussian average around each site, by way of a grid, on which it is separable."""
        side = len(self.grid)
        kernel = np.exp(np.maximum(-0.5 * ((self.grid[:, None] - self.grid) / np.float32(width)) ** 2, -20))
        field = self.splat @ np.c_[seated, np.ones(len(seated), np.float32)]
        field = kernel @ (kernel @ field.reshape(side, -1)).reshape(side, side, -1)
        field = self.sample @ field.reshape(side * side, -1)
        return field[:, :-1] / field[:, -1:]

    def blocks(self, among: np.ndarray, reach: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Random sets of sites, each from a patch about `reach` across."""
        if len(among) <= 2 * _BLOCK:
            yield among
            return
        angle = rng.uniform(0, np.pi)
        along, across = (self.points[among] @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
        reach = max(reach, np.sqrt(_BLOCK * np.pi / len(among)))
        strips = np.floor(along / reach + rng.random())
        winding = np.where(strips % 2, across, -across) + rng.random(len(among)) * reach
        order = among[np.lexsort((winding, strips))]
        yield from np.array_split(order, round(len(order) / _BLOCK))


@lru_cache(maxsize=16)
def _sites(count: int) -> _Sites:
    return _Sites(count)


def disc(nap: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    features = _features(nap)
    sites, rng = _sites(len(features)), np.random.default_rng(seed)

    def annealed(guide: np.ndarray, width: float) -> np.ndarray:
        return (sites.points[np.argsort(_anneal(features, _seat_like(guide, sites), sites, rng, width))] + 1) / 2

    fresh = annealed(features[:, :2], _WIDEST)
    if start is None:
        return fresh

    def ever_bolder() -> Iterator[np.ndarray]:
        yield (sites.points[np.argsort(_seat_like(2 * start - 1, sites))] + 1) / 2
        for width in (0, 1.5 * sites.spacing, _WIDEST):
            yield annealed(2 * start - 1, width)
        yield annealed(turned_towards(fresh, start), sites.spacing)

    return steadiest(ever_bolder(), fresh, features, _TOLERATED_ROUGHNESS)


def _features(nap: np.ndarray) -> np.ndarray:
    """The profile, and for each group whether the unit is visibly red or blue, which keeps regions in one piece."""
    nap = filled_groups(nap)
    nap = nap / max(abs(nap).max(), np.finfo(np.float32).tiny)
    values = nap.mean(2).T
    sides = np.sign(values) * (abs(values) > _VISIBLE * abs(values).max())
    parts = [principal_components(vectors, _DIMENSIONS) for vectors in (unit_vectors(nap), sides)]
    profile, side = (part / max(np.sqrt((part**2).sum(1).mean()), 1e-12) for part in parts)
    return np.c_[profile, _SIDE_WEIGHT * side].astype(np.float32)


def _seat_like(guide: np.ndarray, sites: _Sites) -> np.ndarray:
    """The unit at each site, such that units lie as `guide` has them: exactly so, if it is a disc layout."""
    distances, nearest = sites.tree.query(guide)
    if distances.max() < 1e-4 and len(set(nearest)) == len(guide):
        return np.argsort(nearest)
    seats = np.empty(len(guide), int)
    strips = int(np.sqrt(len(guide)))
    columns = (np.array_split(np.argsort(points[:, 0], kind="stable"), strips) for points in (guide, sites.points))
    for units, places in zip(*columns, strict=True):
        seats[places[np.argsort(sites.points[places, 1])]] = units[np.argsort(guide[units, 1], kind="stable")]
    return seats


def _anneal(
    features: np.ndarray, seats: np.ndarray, sites: _Sites, rng: np.random.Generator, width: float
) -> np.ndarray:
    everywhere = np.arange(len(seats))
    while width > sites.spacing * 0.7:
        _reassign(features, seats, sites.smooth(features[seats], width), sites.blocks(everywhere, 5 * width, rng))
        width *= _SHRINK
    for _ in range(_POLISHING_ROUNDS):  # Half stay seated, or neighbours would chase each other round.
        movers = np.flatnonzero(rng.random(len(seats)) < 0.5)
        degrees = sites.edges.sum(1)[:, None]
        field = (sites.edges @ features[seats] + features[seats]) / (degrees + 1)
        _reassign(features, seats, field, sites.blocks(movers, 0, rng))
    return seats


def _reassign(features: np.ndarray, seats: np.ndarray, field: np.ndarray, blocks: Iterator[np.ndarray]) -> None:
    for block in blocks:
        units = seats[block]
        seats[block] = units[linear_sum_assignment(cdist(field[block], features[units], "sqeuclidean"))[1]]
