"""Gives units the sites whose surroundings are most like them. Seats are the unit at each site.

Assignment is exact within small blocks of sites, so a round is linear in the units.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from lightning_neurogram.layouts.sites import Patches, Sites

_SHRINK, _NARROWEST = 0.75, 1.4  # The latter in spacings of the sites.
_TWO_PIXELS = 0.025  # Of a map's radius.
_PROGRESS = np.linspace(0, 1, 38, dtype=np.float32)
_NOISE = 0.05 * (1 - _PROGRESS / 0.8).clip(min=0)  # It shakes the seats out of the nearest minimum.
_MOVE_COSTS = 0.015 * _PROGRESS**3  # All move at once, so without a cost neighbours would chase each other.


class Seating:
    """`features` is [units, n]. `rim_penalty` is [units, 2]: what each pays for the rim, and for its squared radius."""

    def __init__(self, sites: Sites, features: np.ndarray, rim_penalty: np.ndarray, rng: np.random.Generator) -> None:
        self.sites, self.features, self.rng = sites, features, rng
        self._of_units = np.column_stack([-2 * features, rim_penalty, (features**2).sum(1)]).astype(np.float32)
        self._of_sites = np.column_stack([sites.on_rim, (sites.points**2).sum(1), sites.degrees]).astype(np.float32)

    def annealed(self, guide: np.ndarray, width: float) -> np.ndarray:
        """Seats that start from the points in `guide`: surroundings of `width` shrink to the nearest neighbours."""
        seats, count = self.sites.seats_like(guide), len(guide)
        while width > max(_NARROWEST * self.sites.spacing, 0 if self.sites.are_visible else _TWO_PIXELS):
            blocks, field = self.sites.blocks(5 * width, self.rng), self.sites.smooth(self.features[seats], width)
            _assign(seats, blocks, self._costs(seats, blocks, field, self._of_sites[:, :2]))
            width *= _SHRINK
        if not self.sites.are_visible:
            return seats
        draws = self.rng.standard_exponential(count + self.sites.patches[0].entries, np.float32)
        for patches, noise, move_cost in zip(self._patches(len(_NOISE)), _NOISE, _MOVE_COSTS, strict=True):
            costs = self._among_neighbours(seats, patches)
            costs -= noise * draws[self.rng.integers(count) :][: costs.size].reshape(costs.shape)
            np.einsum("bii->bi", costs)[:] -= move_cost
            _assign(seats, patches.blocks, costs)
        return seats

    def improve_near(self, seats: np.ndarray, homes: np.ndarray, pull: float, noise: float = 0) -> None:
        """One round, in place, in which each unit pays `pull` times the distance from its site in `homes`."""
        (patches,), places = self._patches(1), self.sites.points @ [1, 1j]
        distances = abs(places[patches.blocks][:, :, None] - places[homes[seats[patches.blocks]]][:, None])
        costs = self._among_neighbours(seats, patches) + pull * distances
        _assign(seats, patches.blocks, costs - noise * self.rng.standard_exponential(costs.shape) if noise else costs)

    def _patches(self, rounds: int) -> list[Patches]:
        return [self.sites.patches[number] for number in self.rng.integers(len(self.sites.patches), size=rounds)]

    def _among_neighbours(self, seats: np.ndarray, patches: Patches) -> np.ndarray:
        """The costs under which the sum of the squared differences between neighbours falls."""
        seated = self.features[seats]
        costs = self._costs(seats, patches.blocks, self.sites.links @ seated, self._of_sites)
        # A unit that moves next door would count itself as its neighbour; in a swap, that is the other unit.
        gaps = seated[patches.neighbours[0]] - seated[patches.neighbours[1]]
        costs.reshape(-1)[patches.swaps] += patches.weights * np.einsum("ij,ij->i", gaps, gaps)
        return costs

    def _costs(self, seats: np.ndarray, blocks: np.ndarray, surroundings: np.ndarray, traits: np.ndarray) -> np.ndarray:
        """[blocks, sites, units], short of the terms that are the same for every assignment."""
        of_sites = np.concatenate([surroundings, traits], 1)
        return of_sites[blocks] @ self._of_units[seats[blocks], : of_sites.shape[1]].transpose(0, 2, 1)


def _assign(seats: np.ndarray, blocks: np.ndarray, costs: np.ndarray) -> None:
    for axis in (2, 1):  # It changes no result, and spares the solver much of its search.
        costs -= costs.min(axis, keepdims=True)
    for block, cost in zip(blocks, costs, strict=True):
        seats[block] = seats[block[linear_sum_assignment(cost)[1]]]
