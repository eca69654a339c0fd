"""The default layout: a choice of which unit sits at which of a disc's fixed sites.

Units are alike if their profiles are, and if they are visibly red, or blue, in the same maps, which keeps regions in
one piece.
"""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from lightning_neurogram.layouts.features import principal_components
from lightning_neurogram.layouts.points import turned_towards
from lightning_neurogram.layouts.seating import Seating
from lightning_neurogram.layouts.sites import Sites, sites_for
from lightning_neurogram.layouts.steadiness import steadiest

_DIMENSIONS = 24
_WIDEST = 0.65
_VISIBLE = 0.09  # Of the largest value. A little below where colour shows, so that regions hold together.
_REGION_WEIGHT = 0.52
_RIM_COST, _OUTWARD_COST = 0.07, 80
_HARMLESS_SILENCE = 0.45  # The share of silent units that leaves the others room enough.
_TOLERATED_ROUGHNESS = 1.095
# The pull back to the earlier layout, and the noise, of each round.
_MENDING = [(0.45, 0.0)] * 3
_SMOOTHING = [(pull, 0.0) for pull in np.geomspace(1, 0.2, 16)]
_SMOOTHING += itertools.product(np.geomspace(0.3, 0.01, 10), np.linspace(0.015, 0, 10))


def disc(vectors: np.ndarray, values: np.ndarray, seed: int, start: np.ndarray | None) -> np.ndarray:
    """`vectors` is [units, features], and `values` [groups, units]: what the maps will colour."""
    sites, rng = sites_for(len(vectors)), np.random.default_rng(seed)
    visible = (np.r_[values, -values] > _VISIBLE * abs(values).max()).T.astype(np.float32)
    profiles = principal_components(vectors, _DIMENSIONS)
    regions = principal_components(visible * np.sqrt(visible.mean(0)), _DIMENSIONS)  # Large ones count for more.
    features, rim_penalty = (
        np.c_[_normalised(profiles), _REGION_WEIGHT * _normalised(regions)],
        _rim_penalty(visible.sum(1)),
    )
    whole = Seating(sites, features, rim_penalty, rng)
    seats = whole.annealed(features[:, :2], _WIDEST)
    if start is not None:
        candidates = _candidate_layouts(
            whole, Seating(sites, _normalised(profiles), 0 * rim_penalty, rng), start, seats
        )
        seats = steadiest(candidates, seats, partial(_roughness, profiles, sites), _TOLERATED_ROUGHNESS)
    return sites.layout(seats)


def _candidate_layouts(
    whole: Seating, by_profile: Seating, start: np.ndarray, fresh: np.ndarray
) -> Iterator[np.ndarray]:
    """Seats ever further from the layout `start`. A few moves mend regions; the rest serve smoothness alone."""
    sites = whole.sites
    seats = sites.seats_like(2 * start - 1)
    homes = np.argsort(seats)
    yield seats
    for seating, rounds in ((whole, _MENDING), (by_profile, _SMOOTHING)) if sites.are_visible else ():
        for pull, noise in rounds:
            seating.improve_near(seats, homes, pull, noise)
            yield seats
    yield whole.annealed(2 * sites.layout(seats) - 1, 2 * sites.spacing)
    yield whole.annealed(turned_towards(sites.layout(fresh), start), sites.spacing)


def _rim_penalty(maps_shown_in: np.ndarray) -> np.ndarray:
    """Silent units would fill the middle, being halfway between all others, and squeeze those onto the rim."""
    crowding = max(np.mean(maps_shown_in == 0) - _HARMLESS_SILENCE, 0) ** 2
    return np.c_[
        _RIM_COST * maps_shown_in / (maps_shown_in.mean() or 1), _OUTWARD_COST * crowding * (maps_shown_in > 0)
    ]


def _roughness(components: np.ndarray, sites: Sites, seats: np.ndarray) -> float:
    """That of the whole profiles, if what their leading components leave out has no order on the map."""
    seated = components[seats]
    squares = (seated**2).sum(1)
    return float(1 + (sites.degrees @ squares - squares.sum() - np.vdot(seated, sites.links @ seated)) / len(seats))


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / max(np.sqrt((vectors**2).sum(1).mean()), np.float32(1e-12))
