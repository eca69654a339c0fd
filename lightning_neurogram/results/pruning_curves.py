"""What pruning costs on one model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lightning_neurogram.results import plotting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ONE_POINT = 0.01


@dataclass(frozen=True)
class Pruned:
    """One smaller model. `kept` lists, by layer, the units that it still has."""

    criterion: str
    refitted: bool
    amount: float
    accuracy: float
    parameters: int
    kept: dict[str, list[int]]

    @property
    def method(self) -> str:
        return self.criterion + ", refitted" * self.refitted


@dataclass(frozen=True, repr=False)
class PruningCurves:
    """`accuracy` and `parameters` are the whole model's; `units` are those of the layers that can shrink."""

    accuracy: float
    parameters: int
    units: dict[str, int]
    left_alone: dict[str, str]
    points: list[Pruned]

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
                if point.accuracy < self.accuracy - loss - 1e-9:
                    break
                good.append(point)
        return max(good, key=lambda point: (point.amount, point.accuracy), default=None)

    def plot(self, kind: str = "accuracy") -> "Figure":
        """Its "accuracy" against the share removed, or what "remains" of each layer."""
        return plotting.backend().plot_pruning(self, kind)

    def __repr__(self) -> str:
        lines = [
            f"PruningCurves of {sum(self.units.values())} units in {len(self.units)} layers, from {self.accuracy:.1%}"
        ]
        for method, points in self.by_method().items():
            lines.append(f"  {method}: " + ", ".join(f"{point.accuracy:.1%} at {point.amount:.0%}" for point in points))
        return "\n".join(lines + [f"  left alone: {name} ({reason})" for name, reason in self.left_alone.items()])
