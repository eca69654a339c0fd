"""One moment of a run."""

from dataclasses import dataclass, field

import numpy as np

from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.trend import Point


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`step` is the Trainer's `global_step`; `logged_step` is the one on the loggers' axis."""

    step: int
    logged_step: int
    epoch: int
    profiles: Profiles
    layouts: dict[str, np.ndarray] = field(repr=False)


@dataclass(frozen=True)
class Outline:
    """What a stored snapshot has, which is quick to read. `groupings` gives each one's axes."""

    point: Point
    layers: list[str]
    groupings: dict[str, tuple[tuple[str, ...], ...]]
    training_layers: list[str]
    is_examined: bool
