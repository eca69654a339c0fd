"""The metric that pruning scores a model by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    """The metric that a model is scored by when it is pruned. `PruningCurves.measure` gives it.

    Attributes:
        name: "accuracy", "overlap", "perplexity", "loss" or "squared error".
        is_share: True for a score from 0 to 1 where higher is better, such as accuracy. False where lower is better.

    Example:
        >>> from lightning_neurogram import Measure
        >>> accuracy, loss = Measure("accuracy", is_share=True), Measure("loss")
        >>> accuracy.cost_text(accuracy.cost(before=0.95, after=0.93), margin=0.005)
        '2.0 ± 0.5 points'
        >>> loss.cost(before=2.0, after=2.5)
        0.25
    """

    name: str
    is_share: bool = False

    def cost(self, before: float, after: float) -> float:
        """Returns how much worse the score `after` is than the score `before`.

        For a share it is the difference, so 0.01 is one point. Otherwise it is the relative rise, so 0.01 is 1%.
        """
        return before - after if self.is_share else (after - before) / max(abs(before), 1e-30)

    def text(self, score: float) -> str:
        """Formats a `score`, such as "93.1%" for a share or "0.2314" for a loss."""
        return f"{score:.1%}" if self.is_share else f"{score:.4g}"

    def cost_text(self, cost: float, margin: float | None) -> str:
        """Formats a `cost` in points or percent, with its `margin` of error if that is known and below 1."""
        give_or_take = f" \u00b1 {100 * margin:.1f}" if margin is not None and margin < 1 else ""
        return f"{round(100 * cost, 1) + 0.0:.1f}{give_or_take}{' points' if self.is_share else '%'}"

    @property
    def tolerance(self) -> str:
        """A cost of 0.01 in words, such as "one point" or "1% of the loss"."""
        return "one point" if self.is_share else f"1% of the {self.name}"

    @property
    def axis(self) -> str:
        """The label of a chart's axis, such as "accuracy (%)"."""
        return self.name + " (%)" * self.is_share


ACCURACY, OVERLAP = Measure("accuracy", is_share=True), Measure("overlap", is_share=True)
PERPLEXITY, LOSS, SQUARED_ERROR = Measure("perplexity"), Measure("loss"), Measure("squared error")
