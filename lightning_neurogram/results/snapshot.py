"""What a run recorded at one step."""

from dataclasses import dataclass, field

import numpy as np

from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.trend import Point


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The profiles of a run at one step, with their layouts. `Run.snapshot` returns it.

    Attributes:
        step: The Trainer's `global_step`. `Run.steps` lists these.
        logged_step: The step on TensorBoard's axis. It differs from `step` if there are several optimizers, for
            example.
        epoch: The epoch in which it was taken.
        profiles: The profiles of all layers. `run[step]` gives the same.
        layouts: By layer name, the position of each unit on the map, as [units, 2] in [0, 1].

    Example:
        >>> from lightning_neurogram import demo
        >>> snapshot = demo.stored_run().snapshot()  # The last one.
        >>> snapshot.step, list(snapshot.profiles), snapshot.layouts["dense.relu"].shape
        (408, ['conv.relu', 'dense.relu'], (128, 2))
    """

    step: int
    logged_step: int
    epoch: int
    profiles: Profiles
    layouts: dict[str, np.ndarray] = field(repr=False)


@dataclass(frozen=True)
class Outline:
    """What a stored snapshot contains, without its profiles. It is much quicker to read than the snapshot.

    Attributes:
        point: Its step, its scores and the measures of its layers.
        layers: The names of its layers.
        groupings: By the name of each grouping, its axes as in `GroupTable`.
        training_layers: The layers that also have profiles of training examples.
        is_examined: Whether the checks for findings were run.
    """

    point: Point
    layers: list[str]
    groupings: dict[str, tuple[tuple[str, ...], ...]]
    training_layers: list[str]
    is_examined: bool
