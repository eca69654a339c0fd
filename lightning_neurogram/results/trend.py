"""The few numbers of each snapshot by which a run is followed over time."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.scores import Scores

MEASURES = ("separation", "effective_rank", "weight_change")


@dataclass(frozen=True)
class LayerPoint:
    """As in `LayerProfile`. `silent` is the share of the units that are dead or rare."""

    separation: float
    effective_rank: float
    weight_change: float
    silent: float = np.nan


@dataclass(frozen=True)
class Point:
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
    """The last points for which it holds. One at which the layer was not measured does not break the run."""

    def goes_on(point: Point) -> bool:
        return holds(point) or (layer in point.layers and np.isnan(point.layers[layer].effective_rank))

    return [point for point in itertools.takewhile(goes_on, reversed(trend)) if holds(point)][::-1]
