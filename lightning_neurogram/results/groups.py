"""The groups of one grouping, and how the model fared on each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

CONFIDENCE = "confidence"
CONFUSION = "confusion"
RANDOM = "random"
CONFIDENCE_BINS = [f"{tenth / 10:.1f}-{(tenth + 1) / 10:.1f}" for tenth in range(10)]
OUTCOMES = ["right", "wrong"]
ALL_CLASSES = "all"
BELOW, FROM = "< ", "\u2265 "


def product_names(axes: Sequence[Sequence[str]]) -> list[str]:
    return [", ".join(parts) for parts in itertools.product(*axes)]


def in_digits(value: float, digits: int) -> str:
    """With so many that count; a price or a year has all of its own."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


@dataclass(frozen=True, eq=False)
class GroupTable:
    """One entry per group in each array. The groups are the product of `axes`, the last of which runs fastest.

    Attributes:
        counts: Examples in the sample.
        weights: Held-out examples that those stand for.
        squared_weights: The sum of their squared weights, which says what an estimate from them is worth.
        accuracy: The share that is predicted right; NaN without labels or predictions.
        confidence: The mean probability of the prediction.
        examples: If asked for, a small RGB picture of one input of each group that is not empty.
        map_counts: The examples behind the feature maps, where those come from a subsample.
        mean_error: For a regression, the mean absolute error.
        order: The groups' numbers in the order in which their maps are shown. None if that is their own,
            and in a run of format 1.
    """

    grouping: str
    axes: tuple[tuple[str, ...], ...]
    counts: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray
    accuracy: np.ndarray
    confidence: np.ndarray
    examples: np.ndarray | None = None
    map_counts: np.ndarray | None = None
    mean_error: np.ndarray | None = None
    order: np.ndarray | None = None

    @cached_property
    def names(self) -> list[str]:
        return product_names(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def filled(self) -> np.ndarray:
        return self.counts > 0

    @property
    def has_own_order(self) -> bool:
        """As the cells of a product have, and the ranges of a regression's target."""
        return len(self.axes) > 1 or (self.names[0][:2], self.names[-1][:2]) == (BELOW, FROM)

    @property
    def is_matrix(self) -> bool:
        """Its maps are shown in rows and columns."""
        return self.grouping in (CONFIDENCE, CONFUSION) and len(self.axes) > 1

    def score_of(self, groups: int | np.ndarray, brief: bool = False) -> str:
        """The accuracy or the mean error of these groups together, as text; empty if it is not known."""
        column = self.accuracy if self.mean_error is None else self.mean_error
        scores, weights = np.atleast_1d(column[groups], self.weights[groups])
        if not (known := np.isfinite(scores) & (weights > 0)).any():
            return ""
        score = np.average(scores[known], weights=weights[known])
        if self.mean_error is not None:
            return in_digits(score, 2) if brief else f"MAE {in_digits(score, 3)}"
        return f"{score:.0%}" + " right" * (not brief)

    def example_of(self, group: int) -> np.ndarray | None:
        return None if self.examples is None or not self.counts[group] else self.examples[self.filled[:group].sum()]
