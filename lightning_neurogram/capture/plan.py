"""The plan of a snapshot: which sums it keeps for each layer and grouping, within the memory budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lightning_neurogram.capture.alignment import Canvas
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.model.layers import Layer, Owners
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.results.groups import product_names
from lightning_neurogram.results.profiles import INPUT, Spectrogram

_FLOAT_BYTES = 4


def affordable_groups(layers: Sequence[Layer], options: Options) -> int:
    """How many groups with values only fit in a quarter of the budget."""
    return int(options.sums_mb * MEGABYTE / 4 / (2 * _FLOAT_BYTES * sum(layer.units for layer in layers)))


@dataclass(frozen=True)
class LayerPlan:
    """What is summed for one layer. An empty `canvas` means no feature maps; `masked` multiplies them by saliency."""

    layer: Layer
    canvas: Canvas
    masked: bool
    spectrogram: Spectrogram | None = None

    @classmethod
    def of(cls, layer: Layer, align: bool | str, mask: bool) -> "LayerPlan":
        moves = bool(align) and (not layer.tokens or align == "tokens")
        mask = mask and not isinstance(layer.fold, Owners)
        time = 0 if layer.axes[1] == 2 else len(layer.size) - 1
        moving = tuple(moves and size > 1 and (align != "time" or axis == time) for axis, size in enumerate(layer.size))
        return cls(layer, Canvas(layer.size, moving, layer.size), mask)

    def without_maps(self) -> "LayerPlan":
        return replace(self, canvas=Canvas((), (), ()), masked=False)

    def with_room_for(self, sizes: Sequence[tuple[int, ...]]) -> "LayerPlan":
        """A copy whose canvas is large enough for feature maps of all these sizes."""
        size = tuple(map(max, zip(*sizes, strict=True))) if sizes else self.canvas.size
        return replace(self, canvas=Canvas(size, self.canvas.moving, size))

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def units(self) -> int:
        return self.layer.units

    @property
    def needs_saliency(self) -> bool:
        return self.masked or any(self.canvas.moving)


@dataclass(frozen=True)
class GroupingPlan:
    """A grouping with its current groups.

    Attributes:
        axes: The groups' names. The groups are the product of these.
        values_only: Keep only each unit's mean and positive part, without feature maps or an error estimate. This
            saves memory for groupings with many groups, such as a confusion matrix.
    """

    grouping: Grouping
    axes: tuple[tuple[str, ...], ...]
    values_only: bool

    @property
    def name(self) -> str:
        return self.grouping.name

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def names(self) -> list[str]:
        return product_names(self.axes)

    @property
    def statistics(self) -> int:
        """The number of sums per group and unit; see `UnitSums.units`."""
        return 2 if self.values_only else 4

    def has_maps(self, layer: LayerPlan) -> bool:
        return not self.values_only and (bool(layer.canvas.size) or layer.masked)


@dataclass(frozen=True)
class Plan:
    """All the sums of a snapshot: one set for each pair of a layer and a grouping."""

    layers: Sequence[LayerPlan]
    groupings: Sequence[GroupingPlan]
    options: Options

    @property
    def bytes(self) -> int:
        """About how much memory the sums take."""
        return _FLOAT_BYTES * sum(
            grouping.size * layer.units * grouping.statistics
            + grouping.has_maps(layer)
            * grouping.size
            * (layer.canvas.cells + 1)
            * (layer.units * (1 + layer.masked + (layer.name == INPUT)) + 1)
            for grouping in self.groupings
            for layer in self.layers
        )

    @property
    def maps_only_place_units(self) -> bool:
        """Whether the feature maps serve only the layout of units, and are never shown. A subsample will then do."""
        shown = any(layer.masked or layer.name == INPUT for layer in self.layers) or self.options.aggregate != "mean"
        return not shown and self.has_maps

    @property
    def has_maps(self) -> bool:
        return any(layer.canvas.size or layer.masked for layer in self.layers)

    def without_maps(self) -> "Plan":
        return replace(self, layers=[layer.without_maps() for layer in self.layers])

    def within_budget(self) -> "Plan":
        """This plan, with its largest feature maps pooled until the sums fit."""
        plan, budget = self, self.options.sums_mb * MEGABYTE
        while plan.bytes > budget:
            layers = list(plan.layers)
            largest = max(range(len(layers)), key=lambda n: layers[n].units * (layers[n].canvas.cells - 1))
            canvas = layers[largest].canvas
            if canvas.cells == 1:
                groups = sum(grouping.size for grouping in self.groupings)
                raise NeurogramError(
                    f"One value per unit for {groups} groups takes {plan.bytes / MEGABYTE:.0f} MB of sums, and the "
                    f"budget is {self.options.sums_mb:g} MB. Name fewer layers, choose a few groups with "
                    "Only([...]), or raise Options(sums_mb=...)."
                )
            side = max(canvas.shape)
            layers[largest] = replace(layers[largest], canvas=canvas.pooled_to(min(side - 1, side * 9 // 10 + 1)))
            plan = replace(plan, layers=layers)
        return plan
