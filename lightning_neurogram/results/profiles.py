"""Profiles: the mean activations of each layer for each group of examples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from lightning_neurogram.errors import UnknownName, shortlist
from lightning_neurogram.options import Views
from lightning_neurogram.results import fading, plotting
from lightning_neurogram.results.example_table import ExampleTable
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.scores import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INPUT = "input"  # The name under which the model's input can be asked for as a layer.

LayerPlot = Literal["maps", "clusters", "heat_map"]
ProfilesPlot = Literal[LayerPlot, "training", "layers", "entropy", "silhouette", "sensitivity", "depth", "distribution"]


@dataclass(frozen=True)
class Spectrogram:
    """The units of the axes of a speech model's input. Pictures of the input use them for their ticks.

    `LayerProfile.spectrogram` and `Explanation.spectrogram` give it.

    Attributes:
        step_ms: The time between two steps of the input, in milliseconds. None if it is not known.
        band_hz: The frequency of each band, lowest first. None if it is not known.

    Example:
        >>> from lightning_neurogram import Spectrogram
        >>> axes = Spectrogram(step_ms=10.0, band_hz=[250.0, 1000.0, 4000.0])
        >>> 25 * axes.step_ms  # The milliseconds that a profile of [3 bands, 25 steps] covers.
        250.0
    """

    step_ms: float | None
    band_hz: list[float] | None


@dataclass(frozen=True, eq=False)
class UtteranceActivity:
    """The activations of a speech model at each frame of one utterance.

    `utterance_activity` returns it, and `SharedSpace.animate` draws it.

    Attributes:
        spectrogram: [bands, frames]: the input at the centre of each output frame.
        layers: By layer name, the activations as [frames, units].
        predicted: The predicted symbol at each frame. The blank is "".

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from lightning_neurogram import utterance_activity
        >>> model = nn.Sequential(nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Conv1d(16, 4, 1))
        >>> activity = utterance_activity(model, torch.utils.data.TensorDataset(torch.randn(4, 8, 50)))
        >>> activity.spectrogram.shape, activity.layers["1"].shape, len(activity.predicted)
        ((8, 48), (48, 16), 48)
    """

    spectrogram: np.ndarray
    layers: dict[str, np.ndarray]
    predicted: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class LayerProfile:
    """The mean activations of one layer for each group of examples, and statistics of its units.

    `profiles[layer_name]` gives it. A *unit* is a neuron of a dense layer or a channel of a convolution. A group's
    *profile* is its mean activation minus a baseline, by default the mean over the groups. The rows of an empty group
    are NaN.

    Attributes:
        name: The name of the layer.
        table: The groups' names, sizes and scores.
        values: [groups, units]: the profile, with one number for each unit. A topographic map shows one row.
        activity: [groups, units]: the mean of the positive part of the activations, with no baseline subtracted.
        baseline: [units]: what was subtracted from the mean activations to give `values`.
        dead: [units]: True for a unit whose activation never varies.
        rare: [units]: True for a unit that fires on under 1% of the examples and on under half of every group. Its low
            entropy means little.
        error: [groups]: the sampling error of each row of `values`, relative to its norm. It is measured between two
            halves of the group. For confidence and confusion groups it is estimated from the first grouping.
        maps: [groups, units, *positions]: the profile with its positions, as feature maps. None for a dense layer, and
            for a snapshot that did not keep them.
        summed: Whether `sensitivity` weights each group by its size, as `Options(sensitivity="sum")` asks.
        spectrogram: The units of the axes, for the input of a speech model. None for other layers.
        separation: The accuracy of a linear classifier that predicts the first grouping's groups from this layer, on
            examples that it was not fitted on. NaN if it was not measured, as for the next two.
        effective_rank: The number of directions in which the examples' activations vary.
        weight_change: How far the weights between the previous layer and this one have moved since the last snapshot,
            relative to their norm.
        aligned: Whether each example's feature maps were shifted to put its most salient position at the centre. None
            for a run stored in format 1.
        map_error: [groups]: like `error`, for the whole `maps` of the input. None for other layers.
        layout: [units, 2]: the position of each unit on the map, if this comes from a stored snapshot.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> layer = compute_profiles(*demo.trained())["conv.relu"]
        >>> layer.values.shape, layer.nap.shape
        ((10, 64), (10, 64, 6, 6))
        >>> bool(abs(layer.values.mean(axis=0)).max() < 1e-5)  # The mean over the groups was subtracted.
        True
        >>> most_selective = layer.entropy.argsort()[:5]
        >>> figure = layer.plot(group="3")
    """

    name: str
    table: GroupTable
    values: np.ndarray
    activity: np.ndarray
    baseline: np.ndarray
    dead: np.ndarray
    rare: np.ndarray
    error: np.ndarray
    maps: np.ndarray | None = None
    summed: bool = False
    spectrogram: Spectrogram | None = None
    separation: float = np.nan
    effective_rank: float = np.nan
    weight_change: float = np.nan
    aligned: bool | None = False
    map_error: np.ndarray | None = None
    layout: np.ndarray | None = None

    @property
    def nap(self) -> np.ndarray:
        """[groups, units, *positions]: the neuron activation profile. It is `maps` if they exist, else `values`."""
        return self.values if self.maps is None else self.maps

    @property
    def units(self) -> int:
        """The number of units."""
        return int(self.values.shape[1])

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """[groups, units]: each group's share of a unit's `activity`. Each column sums to 1; an empty group has 0."""
        filled = self.table.filled[:, None]
        activity = np.where(filled, self.activity * (self.table.weights[:, None] if self.summed else 1), 0)
        activity = np.where(activity.sum(0) > 0, activity, filled)
        return (activity / activity.sum(0).clip(min=np.finfo(np.float32).tiny)).astype(np.float32)

    @cached_property
    def entropy(self) -> np.ndarray:
        """[units]: the entropy of each unit's `sensitivity`, scaled to [0, 1].

        It is 0 for a unit that responds to one group only, and 1 for one that responds to all alike or is dead. It is
        NaN if fewer than two groups have examples.
        """
        groups = int(self.table.filled.sum())
        if groups < 2:
            return np.full(self.units, np.nan, np.float32)
        shares = self.sensitivity
        entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(0) / np.log(groups)
        return np.where(self.dead, 1, entropy.clip(0, 1)).astype(np.float32)

    @cached_property
    def noise(self) -> np.ndarray:
        """[groups]: the expected Euclidean distance of each row of `values` from what unlimited data would give."""
        return fading.pooled_noise(self.values, self.error, self.table.counts)

    @cached_property
    def strength(self) -> np.ndarray:
        """[groups]: the share of its colour that each map is drawn with, from 1 down to 0.1 for a noisy one."""
        is_few = self.table.is_matrix & (self.table.counts < fading.FEWEST_EXAMPLES)
        return np.where(is_few, fading.STRENGTHS[-1], fading.strength(self.noise, self.values))

    @property
    def nap_strength(self) -> np.ndarray:
        """[groups]: like `strength`, for pictures of the whole `nap`."""
        if self.maps is None:
            return self.strength
        if self.map_error is None:
            return np.ones(len(self.values))
        flat = self.maps.reshape(len(self.maps), -1)
        return fading.strength(fading.pooled_noise(flat, self.map_error, self.table.counts_in_maps), flat)

    def plot(
        self,
        kind: LayerPlot = "maps",
        layout: str | np.ndarray | None = None,
        views: Views | None = None,
        *,
        group: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draws this layer, and returns the matplotlib figure.

        `kind` is "maps", "clusters" or "heat_map". `Profiles.plot` describes those, and `layout`, `views`, `group` and
        `ax`.
        """
        return plotting.backend().plot_layer(self, kind, layout, views or Views(), group, ax)

    def __repr__(self) -> str:
        return f"LayerProfile({self.name!r}, {len(self.values)} groups, {self.summary()})"

    def summary(self) -> str:
        """Returns one line of text with the layer's size, dead units, mean entropy and separation."""
        positions = f" of {' x '.join(map(str, self.nap.shape[2:]))}" if self.nap.ndim > 2 else ""
        apart = "" if np.isnan(self.separation) else f", separation {self.separation:.0%}"
        return f"{self.units} units{positions}, {self.dead.sum()} dead, mean entropy {self.entropy.mean():.2f}{apart}"


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The results of a snapshot that are the same under every grouping. `Profiles.diagnosis` gives it.

    `Profiles` has properties for all but `scores`.

    Attributes:
        findings: The findings, or a function that computes them on first use. None if the checks were not run.
        examples: The model's results on each held-out example.
        training: The profiles of a sample of training examples.
        scores: The loss and the error of the whole model.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> diagnosis = compute_profiles(*demo.trained()).diagnosis
        >>> bool(abs(diagnosis.scores.error - diagnosis.examples["error"].mean()) < 1e-6)
        True
    """

    findings: Callable[[], list[Finding]] | list[Finding] | None = None
    examples: ExampleTable | None = None
    training: "Profiles | None" = None
    scores: Scores = field(default_factory=Scores)


class Profiles(Mapping[str, LayerProfile]):
    """A mapping from layer names to `LayerProfile`s, in the order in which the layers run.

    `compute_profiles` returns it, and `run[step]` reads it from a stored run. A *grouping* is a way to sort the
    examples into groups, such as by label. A `Profiles` shows one grouping, at first the first that was asked for, and
    `by` switches to another.

    Args:
        by_grouping: For each grouping, the profiles by layer name.
        diagnosis: The findings, the table of examples and the scores.
        chosen: The index of the grouping to show.

    Attributes:
        layers: The profiles by layer name, as a dict.
        table: The groups' names, sizes and scores.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, groups=["label", "confusion"])
        >>> list(profiles), profiles.groups[:3], int(profiles.counts.sum())
        (['conv.relu', 'dense.relu'], ['0', '1', '2'], 718)
        >>> profiles["dense.relu"].values.shape, profiles.by("confusion")["dense.relu"].values.shape
        ((10, 128), (100, 128))
        >>> figure = profiles.plot("dense.relu")  # A map for each digit.
    """

    def __init__(
        self, by_grouping: list[dict[str, LayerProfile]], diagnosis: Diagnosis | None = None, chosen: int = 0
    ) -> None:
        self._by_grouping, self.diagnosis = by_grouping, diagnosis or Diagnosis()
        self.layers = by_grouping[chosen]
        self.table = _table_of(self.layers)

    @property
    def grouping(self) -> str:
        """The name of the grouping that is shown, such as "label"."""
        return self.table.grouping

    @property
    def groupings(self) -> list[str]:
        """The names of all groupings that `by` can switch to."""
        return [_table_of(layers).grouping for layers in self._by_grouping]

    @property
    def groups(self) -> list[str]:
        """The names of the groups, in the order of the arrays' rows."""
        return self.table.names

    @property
    def counts(self) -> np.ndarray:
        """[groups]: the number of examples in each group."""
        return self.table.counts

    @property
    def hidden(self) -> dict[str, LayerProfile]:
        """The profiles by layer name, without the layer "input"."""
        return {name: layer for name, layer in self.items() if name != INPUT}

    @property
    def layer_sensitivity(self) -> np.ndarray:
        """[hidden layers, groups]: the mean sensitivity of each layer's units."""
        return np.array([layer.sensitivity.mean(1) for layer in (self.hidden or self).values()])

    @property
    def network_sensitivity(self) -> np.ndarray:
        """[groups]: the mean of `layer_sensitivity` over the layers."""
        return self.layer_sensitivity.mean(0)

    @property
    def findings(self) -> list[Finding] | None:
        """The problems and notes, the most serious first. None for a stored snapshot that was not checked."""
        if callable(findings := self.diagnosis.findings):
            self.diagnosis = replace(self.diagnosis, findings=(findings := findings()))
        return findings

    @property
    def examples(self) -> ExampleTable | None:
        """The model's results on each example behind these profiles. For a stored run, use `Run.examples`."""
        table = self.diagnosis.examples
        if table is None or self.grouping not in list(table.members)[1:]:
            return table
        members = {self.grouping: table.members[self.grouping], **table.members}  # `of_group` defaults to the first.
        return ExampleTable(table, table.class_names, members, table.inputs)

    @property
    def training(self) -> "Profiles | None":
        """The profiles of a sample of training examples, under the first grouping. None if no such sample was run.

        They use the baseline of the held-out profiles, so `training[layer].values - self[layer].values` is the gap
        between training and held-out data.
        """
        return self.diagnosis.training

    def by(self, grouping: str) -> "Profiles":
        """Returns the same layers under another `grouping`.

        Raises:
            NeurogramError: If it is not one of `groupings`.
        """
        if grouping not in self.groupings:
            raise UnknownName("grouping", grouping, self.groupings)
        return Profiles(self._by_grouping, self.diagnosis, self.groupings.index(grouping))

    def with_layers(self, by_grouping: list[dict[str, LayerProfile]]) -> "Profiles":
        """Returns profiles with the layers of `by_grouping`, under the first grouping, and this diagnosis."""
        return Profiles(by_grouping, self.diagnosis)

    def with_diagnosis(self, diagnosis: Diagnosis) -> "Profiles":
        """Returns the same layers, under the first grouping, with another `diagnosis`."""
        return Profiles(self._by_grouping, diagnosis)

    def with_measures(self, by_layer: Mapping[str, Mapping[str, float]]) -> "Profiles":
        """Returns a copy with new values for `separation`, `effective_rank` or `weight_change`.

        Args:
            by_layer: For each layer that changes, the new values by attribute name.
        """
        return self.with_layers(
            [
                {name: replace(layer, **by_layer.get(name, {})) for name, layer in layers.items()}  # type: ignore[arg-type]
                for layers in self._by_grouping
            ]
        )

    def plot(
        self,
        layer: str | None = None,
        kind: ProfilesPlot = "maps",
        layout: str | np.ndarray | None = None,
        views: Views | None = None,
        *,
        group: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draws one layer or all layers with matplotlib.

        The kinds that show one layer are:

        - "maps": A topographic map for each group. Red units are more active than the baseline, and blue ones less.
        - "training": The maps of training examples, those of held-out examples, and their difference.
        - "clusters": The distances between the groups' profiles, with a dendrogram.
        - "heat_map": The profile as a matrix of groups by units.

        The kinds that show all layers are:

        - "layers": A row of maps for each layer.
        - "entropy": Each layer's entropies, sorted.
        - "silhouette": How clearly the groups form clusters, by layer.
        - "sensitivity": Each group's `network_sensitivity`.
        - "depth": The groups whose sensitivity rises or falls most from the first layer to the last.
        - "distribution": For each group, each layer's sensitivities, sorted.

        Args:
            layer: The layer to show, for the kinds that show one. By default the last.
            kind: What to draw; see above.
            layout: Where the units go on a map: a method of `compute_layout`, or [units, 2] coordinates. By default a
                stored snapshot's own layout, or else "disc".
            views: Settings such as `Views(style="scatter")`.
            group: With "maps", the name of the only group to draw.
            ax: Matplotlib axes to draw into. This works with `group`, and for the kinds that are a single chart.

        Returns:
            The figure. Save it with `savefig`; a notebook shows it without pyplot.

        Raises:
            NeurogramError: If a name is unknown, if `ax` is given for a figure of several panels, or if "training" is
                asked of a snapshot without training examples.
        """
        return plotting.backend().plot_profiles(self, layer, kind, layout, views or Views(), group, ax)

    def __getitem__(self, layer: str) -> LayerProfile:
        if layer not in self.layers:
            raise UnknownName("layer", layer, self.layers)
        return self.layers[layer]

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        rest = [name for name in self.groupings if name != self.grouping]
        others = f"; also by {', '.join(rest)}" if rest else ""
        if self.table.map_counts is not None:
            others = f", with feature maps of {self.table.map_counts.sum()}{others}"
        title = f"Profiles by {self.grouping} ({shortlist(self.groups)}) of {self.counts.sum()} examples{others}"
        return "\n".join([title, *(f"  {name}: {layer.summary()}" for name, layer in self.items())])


def _table_of(layers: dict[str, LayerProfile]) -> GroupTable:
    return next(iter(layers.values())).table
