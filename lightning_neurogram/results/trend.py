"""A few numbers for each snapshot, to follow a run over time without loading its profiles."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.scores import Scores

MEASURES = ("separation", "effective_rank", "weight_change")


@dataclass(frozen=True)
class LayerPoint:
    """One layer's measures, as in `LayerProfile`. `silent` is the share of its units that are dead or rare."""

    separation: float
    effective_rank: float
    weight_change: float
    silent: float = np.nan


@dataclass(frozen=True)
class Point:
    """One snapshot's steps, as in `Snapshot`, with its scores and the measures of its hidden layers."""

    step: int
    logged_step: int
    epoch: int
    scores: Scores
    layers: dict[str, LayerPoint]

    @classmethod
    def of(cls, step: int, logged_step: int, epoch: int, profiles: Profiles) -> "Point":
        layers = {
            name: LayerPoint(one.separation, one.effective_rank, one.weight_change, float((one.dead | one.rare).mean()))
            for name, one in profiles.hidden.items()
        }
        return cls(step, logged_step, epoch, profiles.diagnosis.scores, layers)


def latest_run(trend: Sequence[Point], holds: Callable[[Point], bool], layer: str | None = None) -> list[Point]:
    """Returns the unbroken series of points at the end of `trend` for which `holds` is true.

    A point at which `layer` was not measured is skipped, and does not break the series.
    """

    def goes_on(point: Point) -> bool:
        return holds(point) or (layer in point.layers and np.isnan(point.layers[layer].effective_rank))

    return [point for point in itertools.takewhile(goes_on, reversed(trend)) if holds(point)][::-1]
