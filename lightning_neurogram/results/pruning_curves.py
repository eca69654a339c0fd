"""What pruning costs: the scores of smaller copies of a model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from lightning_neurogram.results import plotting
from lightning_neurogram.results.measure import ACCURACY, Measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ONE_POINT = 0.01


@dataclass(frozen=True)
class Pruned:
    """The size and the score of one pruned copy of a model: one point of `PruningCurves`.

    It does not hold the model. To get that, pass `curves.removable(point)` to `prune`.

    Attributes:
        criterion: How the units were chosen, such as "redundancy".
        refitted: Whether the following layers were refitted to make up for the removed units.
        amount: The share of the units that was removed.
        score: Its score by `PruningCurves.measure`, such as an accuracy from 0 to 1.
        parameters: Its number of parameters.
        kept: The indices of the units that remain, by the path of the module that computes them.
        margin: Half the width of the 95% confidence interval of its cost. None for a run stored in format 1.
        speedup: The whole model's operations divided by this one's. None for a run stored in format 1.

    Example:
        >>> from lightning_neurogram import compare_pruning, demo
        >>> curves = compare_pruning(*demo.trained(), criteria=["random"], amounts=[0.5], refit=False)
        >>> (point,) = curves.points
        >>> point.method, {layer: len(units) for layer, units in point.kept.items()}
        ('random', {'conv': 32, 'dense': 64})
        >>> point.parameters < curves.parameters / 3
        True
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
        """Another name for `score`, for a classifier."""
        return self.score

    @property
    def method(self) -> str:
        """The criterion, followed by ", refitted" if it was. Points of one method form one curve."""
        return self.criterion + ", refitted" * self.refitted


@dataclass(frozen=True, repr=False)
class PruningCurves:
    """The scores of pruned copies of a model, for several amounts and methods.

    `compare_pruning` and `measure_pruning` return it, and `Run.pruning` has the one from the end of a fit.

    Attributes:
        score: The score of the whole model, by `measure`.
        parameters: The number of parameters of the whole model.
        units: The number of units of each layer that can be pruned, by the path of its module.
        left_alone: For each layer that cannot be pruned, the reason.
        points: The pruned copies that were measured.
        measure: The metric of the scores.
        maps: For each layer in `units`, the names in `Profiles` that show its units, such as "dense.relu" for "dense".
        examples: The number of examples that were scored, if that is known.

    Example:
        >>> from lightning_neurogram import compare_pruning, demo
        >>> curves = compare_pruning(*demo.trained(), criteria=["redundancy"], amounts=[0.1, 0.98], refit=False)
        >>> curves.measure.name, curves.units
        ('accuracy', {'conv': 64, 'dense': 128})
        >>> point = curves.within(loss=0.1)  # The smallest that loses at most ten points.
        >>> point.amount, sum(len(units) for units in curves.removable(point).values())
        (0.1, 19)
        >>> figure = curves.plot()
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
        """Another name for `score`, for a classifier."""
        return self.score

    def lines(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Returns each method's curve as two arrays: the percentage of units removed, and the score.

        Each curve starts with the whole model. A score that is a share, such as accuracy, is in percent.
        """
        scale = 100 if self.measure.is_share else 1
        return {
            method: (
                100 * np.array([0, *(p.amount for p in points)]),
                scale * np.array([self.score, *(p.score for p in points)]),
            )
            for method, points in self.by_method().items()
        }

    def by_method(self) -> dict[str, list[Pruned]]:
        """Returns the points of each method, from the least to the most removed."""
        rising = sorted(self.points, key=lambda point: point.amount)
        return {
            method: [p for p in rising if p.method == method] for method in dict.fromkeys(p.method for p in self.points)
        }

    def within(self, loss: float = ONE_POINT, method: str | None = None) -> Pruned | None:
        """Finds the smallest model that is within a given cost.

        A point counts only if all larger models of its method are within that cost too, so that one lucky score does
        not decide.

        Args:
            loss: The highest cost to accept. 0.01 is one point of accuracy or overlap, or 1% of any other measure.
            method: Look at this method only, such as "redundancy, refitted". By default at all of them.

        Returns:
            That point, or None if every point costs more.
        """
        good = []
        for name, points in self.by_method().items():
            for point in points if method in (None, name) else ():
                if not self.measure.cost(self.score, point.score) <= loss + 1e-9:
                    break
                good.append(point)
        return max(good, key=lambda point: (point.amount, -self.measure.cost(self.score, point.score)), default=None)

    def removable(self, point: Pruned | Literal["default"] | None = "default") -> dict[str, list[int]]:
        """Lists the units that a pruned copy lacks, in the form that `prune(remove=...)` takes.

        Args:
            point: One of `points`. By default that of `within()`. None, which `within` returns if every point costs too
                much, gives an empty dict.

        Returns:
            The indices of the units, by the layer's name in `Profiles`.
        """
        if isinstance(point, str):
            point = self.within()
        lists = {
            self.name_of(layer): sorted(set(range(self.units[layer])) - set(kept))
            for layer, kept in (point.kept if point else {}).items()
        }
        return {name: units for name, units in lists.items() if units}

    def name_of(self, layer: str) -> str:
        """Returns the name in `Profiles` of the `layer` with that module path, or the path if it has none."""
        return next(iter(self.maps.get(layer, ())), layer)

    def named_as(self, shown: Collection[str]) -> "PruningCurves":
        """Returns a copy in which `name_of` prefers the names in `shown`, the layers that a run has maps of."""
        maps = {layer: sorted(names, key=lambda name: name not in shown) for layer, names in self.maps.items()}
        return replace(self, maps=maps)

    def plot(self, kind: Literal["accuracy", "remains"] = "accuracy", *, ax: "Axes | None" = None) -> "Figure":
        """Draws the curves with matplotlib.

        Args:
            kind: "accuracy" draws the score, whatever its measure, against the share of units removed. "remains" draws
                how much of each layer is left at each amount.
            ax: Matplotlib axes to draw into. By default a new figure is made.

        Returns:
            The figure.
        """
        return plotting.backend().plot_pruning(self, kind, ax)

    def __repr__(self) -> str:
        text, units = self.measure.text, sum(self.units.values())
        lines = [
            f"PruningCurves of {units} units in {len(self.units)} layers; {self.measure.name} from {text(self.score)}"
        ]
        for method, points in self.by_method().items():
            lines.append(f"  {method}: " + ", ".join(f"{text(point.score)} at {point.amount:.0%}" for point in points))
        return "\n".join(lines + [f"  left alone: {name} ({reason})" for name, reason in self.left_alone.items()])
