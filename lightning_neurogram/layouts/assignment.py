"""Assigns units to the sites of a disc, so that each is similar to the units around it.

An `assignment` is an array with the index of the unit at each site. Each round solves a linear assignment problem
exactly within small blocks of sites, so its time is linear in the number of units.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from lightning_neurogram.layouts.sites import Partition, Sites

_SHRINK = 0.75  # Each round multiplies the smoothing width by this...
_NARROWEST = 1.4  # ...until it is down to this many times the distance between sites.
_TWO_PIXELS = 0.025  # As a share of a map's radius.
_PROGRESS = np.linspace(0, 1, 38, dtype=np.float32)  # For each of the rounds that follow the smoothing.
_NOISE = 0.05 * (1 - _PROGRESS / 0.8).clip(min=0)  # Fading noise gets the assignment out of local minima.
_MOVE_COSTS = 0.015 * _PROGRESS**3  # All units move at once, so without a cost for moving they would oscillate.


class Assigner:
    """Finds assignments that minimise the squared differences between the features of neighbouring units.

    Args:
        features: [units, features].
        rim_penalty: [units, 2]: each unit's cost for a site on the rim, and per squared distance from the centre.
    """

    def __init__(self, sites: Sites, features: np.ndarray, rim_penalty: np.ndarray, rng: np.random.Generator) -> None:
        self.sites, self.features, self.rng = sites, features, rng
        # The cost of a unit at a site is the dot product of a row of each; see `_costs`.
        self._unit_terms = np.column_stack([-2 * features, rim_penalty, (features**2).sum(1)]).astype(np.float32)
        self._site_terms = np.column_stack([sites.on_rim, (sites.points**2).sum(1), sites.degrees]).astype(np.float32)

    def annealed(self, target: np.ndarray, width: float) -> np.ndarray:
        """A new assignment, which starts with the units arranged like the points in `target`.

        First the features are smoothed over the disc with a Gaussian whose `width` shrinks, and each unit moves to
        where the smoothed features are most like its own. Then noisy rounds fit the units to their direct neighbours.
        """
        assignment, count = self.sites.assignment_like(target), len(target)
        while width > max(_NARROWEST * self.sites.spacing, 0 if self.sites.are_distinguishable else _TWO_PIXELS):
            blocks, field = self.sites.blocks(5 * width, self.rng), self.sites.smooth(self.features[assignment], width)
            _assign(assignment, blocks, self._costs(assignment, blocks, field, self._site_terms[:, :2]))
            width *= _SHRINK
        if not self.sites.are_distinguishable:
            return assignment
        draws = self.rng.standard_exponential(count + self.sites.partitions[0].entries, np.float32)
        for partition, noise, move_cost in zip(self._random_partitions(len(_NOISE)), _NOISE, _MOVE_COSTS, strict=True):
            costs = self._among_neighbours(assignment, partition)
            costs -= noise * draws[self.rng.integers(count) :][: costs.size].reshape(costs.shape)
            np.einsum("bii->bi", costs)[:] -= move_cost
            _assign(assignment, partition.blocks, costs)
        return assignment

    def improve_near(self, assignment: np.ndarray, earlier_sites: np.ndarray, pull: float, noise: float = 0) -> None:
        """Runs one round in place. A unit's cost grows by `pull` times its distance from its earlier site."""
        (partition,), places = self._random_partitions(1), self.sites.points @ [1, 1j]
        blocks = partition.blocks
        distances = abs(places[blocks][:, :, None] - places[earlier_sites[assignment[blocks]]][:, None])
        costs = self._among_neighbours(assignment, partition) + pull * distances
        _assign(assignment, blocks, costs - noise * self.rng.standard_exponential(costs.shape) if noise else costs)

    def _random_partitions(self, rounds: int) -> list[Partition]:
        return [self.sites.partitions[number] for number in self.rng.integers(len(self.sites.partitions), size=rounds)]

    def _among_neighbours(self, assignment: np.ndarray, partition: Partition) -> np.ndarray:
        """[blocks, sites, units]: each unit's squared difference from the neighbours of each site of its block."""
        at_sites = self.features[assignment]
        costs = self._costs(assignment, partition.blocks, self.sites.links @ at_sites, self._site_terms)
        # At an adjacent site, a unit would be compared with itself. After a swap, the other unit is there instead.
        gaps = at_sites[partition.neighbours[0]] - at_sites[partition.neighbours[1]]
        costs.reshape(-1)[partition.swaps] += partition.weights * np.einsum("ij,ij->i", gaps, gaps)
        return costs

    def _costs(
        self, assignment: np.ndarray, blocks: np.ndarray, surroundings: np.ndarray, fixed_terms: np.ndarray
    ) -> np.ndarray:
        """[blocks, sites, units]: the cost of each unit at each site, without terms that no assignment changes."""
        site_terms = np.concatenate([surroundings, fixed_terms], 1)
        return site_terms[blocks] @ self._unit_terms[assignment[blocks], : site_terms.shape[1]].transpose(0, 2, 1)


def _assign(assignment: np.ndarray, blocks: np.ndarray, costs: np.ndarray) -> None:
    """Gives each block of sites its cheapest permutation of units, in place."""
    for axis in (2, 1):  # Subtracting the row and column minima gives the same result, and speeds up the solver.
        costs -= costs.min(axis, keepdims=True)
    for block, cost in zip(blocks, costs, strict=True):
        assignment[block] = assignment[block[linear_sum_assignment(cost)[1]]]
