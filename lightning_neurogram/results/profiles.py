"""What a snapshot gives: a profile for each layer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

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


@dataclass(frozen=True)
class Spectrogram:
    """What the axes of a frame model's input profile mean, as far as that is known."""

    step_ms: float | None
    band_hz: list[float] | None


@dataclass(frozen=True, eq=False)
class UtteranceActivity:
    """`spectrogram` is [bands, frames], each of `layers` [frames, units], and `predicted` a symbol for each frame."""

    spectrogram: np.ndarray
    layers: dict[str, np.ndarray]
    predicted: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class LayerProfile:
    """One layer under one grouping. An empty group's rows are NaN, and its sensitivity is 0.

    Attributes:
        values: [groups, units]: what a map colours.
        activity: [groups, units]: the mean positive part of the activations, as they are.
        baseline: [units]: what normalising took from the mean activations.
        dead: [units]: the unit never varies.
        rare: [units]: the unit hardly ever fires, so its entropy is low by accident.
        error: [groups]: how far a group's values are from their limit, relative to their size, by split halves.
            For confidence and confusion cells, it is estimated from the first grouping's.
        maps: [groups, units, *positions]; None for a dense layer, and where the feature maps were not kept.
        summed: Sensitivity counts a group by its size, as Sim does.
        separation: The accuracy with which a linear read-out of the layer tells the first grouping's groups apart, on
            examples that it was not fitted on. Like the next two, it is NaN where it was not measured.
        effective_rank: The number of directions in which the examples differ.
        weight_change: How far the weights since the layer before have moved since the last snapshot, over their size.
        aligned: Each example's feature map was moved so that its most salient place is the centre. None in a run of
            format 1, which did not store that.
        map_error: [groups]: as `error`, for the whole `maps` of the input. None for other layers.
        layout: [units, 2]: where a stored snapshot had its units.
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
        """[groups, units, *positions]: the normalised neuron activation profile."""
        return self.values if self.maps is None else self.maps

    @property
    def units(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """[groups, units]: each group's share of a unit's activity."""
        filled = self.table.filled[:, None]
        activity = np.where(filled, self.activity * (self.table.weights[:, None] if self.summed else 1), 0)
        activity = np.where(activity.sum(0) > 0, activity, filled)
        return (activity / activity.sum(0).clip(min=np.finfo(np.float32).tiny)).astype(np.float32)

    @cached_property
    def entropy(self) -> np.ndarray:
        """[units]: from 0, for a unit that answers to one group, to 1. NaN with fewer than two groups."""
        groups = int(self.table.filled.sum())
        if groups < 2:
            return np.full(self.units, np.nan, np.float32)
        shares = self.sensitivity
        entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(0) / np.log(groups)
        return np.where(self.dead, 1, entropy.clip(0, 1)).astype(np.float32)

    @cached_property
    def noise(self) -> np.ndarray:
        """[groups]: the length by which each group's values are expected to be off."""
        return fading.pooled_noise(self.values, self.error, self.table.counts)

    @cached_property
    def strength(self) -> np.ndarray:
        """[groups]: the share of its colour that each map is drawn with; less within its sampling error."""
        is_few = self.table.is_matrix & (self.table.counts < fading.FEWEST_EXAMPLES)
        return np.where(is_few, fading.STRENGTHS[-1], fading.strength(self.noise, self.values))

    @property
    def nap_strength(self) -> np.ndarray:
        """As `strength`, for pictures of the whole `nap`."""
        if self.maps is None or self.map_error is None:
            return self.strength if self.maps is None else np.ones(len(self.values))
        flat, table = self.maps.reshape(len(self.maps), -1), self.table
        counts = table.counts if table.map_counts is None else table.map_counts
        return fading.strength(fading.pooled_noise(flat, self.map_error, counts), flat)

    def plot(
        self,
        kind: str = "maps",
        layout: str | np.ndarray | None = None,
        views: Views | None = None,
        *,
        group: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """As `Profiles.plot`, for this layer."""
        return plotting.backend().plot_layer(self, kind, layout, views or Views(), group, ax)

    def __repr__(self) -> str:
        return f"LayerProfile({self.name!r}, {len(self.values)} groups, {self.summary()})"

    def summary(self) -> str:
        positions = f" of {' x '.join(map(str, self.nap.shape[2:]))}" if self.nap.ndim > 2 else ""
        apart = "" if np.isnan(self.separation) else f", separation {self.separation:.0%}"
        return f"{self.units} units{positions}, {self.dead.sum()} dead, mean entropy {self.entropy.mean():.2f}{apart}"


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What belongs to a snapshot as a whole, whichever grouping it is seen by. `findings` may be left until needed."""

    findings: Callable[[], list[Finding]] | list[Finding] | None = None
    examples: ExampleTable | None = None
    training: "Profiles | None" = None
    scores: Scores = field(default_factory=Scores)


class Profiles(Mapping[str, LayerProfile]):
    """Each layer's profile under one grouping, by layer name, in the order in which the layers run."""

    def __init__(
        self, by_grouping: list[dict[str, LayerProfile]], diagnosis: Diagnosis | None = None, chosen: int = 0
    ) -> None:
        self._by_grouping, self.diagnosis = by_grouping, diagnosis or Diagnosis()
        self.layers = by_grouping[chosen]
        self.table = _table_of(self.layers)

    @property
    def grouping(self) -> str:
        return self.table.grouping

    @property
    def groupings(self) -> list[str]:
        return [_table_of(layers).grouping for layers in self._by_grouping]

    @property
    def groups(self) -> list[str]:
        return self.table.names

    @property
    def counts(self) -> np.ndarray:
        return self.table.counts

    @property
    def hidden(self) -> dict[str, LayerProfile]:
        """The layers without the model's input."""
        return {name: layer for name, layer in self.items() if name != INPUT}

    @property
    def layer_sensitivity(self) -> np.ndarray:
        """[hidden layers, groups]: the mean of their units' sensitivities."""
        return np.array([layer.sensitivity.mean(1) for layer in (self.hidden or self).values()])

    @property
    def network_sensitivity(self) -> np.ndarray:
        """[groups]: the mean over the layers."""
        return self.layer_sensitivity.mean(0)

    @property
    def findings(self) -> list[Finding] | None:
        """What the maps suggest, gravest first. None for a stored snapshot that was not examined."""
        if callable(findings := self.diagnosis.findings):
            self.diagnosis = replace(self.diagnosis, findings=(findings := findings()))
        return findings

    @property
    def examples(self) -> ExampleTable | None:
        """A row for each example behind these profiles. Of a stored run, see `Run.examples`."""
        return self.diagnosis.examples

    @property
    def training(self) -> "Profiles | None":
        """The profiles of a sample of training examples under the first grouping, if it was run at this snapshot.

        They have the baseline of the held-out ones, so `training[layer].values - self[layer].values` is the gap.
        """
        return self.diagnosis.training

    def by(self, grouping: str) -> "Profiles":
        """The same layers under another grouping that was asked for."""
        if grouping not in self.groupings:
            raise UnknownName("grouping", grouping, self.groupings)
        return Profiles(self._by_grouping, self.diagnosis, self.groupings.index(grouping))

    def with_layers(self, by_grouping: list[dict[str, LayerProfile]]) -> "Profiles":
        """Other profiles with the same diagnosis."""
        return Profiles(by_grouping, self.diagnosis)

    def with_diagnosis(self, diagnosis: Diagnosis) -> "Profiles":
        return Profiles(self._by_grouping, diagnosis)

    def with_measures(self, by_layer: Mapping[str, Mapping[str, float]]) -> "Profiles":
        """With these values for `separation`, `effective_rank` or `weight_change`."""
        return self.with_layers(
            [
                {name: replace(layer, **by_layer.get(name, {})) for name, layer in layers.items()}  # type: ignore[arg-type]
                for layers in self._by_grouping
            ]
        )

    def plot(
        self,
        layer: str | None = None,
        kind: str = "maps",
        layout: str | np.ndarray | None = None,
        views: Views | None = None,
        *,
        group: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """A figure of one layer, by default the last, or of all layers.

        Args:
            layer: For the kinds that show one.
            kind: "maps", "training", "clusters" or "heat_map"; of all layers, "layers", "entropy", "silhouette",
                "sensitivity", "depth" or "distribution".
            layout: A method's name, or [units, 2] coordinates. By default a stored snapshot's own, or else "disc".
            views: How maps are drawn.
            group: With "maps", draw this group's alone.
            ax: Draw into these axes, and return their figure. For one map, and for the kinds that are one chart.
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
