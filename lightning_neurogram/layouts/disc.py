"""The default layout. It spreads fixed sites evenly over a disc, and chooses which unit goes to which site.

Two units count as similar if their profiles are, and if they are red or blue in the same maps. The second part keeps
each coloured region in one piece. An `assignment` is an array with the index of the unit at each site.
"""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from lightning_neurogram.layouts.assignment import Assigner
from lightning_neurogram.layouts.features import principal_components
from lightning_neurogram.layouts.points import turned_towards
from lightning_neurogram.layouts.sites import Sites, sites_for
from lightning_neurogram.layouts.steadiness import steadiest

_DIMENSIONS = 24  # The principal components that are kept, of the profiles and of the regions each.
_FIRST_SMOOTHING_WIDTH = 0.65  # In radii of the disc.
# A unit counts as red or blue above this share of the largest value. It is a little below where colour starts to show,
# so that the units at a region's edge stay with it.
_VISIBLE = 0.09
_REGION_WEIGHT = 0.52  # The weight of the region features, where the profile features have 1.
_RIM_COST, _OUTWARD_COST = 0.07, 80
_TOLERATED_SILENT_SHARE = 0.45  # Up to this share of the units may be white in every map without crowding the others.
_TOLERATED_ROUGHNESS = 1.095  # An earlier layout is kept while it is at most this many times as rough as a new one.
# The rounds that update an earlier layout, each as (the cost per distance from a unit's earlier site, the noise).
_REGION_ROUNDS = [(0.45, 0.0)] * 3
_SMOOTHNESS_ROUNDS = [(pull, 0.0) for pull in np.geomspace(1, 0.2, 16)]
_SMOOTHNESS_ROUNDS += itertools.product(np.geomspace(0.3, 0.01, 10), np.linspace(0.015, 0, 10))


def disc(vectors: np.ndarray, values: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """Returns the layout, [units, 2].

    Args:
        vectors: [units, features]: the units' profiles.
        values: [groups, units]: the numbers that the maps will show.
        start: An earlier layout to stay close to.
    """
    sites, rng = sites_for(len(vectors)), np.random.default_rng(seed)
    visible = (np.r_[values, -values] > _VISIBLE * abs(values).max()).T.astype(np.float32)
    profiles = principal_components(vectors, _DIMENSIONS)
    regions = principal_components(visible * np.sqrt(visible.mean(0)), _DIMENSIONS)  # Large regions weigh more.
    features = np.c_[_normalised(profiles), _REGION_WEIGHT * _normalised(regions)]
    rim_penalty = _rim_penalty(visible.sum(1))
    by_all_features = Assigner(sites, features, rim_penalty, rng)
    assignment = by_all_features.annealed(features[:, :2], _FIRST_SMOOTHING_WIDTH)
    if start is not None:
        by_profile = Assigner(sites, _normalised(profiles), 0 * rim_penalty, rng)
        candidates = _candidate_layouts(by_all_features, by_profile, start, assignment)
        assignment = steadiest(candidates, assignment, partial(_roughness, profiles, sites), _TOLERATED_ROUGHNESS)
    return sites.layout(assignment)


def _candidate_layouts(
    by_all_features: Assigner, by_profile: Assigner, start: np.ndarray, fresh: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields assignments that move ever further from the layout `start`, for the caller to stop at a smooth one.

    A few rounds first join up the regions. The later rounds use the profiles alone, since roughness is measured on
    those. The last two candidates anneal again: from the current assignment, and from `fresh` turned to match `start`.
    """
    sites = by_all_features.sites
    assignment = sites.assignment_like(2 * start - 1)
    earlier_sites = np.argsort(assignment)
    yield assignment
    if sites.are_distinguishable:
        for assigner, rounds in ((by_all_features, _REGION_ROUNDS), (by_profile, _SMOOTHNESS_ROUNDS)):
            for pull, noise in rounds:
                assigner.improve_near(assignment, earlier_sites, pull, noise)
                yield assignment
    yield by_all_features.annealed(2 * sites.layout(assignment) - 1, 2 * sites.spacing)
    yield by_all_features.annealed(turned_towards(sites.layout(fresh), start), sites.spacing)


def _rim_penalty(maps_shown_in: np.ndarray) -> np.ndarray:
    """[units, 2]: each unit's cost for a site on the rim, and per squared distance from the centre.

    Units that are white in every map are about equally similar to all others. Without these costs they would fill the
    middle, and push the coloured units onto the rim.
    """
    crowding = max(np.mean(maps_shown_in == 0) - _TOLERATED_SILENT_SHARE, 0) ** 2
    return np.c_[
        _RIM_COST * maps_shown_in / (maps_shown_in.mean() or 1), _OUTWARD_COST * crowding * (maps_shown_in > 0)
    ]


def _roughness(components: np.ndarray, sites: Sites, assignment: np.ndarray) -> float:
    """Estimates the roughness of the full profiles from their leading `components`, which is much faster.

    It assumes that the variance which the components leave out is spread over the map at random.
    """
    at_sites = components[assignment]
    squares = (at_sites**2).sum(1)
    products = np.vdot(at_sites, sites.links @ at_sites)
    return float(1 + (sites.degrees @ squares - squares.sum() - products) / len(assignment))


def _normalised(vectors: np.ndarray) -> np.ndarray:
    """Scaled so that the rows have a mean squared length of 1."""
    return vectors / max(np.sqrt((vectors**2).sum(1).mean()), np.float32(1e-12))
