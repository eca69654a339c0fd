"""SCAN's shared space: the units of many layers, or of many runs, placed by their sensitivities."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.methods import LayoutMethod, compute_layout
from lightning_neurogram.results import plotting
from lightning_neurogram.results.profiles import INPUT, LayerProfile, Profiles, UtteranceActivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SharedSpace:
    """`points` is [units, 2], and `sensitivity` [groups, units], for the units of all `layers` end to end."""

    layers: dict[str, LayerProfile]
    points: np.ndarray
    sensitivity: np.ndarray

    @property
    def groups(self) -> list[str]:
        return next(iter(self.layers.values())).table.names

    @property
    def entropy(self) -> np.ndarray:
        return np.concatenate([layer.entropy for layer in self.layers.values()])

    def by_layer(self) -> dict[str, np.ndarray]:
        ends = np.cumsum([layer.units for layer in self.layers.values()])
        return dict(zip(self.layers, np.split(self.points, ends[:-1]), strict=True))

    def plot(self, kind: str = "regions", *, ax: "Axes | None" = None) -> "Figure":
        """Its named "regions", its units shaded by "entropy", or each of its "layers" by itself."""
        return plotting.backend().plot_space(self, kind, ax)

    def animate(self, activity: UtteranceActivity, path: str | PathLike[str]) -> None:
        """Write a GIF of one utterance, frame by frame, beside its spectrogram."""
        Path(path).write_bytes(plotting.backend().animation_of(self, activity))

    def __repr__(self) -> str:
        return f"SharedSpace of {len(self.points)} units in {len(self.layers)} layers, by {len(self.groups)} groups"


def shared_space(
    profiles: Profiles | Mapping[str, Profiles], method: LayoutMethod = "tsne", seed: int = 0
) -> SharedSpace:
    """For one model's profiles, or for several models' by name. They must have the same groups."""
    runs = {"": profiles} if isinstance(profiles, Profiles) else profiles
    layers = {
        f"{run}: {name}" if run else name: layer for run in runs for name, layer in runs[run].items() if name != INPUT
    }
    if len({layer.table.axes for layer in layers.values()}) != 1:
        raise NeurogramError("A shared space needs hidden layers that were all profiled with the same groups.")
    sensitivity = np.hstack([layer.sensitivity for layer in layers.values()])
    return SharedSpace(layers, compute_layout(sensitivity - sensitivity.mean(0), method, seed), sensitivity)
