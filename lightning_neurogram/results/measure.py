"""What a model is scored by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    """A share, such as accuracy, is better when it is higher. Any other, such as a loss, is better when it is lower."""

    name: str
    is_share: bool = False

    def cost(self, before: float, after: float) -> float:
        """What a share has lost, or the part by which another has grown."""
        return before - after if self.is_share else (after - before) / max(abs(before), 1e-30)

    def text(self, score: float) -> str:
        return f"{score:.1%}" if self.is_share else f"{score:.4g}"

    def cost_text(self, cost: float, margin: float | None) -> str:
        give_or_take = f" \u00b1 {100 * margin:.1f}" if margin is not None and margin < 1 else ""
        return f"{round(100 * cost, 1) + 0.0:.1f}{give_or_take}{' points' if self.is_share else '%'}"

    @property
    def tolerance(self) -> str:
        """A cost of 0.01, in words."""
        return "one point" if self.is_share else f"1% of the {self.name}"

    @property
    def axis(self) -> str:
        return self.name + " (%)" * self.is_share


ACCURACY, OVERLAP = Measure("accuracy", is_share=True), Measure("overlap", is_share=True)
PERPLEXITY, LOSS, SQUARED_ERROR = Measure("perplexity"), Measure("loss"), Measure("squared error")
