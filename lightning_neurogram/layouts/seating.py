"""Gives units the sites whose surroundings are most like them. Seats are the unit at each site.

Assignment is exact within small blocks of sites, so a round is linear in the units.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from lightning_neurogram.layouts.sites import Sites

_SHRINK = 0.75
_TOLLS = 0.03 * np.linspace(0, 1, 24) ** 3  # All move at once, so without a toll neighbours would chase each other.


class Seating:
    """`features` is [units, n]. `shyness` is [units, 2]: what each pays for the rim, and for its squared radius."""

    def __init__(self, sites: Sites, features: np.ndarray, shyness: np.ndarray, rng: np.random.Generator) -> None:
        self.sites, self.features, self.rng = sites, features, rng
        self._squares = (features**2).sum(1)
        self._of_units = np.concatenate([features, shyness], 1, dtype=np.float32)
        self._exposure = np.c_[sites.on_rim, (sites.points**2).sum(1)]

    def annealed(self, guide: np.ndarray, width: float) -> np.ndarray:
        """Seats that start from the points in `guide`: surroundings of `width` shrink to the nearest neighbours."""
        seats = self.sites.seats_like(guide)
        while width > 0.8 * self.sites.spacing:
            blocks = self.sites.blocks(5 * width, self.rng)
            _assign(seats, blocks, self._costs(seats, blocks, self.sites.smooth(self.features[seats], width)))
            width *= _SHRINK
        for toll in _TOLLS:
            blocks = self.sites.blocks(0, self.rng)
            _assign(seats, blocks, self._among_neighbours(seats, blocks) - toll * np.eye(blocks.shape[1]))
        return seats

    def improve_near(self, seats: np.ndarray, homes: np.ndarray, pull: float) -> None:
        """One round, in place, in which each unit pays `pull` times the distance from its site in `homes`."""
        blocks, places = self.sites.blocks(self.rng.random(), self.rng), self.sites.points @ [1, 1j]
        distances = abs(places[blocks][:, :, None] - places[homes[seats[blocks]]][:, None])
        _assign(seats, blocks, self._among_neighbours(seats, blocks) + pull * distances)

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
        of_sites = np.concatenate([-2 * surroundings, self._exposure], 1, dtype=np.float32)
        return of_sites[blocks] @ self._of_units[seats[blocks]].transpose(0, 2, 1)


def _assign(seats: np.ndarray, blocks: np.ndarray, costs: np.ndarray) -> None:
    for axis in (2, 1):  # It changes no result, and spares the solver much of its search.
        costs -= costs.min(axis, keepdims=True)
    for block, cost in zip(blocks, costs, strict=True):
        seats[block] = seats[block[linear_sum_assignment(cost)[1]]]
