"""Fixed, evenly spread places in a disc, and their neighbourhoods."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay, KDTree

_NEIGHBOURS = 6
_RIM_DENSITY = 0.75  # A site on the rim shows only half of its cell, so the rim gets fewer.
_BLOCK, _PARTITIONS = 64, 24
_MOST_VISIBLE = 16_384  # Beyond that, neighbours share a pixel, and their order is not worth finding.


@dataclass(frozen=True, eq=False)
class Patches:
    """The sites in compact `blocks`, [blocks, sites], and the pairs of linked sites that share a block.

    Attributes:
        neighbours: [2, pairs].
        weights: [pairs]: of their links.
        swaps: [2, pairs]: their two places in a flattened [blocks, sites, sites].
    """

    blocks: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    swaps: np.ndarray

    @classmethod
    def of(cls, blocks: np.ndarray, links: sparse.coo_array) -> "Patches":
        place, size = np.full(links.shape[0], -1), blocks.shape[1]
        place[blocks.ravel()] = np.arange(blocks.size)
        here, there = place[links.row], place[links.col]
        kept = (here // size == there // size) & (here < there)
        ends = np.array([here[kept], there[kept]])
        return cls(blocks, blocks.ravel()[ends], links.data[kept], ends * size + ends[::-1] % size)

    @property
    def entries(self) -> int:
        return self.blocks.size * self.blocks.shape[1]


class Sites:
    """A ring on the rim, so that the map is round, around a honeycomb. `points` lie in the unit circle."""

    def __init__(self, count: int) -> None:
        self.spacing = 1.9 / max(np.sqrt(count) - 0.8, 1)
        rim = count if count < 6 else min(round(_RIM_DENSITY * 2 * np.pi / self.spacing), count - 1)
        self.on_rim = np.arange(count) >= count - rim
        ring = (count > 1) * np.exp(2j * np.pi * np.arange(rim) / rim)
        self.points = _filled(ring, count - rim, 1 - 0.55 * self.spacing)
        self.tree = KDTree(self.points)
        self.links = self._links()
        self.degrees, self.are_visible = self.links.sum(1), count <= _MOST_VISIBLE
        self._grid = np.linspace(-1, 1, min(int(2.5 / self.spacing) + 2, 200), dtype=np.float32)
        self._splat = self._bilinear()
        self._sample = self._splat.T.tocsr()

    @cached_property
    def patches(self) -> list[Patches]:
        pairs, rng = self.links.tocoo(), np.random.default_rng(0)
        return [Patches.of(self.blocks(0, rng), pairs) for _ in range(_PARTITIONS)]

    def layout(self, seats: np.ndarray) -> np.ndarray:
        """[units, 2] in the unit square, from the unit at each site."""
        return (self.points[np.argsort(seats)] + 1) / 2

    def smooth(self, seated: np.ndarray, width: float) -> np.ndarray:
        """The Gaussian average around each site, by way of a grid, on which it is separable."""
        side = len(self._grid)
        kernel = np.exp(np.maximum(-0.5 * ((self._grid[:, None] - self._grid) / np.float32(width)) ** 2, -20))
        field = self._splat @ np.column_stack([seated, np.ones(len(seated), np.float32)])
        field = kernel @ (kernel @ field.reshape(side, -1)).reshape(side, side, -1)
        field = self._sample @ field.reshape(side * side, -1)
        return field[:, :-1] / field[:, -1:]

    def blocks(self, reach: float, rng: np.random.Generator) -> np.ndarray:
        """[blocks, sites]: random sets of equal size, each from a patch about `reach` across. A few are left over."""
        count = len(self.points)
        angle = rng.uniform(0, np.pi)
        along, across = (self.points @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
        reach = max(reach, np.sqrt(_BLOCK * np.pi / count))
        strips = np.floor(along / reach + rng.random())
        winding = np.where(strips % 2, across, -across) + rng.random(count) * reach
        blocks = max(round(count / _BLOCK), 1)
        return np.lexsort((winding, strips))[: count - count % blocks].reshape(blocks, -1)

    def seats_like(self, guide: np.ndarray) -> np.ndarray:
        """The unit at each site, such that units lie as `guide` has them: exactly so, if it is made of these sites."""
        distances, nearest = self.tree.query(guide, distance_upper_bound=1e-4)
        if np.isfinite(distances).all() and len(set(nearest)) == len(guide):
            return np.argsort(nearest)
        strip = np.arange(len(guide)) * int(np.sqrt(len(guide))) // len(guide)
        units, places = (
            np.lexsort((points[:, 1], strip[np.argsort(np.argsort(points[:, 0], kind="stable"))]))
            for points in (guide, self.points)
        )
        return units[np.argsort(places)]

    def _links(self) -> sparse.csr_array:
        """[sites, sites], symmetric: between each site and its nearest. A row adds up to about 1."""
        count = len(self.points)
        nearest = self.tree.query(self.points, _NEIGHBOURS + 1)[1][:, 1:count]
        rows = np.arange(count).repeat(nearest.shape[1])
        weights = np.full(len(rows), 0.5 / _NEIGHBOURS, np.float32)
        links = sparse.csr_array((weights, (rows, nearest.ravel())), (count, count))
        return links + links.T

    def _bilinear(self) -> sparse.csr_array:
        side = len(self._grid)
        place = (self.points + 1) / 2 * (side - 1)
        cells = place.astype(int).clip(0, side - 2)[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
        weights = (1 - abs(place[:, None] - cells)).prod(2).astype(np.float32)
        rows, columns = (cells @ [side, 1]).ravel(), np.arange(len(place)).repeat(4)
        return sparse.csr_array((weights.ravel(), (rows, columns)), (side * side, len(place)))


def _filled(ring: np.ndarray, count: int, radius: float) -> np.ndarray:
    """[points, 2]: `count` of a triangular lattice within about `radius`, eased into the `ring`, and then the ring."""
    reach = int(np.sqrt(count)) + 2
    rows, columns = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1)
    lattice = columns + rows * np.exp(1j * np.pi / 3) + (0.13 + 0.07j)  # Off centre, so that no two are equally far.
    inner = lattice[np.argsort(abs(lattice))[:count]]
    points = np.r_[inner * radius / np.sqrt(2 * (abs(inner) ** 2).mean()), ring] if count else ring
    points = np.c_[points.real, points.imag]
    for _ in range(2 if count else 0):
        starts, neighbours = Delaunay(points).vertex_neighbor_vertices
        points[:count] = (np.add.reduceat(points[neighbours], starts[:-1]) / np.diff(starts)[:, None])[:count]
    return points


sites_for = lru_cache(maxsize=16)(Sites)
