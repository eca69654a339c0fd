"""The default layout: a choice of which unit sits at which of a disc's fixed sites.

Each round gives the units the sites whose surroundings are most like them: first wide surroundings that shrink, then
the nearest neighbours. Assignment is exact within small blocks, so a round is linear in the units.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from lightning_neurogram.layouts.features import principal_components
from lightning_neurogram.layouts.sites import sites_for
from lightning_neurogram.layouts.steadiness import steadiest, turned_towards

_DIMENSIONS = 24
_WIDEST, _SHRINK = 0.65, 0.75
_TOLLS = 0.03 * np.linspace(0, 1, 24) ** 3  # All move at once, so without a toll neighbours would chase each other.
_VISIBLE = 0.085  # Of the largest value. A little below where colour shows, so that regions hold together.
_SIDE_WEIGHT = 0.67
_RIM_COST = 0.07
_TOLERATED_ROUGHNESS = 1.09
_PULLS = np.geomspace(2, 0.01, 24)


def disc(vectors: np.ndarray, values: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """`vectors` is [units, features], and `values` [groups, units]: what the maps will colour."""
    seating = _Seating(vectors, values, seed)
    seats = seating.annealed(seating.features[:, :2], _WIDEST)
    if start is not None:
        seats = steadiest(seating.ever_bolder(start, seats), seats, seating.roughness, _TOLERATED_ROUGHNESS)
    return seating.layout(seats)


class _Seating:
    """Seats are the unit at each site.

    A unit's features are its profile and whether it is visibly red, or blue, in each map, which keeps regions in one
    piece. Large regions count for more.
    """

    def __init__(self, vectors: np.ndarray, values: np.ndarray, seed: int) -> None:
        self.sites, self.rng = sites_for(len(vectors)), np.random.default_rng(seed)
        visible = (np.r_[values, -values] > _VISIBLE * abs(values).max()).T.astype(np.float32)
        self._profiles = principal_components(vectors, _DIMENSIONS)
        sides = principal_components(visible * np.sqrt(visible.mean(0)), _DIMENSIONS)
        self.features = np.c_[_normalised(self._profiles), _SIDE_WEIGHT * _normalised(sides)]
        self._squares = (self.features**2).sum(1)
        # Silent units go to the rim. They would fill the middle otherwise, being like all others to a degree.
        self._colourful = np.float32(_RIM_COST / (visible.sum(1).mean() or 1)) * visible.sum(1)

    def layout(self, seats: np.ndarray) -> np.ndarray:
        return (self.sites.points[np.argsort(seats)] + 1) / 2

    def roughness(self, seats: np.ndarray) -> float:
        """That of the whole profiles, if what the leading components leave out has no order on the map."""
        seated, links = self._profiles[seats], self.sites.links
        squares = (seated**2).sum(1)
        return float(1 + (self.sites.degrees @ squares - squares.sum() - np.vdot(seated, links @ seated)) / len(seats))

    def annealed(self, guide: np.ndarray, width: float) -> np.ndarray:
        """From the points in `guide`, with surroundings of `width` at first."""
        seats = self.sites.seats_like(guide)
        while width > 0.8 * self.sites.spacing:
            blocks = self.sites.blocks(5 * width, self.rng)
            _assign(seats, blocks, self._costs(seats, blocks, self.sites.smooth(self.features[seats], width)))
            width *= _SHRINK
        for toll in _TOLLS:
            blocks = self.sites.blocks(0, self.rng)
            _assign(seats, blocks, self._among_neighbours(seats, blocks) - toll * np.eye(blocks.shape[1]))
        return seats

    def ever_bolder(self, start: np.ndarray, fresh: np.ndarray) -> Iterator[np.ndarray]:
        """Seats that lie ever further from the layout `start`: units are pulled back to it, less and less."""
        guide = 2 * start - 1
        seats, places = self.sites.seats_like(guide), self.sites.points @ [1, 1j]
        homes = places[np.argsort(seats)]
        yield seats
        for pull in _PULLS:
            blocks = self.sites.blocks(_REACH * self.rng.random(), self.rng)
            distances = abs(places[blocks][:, :, None] - homes[seats[blocks]][:, None])
            _assign(seats, blocks, self._among_neighbours(seats, blocks) + pull * distances)
            yield seats
        yield self.annealed(self.sites.points[np.argsort(seats)], 1.5 * self.sites.spacing)
        yield self.annealed(turned_towards(self.layout(fresh), start), self.sites.spacing)

    def _among_neighbours(self, seats: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """The costs under which the sum of the squared differences between neighbours falls."""
        sites, seated, size = self.sites, self.features[seats], blocks.shape[1]
        costs = self._costs(seats, blocks, sites.links @ seated)
        costs += sites.degrees[blocks][:, :, None] * self._squares[seats[blocks]][:, None]
        # A unit that moves next door would count itself as its neighbour; in a swap, that is the other unit.
        place = np.full(len(seats), -1)
        place[blocks.ravel()] = np.arange(blocks.size)
        here, there = place[sites.pairs.row], place[sites.pairs.col]
        within = (here // size == there // size) & (here >= 0)
        gaps = seated[sites.pairs.row[within]] - seated[sites.pairs.col[within]]
        swaps = sites.pairs.data[within] * np.einsum("ij,ij->i", gaps, gaps)
        costs.reshape(-1, size)[here[within], there[within] % size] += swaps
        return costs

    def _costs(self, seats: np.ndarray, blocks: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
        """[blocks, sites, units], short of the terms that are the same for every assignment."""
        units = seats[blocks]
        likeness = surroundings[blocks] @ self.features[units].transpose(0, 2, 1)
        return self.sites.on_rim[blocks][:, :, None] * self._colourful[units][:, None] - 2 * likeness

_REACH=0

def _assign(seats: np.ndarray, blocks: np.ndarray, costs: np.ndarray) -> None:
    for axis in (2, 1):  # It changes no result, and spares the solver much of its search.
        costs -= costs.min(axis, keepdims=True)
    for block, cost in zip(blocks, costs, strict=True):
        seats[block] = seats[block[linear_sum_assignment(cost)[1]]]


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / max(np.sqrt((vectors**2).sum(1).mean()), np.float32(1e-12))
