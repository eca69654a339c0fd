"""One layout for the units of several layers or models: the shared space of Sim's SCAN method."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
    """The units of several layers in one plane, near those that respond to the same groups.

    `shared_space` returns it. Its arrays have the units of all layers one after another, in the order of `layers`.

    Attributes:
        layers: The profile of each hidden layer, by name. With several models, the names are "model: layer".
        points: [units, 2]: each unit's position, in [0, 1].
        sensitivity: [groups, units]: each group's share of each unit's activity. A column sums to 1.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo, shared_space
        >>> space = shared_space(compute_profiles(*demo.trained()), "disc")
        >>> {name: points.shape for name, points in space.by_layer().items()}
        {'conv.relu': (64, 2), 'dense.relu': (128, 2)}
        >>> space.sensitivity.shape, space.entropy.shape
        ((10, 192), (192,))
        >>> figure = space.plot("regions")
    """

    layers: dict[str, LayerProfile]
    points: np.ndarray
    sensitivity: np.ndarray

    @property
    def groups(self) -> list[str]:
        """The names of the groups, in the order of the rows of `sensitivity`."""
        return next(iter(self.layers.values())).table.names

    @property
    def entropy(self) -> np.ndarray:
        """[units]: 0 for a unit that responds to one group only, and 1 for one that responds to all alike."""
        return np.concatenate([layer.entropy for layer in self.layers.values()])

    def by_layer(self) -> dict[str, np.ndarray]:
        """Splits `points` by layer.

        Returns:
            For each name in `layers`, the positions of that layer's units, [units, 2].
        """
        ends = np.cumsum([layer.units for layer in self.layers.values()])
        return dict(zip(self.layers, np.split(self.points, ends[:-1]), strict=True))

    def plot(self, kind: Literal["regions", "entropy", "layers"] = "regions", *, ax: "Axes | None" = None) -> "Figure":
        """Draws the units as a scatter plot.

        Args:
            kind: "regions" names the areas whose units respond most to one group. "entropy" shades each unit by its
                entropy. "layers" draws each layer's units in a panel of their own.
            ax: Matplotlib axes to draw into, for a kind that is a single chart. By default, a new figure is made.

        Returns:
            The matplotlib figure.

        Raises:
            NeurogramError: If `kind` is unknown.
        """
        return plotting.backend().plot_space(self, kind, ax)

    def animate(self, activity: UtteranceActivity, path: str | PathLike[str]) -> None:
        """Writes a GIF of the units' activations during one utterance, frame by frame, beside its spectrogram.

        Args:
            activity: From `utterance_activity`, for the model and the layers that this space was made of.
            path: The local file to write.

        Raises:
            NeurogramError: If `activity` lacks one of the space's layers, or has another number of units in it.
        """
        Path(path).write_bytes(plotting.backend().animation_of(self, activity))

    def __repr__(self) -> str:
        return f"SharedSpace of {len(self.points)} units in {len(self.layers)} layers, by {len(self.groups)} groups"


def shared_space(
    profiles: Profiles | Mapping[str, Profiles], method: LayoutMethod = "tsne", seed: int = 0
) -> SharedSpace:
    """Places the units of all hidden layers in one plane, by how their activity is shared among the groups.

    Unlike the maps, which have one layout for each layer, it lets you compare layers or models: units that respond to
    the same groups lie close together wherever they come from.

    Args:
        profiles: One model's profiles, or a dict of several models' profiles by name. All must have the same groups.
        method: A layout method, as for `compute_layout`. "tsne" is that of Sim's paper, and takes about a minute for a
            few thousand units. "disc" takes under a second.
        seed: The same seed gives the same positions.

    Returns:
        A `SharedSpace`, which has the positions and can plot them.

    Raises:
        NeurogramError: If there is no hidden layer, the profiles' groups differ, or `compute_layout` refuses `method`.

    Example:
        >>> from lightning_neurogram import demo, shared_space
        >>> run = demo.stored_run()
        >>> space = shared_space({"untrained": run[run.steps[0]], "trained": run[run.steps[-1]]}, "disc")
        >>> space
        SharedSpace of 384 units in 4 layers, by 10 groups
        >>> list(space.layers)
        ['untrained: conv.relu', 'untrained: dense.relu', 'trained: conv.relu', 'trained: dense.relu']
    """
    runs = {"": profiles} if isinstance(profiles, Profiles) else profiles
    layers = {
        f"{run}: {name}" if run else name: layer for run in runs for name, layer in runs[run].items() if name != INPUT
    }
    if len({layer.table.axes for layer in layers.values()}) != 1:
        raise NeurogramError("A shared space needs hidden layers that were all profiled with the same groups.")
    sensitivity = np.hstack([layer.sensitivity for layer in layers.values()])
    return SharedSpace(layers, compute_layout(sensitivity - sensitivity.mean(0), method, seed), sensitivity)
