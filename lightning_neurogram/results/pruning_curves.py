"""What pruning costs on one model."""

from dataclasses import dataclass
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
    """One smaller model. `kept` lists, by layer, the units that it still has."""

    criterion: str
    refitted: bool
    amount: float
    score: float
    parameters: int
    kept: dict[str, list[int]]

    @property
    def accuracy(self) -> float:
        """A classifier's `score`."""
        return self.score

    @property
    def method(self) -> str:
        return self.criterion + ", refitted" * self.refitted


@dataclass(frozen=True, repr=False)
class PruningCurves:
    """`score` and `parameters` are the whole model's; `units` are those of the layers that can shrink."""

    score: float
    parameters: int
    units: dict[str, int]
    left_alone: dict[str, str]
    points: list[Pruned]
    measure: Measure = ACCURACY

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
