"""The fixed, evenly spread sites of a disc, and which of them are neighbours."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay, KDTree

_NEIGHBOURS = 6
_RIM_DENSITY = 0.75  # A site on the rim shows only half of its cell, so the rim gets fewer.
_BLOCK, _PARTITIONS = 64, 24  # The sites in a block; and how many random partitions into blocks are prepared.
_MOST_DISTINGUISHABLE = 16_384  # With more sites, neighbours share a pixel, so their exact order does not show.


@dataclass(frozen=True, eq=False)
class Partition:
    """A division of the sites into compact blocks, with the pairs of neighbouring sites that share a block.

    Attributes:
        blocks: [blocks, sites in a block]: the sites' indices.
        neighbours: [2, pairs]: the two sites of each pair.
        weights: [pairs]: the weight of each pair's link.
        swaps: [2, pairs]: where the costs of swapping each pair's units are, in a flattened [blocks, sites, units].
    """

    blocks: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    swaps: np.ndarray

    @classmethod
    def of(cls, blocks: np.ndarray, links: sparse.coo_array) -> "Partition":
        place, size = np.full(links.shape[0], -1), blocks.shape[1]
        place[blocks.ravel()] = np.arange(blocks.size)
        here, there = place[links.row], place[links.col]
        kept = (here // size == there // size) & (here < there)
        ends = np.array([here[kept], there[kept]])
        return cls(blocks, blocks.ravel()[ends], links.data[kept], ends * size + ends[::-1] % size)

    @property
    def entries(self) -> int:
        """The size of a round's array of costs."""
        return self.blocks.size * self.blocks.shape[1]


class Sites:
    """A triangular lattice inside a ring of sites, which makes the map round.

    Attributes:
        points: [sites, 2], within the circle of radius 1 around the origin.
        spacing: The approximate distance between neighbours.
        on_rim: Marks the sites of the ring.
        links: [sites, sites]: the weight with which two sites count as neighbours. `degrees` has its row sums.
        are_distinguishable: There are few enough sites for each to have a pixel of its own.
    """

    def __init__(self, count: int) -> None:
        self.spacing = 1.9 / max(np.sqrt(count) - 0.8, 1)
        rim = count if count < 6 else min(round(_RIM_DENSITY * 2 * np.pi / self.spacing), count - 1)
        self.on_rim = np.arange(count) >= count - rim
        ring = (count > 1) * np.exp(2j * np.pi * np.arange(rim) / rim)
        self.points = _points_within(ring, count - rim, 1 - 0.55 * self.spacing)
        self.tree = KDTree(self.points)
        self.links = self._links()
        self.degrees, self.are_distinguishable = self.links.sum(1), count <= _MOST_DISTINGUISHABLE
        self._grid = np.linspace(-1, 1, min(int(2.5 / self.spacing) + 2, 200), dtype=np.float32)
        self._splat = self._bilinear()
        self._sample = self._splat.T.tocsr()

    @cached_property
    def partitions(self) -> list[Partition]:
        pairs, rng = self.links.tocoo(), np.random.default_rng(0)
        return [Partition.of(self.blocks(0, rng), pairs) for _ in range(_PARTITIONS)]

    def layout(self, assignment: np.ndarray) -> np.ndarray:
        """The position of each unit, [units, 2] in the unit square, from the unit at each site."""
        return (self.points[np.argsort(assignment)] + 1) / 2

    def smooth(self, at_sites: np.ndarray, width: float) -> np.ndarray:
        """The Gaussian average of `at_sites`, [sites, features], around each site.

        The values are spread onto a square grid, where the blur is two small matrix products, and then read back.
        """
        side = len(self._grid)
        kernel = np.exp(np.maximum(-0.5 * ((self._grid[:, None] - self._grid) / np.float32(width)) ** 2, -20))
        field = self._splat @ np.column_stack([at_sites, np.ones(len(at_sites), np.float32)])
        field = kernel @ (kernel @ field.reshape(side, -1)).reshape(side, side, -1)
        field = self._sample @ field.reshape(side * side, -1)
        return field[:, :-1] / field[:, -1:]

    def blocks(self, reach: float, rng: np.random.Generator) -> np.ndarray:
        """[blocks, sites]: random blocks of equal size, each from an area about `reach` across.

        The sites are taken along strips at a random angle, back and forth. The remainder is in no block.
        """
        count = len(self.points)
        angle = rng.uniform(0, np.pi)
        along, across = (self.points @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
        reach = max(reach, np.sqrt(_BLOCK * np.pi / count))
        strips = np.floor(along / reach + rng.random())
        winding = np.where(strips % 2, across, -across) + rng.random(count) * reach
        blocks = max(round(count / _BLOCK), 1)
        return np.lexsort((winding, strips))[: count - count % blocks].reshape(blocks, -1)

    def assignment_like(self, target: np.ndarray) -> np.ndarray:
        """An assignment that arranges the units like the points in `target`, [units, 2].

        It is exact if those points are these sites. Otherwise both are sorted into strips, and paired in order.
        """
        distances, nearest = self.tree.query(target, distance_upper_bound=1e-4)
        if np.isfinite(distances).all() and len(set(nearest)) == len(target):
            return np.argsort(nearest)
        strip = np.arange(len(target)) * int(np.sqrt(len(target))) // len(target)
        units, places = (
            np.lexsort((points[:, 1], strip[np.argsort(np.argsort(points[:, 0], kind="stable"))]))
            for points in (target, self.points)
        )
        return units[np.argsort(places)]

    def _links(self) -> sparse.csr_array:
        """[sites, sites], symmetric: links each site with its six nearest. A row sums to about 1."""
        count = len(self.points)
        nearest = self.tree.query(self.points, _NEIGHBOURS + 1)[1][:, 1:count]
        rows = np.arange(count).repeat(nearest.shape[1])
        weights = np.full(len(rows), 0.5 / _NEIGHBOURS, np.float32)
        links = sparse.csr_array((weights, (rows, nearest.ravel())), (count, count))
        return links + links.T

    def _bilinear(self) -> sparse.csr_array:
        """[grid points, sites]: each site's bilinear weights on the four grid points around it."""
        side = len(self._grid)
        place = (self.points + 1) / 2 * (side - 1)
        cells = place.astype(int).clip(0, side - 2)[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
        weights = (1 - abs(place[:, None] - cells)).prod(2).astype(np.float32)
        rows, columns = (cells @ [side, 1]).ravel(), np.arange(len(place)).repeat(4)
        return sparse.csr_array((weights.ravel(), (rows, columns)), (side * side, len(place)))


def _points_within(ring: np.ndarray, count: int, radius: float) -> np.ndarray:
    """[points, 2]: `count` lattice points within about `radius`, followed by the `ring`, given as complex numbers."""
    reach = int(np.sqrt(count)) + 2
    rows, columns = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1)
    lattice = columns + rows * np.exp(1j * np.pi / 3) + (0.13 + 0.07j)  # Off centre, so that no two are equally far.
    inner = lattice[np.argsort(abs(lattice))[:count]]
    points = np.r_[inner * radius / np.sqrt(2 * (abs(inner) ** 2).mean()), ring] if count else ring
    points = np.c_[points.real, points.imag]
    for _ in range(2 if count else 0):  # Moving each point to its neighbours' mean evens out the gap to the ring.
        starts, neighbours = Delaunay(points).vertex_neighbor_vertices
        points[:count] = (np.add.reduceat(points[neighbours], starts[:-1]) / np.diff(starts)[:, None])[:count]
    return points


sites_for = lru_cache(maxsize=16)(Sites)
