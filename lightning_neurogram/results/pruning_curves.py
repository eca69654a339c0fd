"""What pruning costs on one model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from lightning_neurogram.results import plotting
from lightning_neurogram.results.measure import ACCURACY, Measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ONE_POINT = 0.01


@dataclass(frozen=True)
class Pruned:
    """One smaller model.

    Attributes:
        amount: The share of the units that was removed.
        kept: By the path of the layer that makes them, the units that it still has.
        margin: Half of the 95% interval of its cost.
        speedup: It takes so many times fewer operations. This and `margin` are None in a run of format 1.
    """

    criterion: str
    refitted: bool
    amount: float
    score: float
    parameters: int
    kept: dict[str, list[int]]
    margin: float | None = None
    speedup: float | None = None

    @property
    def accuracy(self) -> float:
        """A classifier's `score`."""
        return self.score

    @property
    def method(self) -> str:
        return self.criterion + ", refitted" * self.refitted


@dataclass(frozen=True, repr=False)
class PruningCurves:
    """Smaller copies of a model, and how well each does.

    Attributes:
        score: The whole model's, as are `parameters`.
        units: By the path of each layer that can shrink.
        left_alone: Why each other layer cannot.
        maps: For each of the former, the names of the maps that show its units. The first stands for it in lists.
        examples: How many were scored.
    """

    score: float
    parameters: int
    units: dict[str, int]
    left_alone: dict[str, str]
    points: list[Pruned]
    measure: Measure = ACCURACY
    maps: dict[str, list[str]] = field(default_factory=dict)
    examples: int | None = None

    @property
    def accuracy(self) -> float:
        """A classifier's `score`."""
        return self.score

    def lines(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By method, from the whole model on: the percentages removed, and the scores in the measure's units."""
        scale = 100 if self.measure.is_share else 1
        return {
            method: (
                100 * np.array([0, *(p.amount for p in points)]),
                scale * np.array([self.score, *(p.score for p in points)]),
            )
            for method, points in self.by_method().items()
        }

    def by_method(self) -> dict[str, list[Pruned]]:
        rising = sorted(self.points, key=lambda point: point.amount)
        return {
            method: [p for p in rising if p.method == method] for method in dict.fromkeys(p.method for p in self.points)
        }

    def within(self, loss: float = ONE_POINT, method: str | None = None) -> Pruned | None:
        """The smallest model that loses at most `loss`, as all the larger ones of its method do."""
        good = []
        for name, points in self.by_method().items():
            for point in points if method in (None, name) else ():
                if not self.measure.cost(self.score, point.score) <= loss + 1e-9:
                    break
                good.append(point)
        return max(good, key=lambda point: (point.amount, -self.measure.cost(self.score, point.score)), default=None)

    def removable(self, point: Pruned | None = None) -> dict[str, list[int]]:
        """By layer, named as its maps are, the units that a point lacks; by default, `within()`. `prune` takes it."""
        point = point or self.within()
        lists = {
            self.name_of(layer): sorted(set(range(self.units[layer])) - set(kept))
            for layer, kept in (point.kept if point else {}).items()
        }
        return {name: units for name, units in lists.items() if units}

    def name_of(self, layer: str) -> str:
        return next(iter(self.maps.get(layer, ())), layer)

    def named_as(self, shown: Collection[str]) -> "PruningCurves":
        """For a run that has the maps of these layers."""
        maps = {layer: sorted(names, key=lambda name: name not in shown) for layer, names in self.maps.items()}
        return replace(self, maps=maps)

    def plot(self, kind: str = "accuracy", *, ax: "Axes | None" = None) -> "Figure":
        """Its "accuracy", or whatever the score is, against the share removed, or what "remains" of each layer."""
        return plotting.backend().plot_pruning(self, kind, ax)

    def __repr__(self) -> str:
        text, units = self.measure.text, sum(self.units.values())
        lines = [
            f"PruningCurves of {units} units in {len(self.units)} layers; {self.measure.name} from {text(self.score)}"
        ]
        for method, points in self.by_method().items():
            lines.append(f"  {method}: " + ", ".join(f"{text(point.score)} at {point.amount:.0%}" for point in points))
        return "\n".join(lines + [f"  left alone: {name} ({reason})" for name, reason in self.left_alone.items()])
