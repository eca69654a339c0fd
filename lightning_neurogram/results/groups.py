"""The groups of one grouping, with their sizes and the model's score on each."""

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
BELOW, FROM = "< ", "\u2265 "  # How the names of a regression's first and last range begin.


def product_names(axes: Sequence[Sequence[str]]) -> list[str]:
    """Names every combination of one name from each axis, such as "cat, right". The last axis varies fastest."""
    return [", ".join(parts) for parts in itertools.product(*axes)]


def in_digits(value: float, digits: int) -> str:
    """Formats a number with that many significant digits. Large ones, such as prices or years, keep all of theirs."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


@dataclass(frozen=True, eq=False)
class GroupTable:
    """The groups of one grouping, with their sizes and the model's score on each.

    `Profiles.table` gives it. Its arrays have one entry for each group, in the order of `names`.

    Attributes:
        grouping: The name of the grouping, such as "label".
        axes: The names that the groups are made of. Most groupings have one axis. "confusion" has two, the label and
            the prediction, and a group for each combination.
        counts: The number of examples in each group that were run through the model.
        weights: The number of held-out examples that those represent. It is above `counts` if they are a subsample.
        squared_weights: The sum of the examples' squared weights. `weights**2 / squared_weights` is the effective
            sample size.
        accuracy: The share that is predicted right. NaN without labels or predictions.
        confidence: The mean probability of the predicted class.
        examples: With `Options(example_inputs=True)`, a small RGB picture of one input for each group that is not
            empty. See `example_of`.
        map_counts: The number of examples behind the feature maps, if those come from fewer than `counts`; else None.
        mean_error: For a regression, the mean absolute error; else None.
        order: The groups' indices in the order in which their maps are shown, with similar maps next to each other.
            None if no such order was computed.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> table = compute_profiles(*demo.trained(), groups=["label", "confusion"]).by("confusion").table
        >>> table.shape, table.names[:3]
        ((10, 10), ['0, 0', '0, 1', '0, 2'])
        >>> matrix = table.counts.reshape(table.shape)  # A row for each label, a column for each prediction.
        >>> int(matrix.sum()), bool(matrix.trace() > 0.9 * matrix.sum())
        (718, True)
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
        """The name of each group. With several axes, the parts are joined by commas and the last varies fastest."""
        return product_names(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each of the `axes`."""
        return tuple(map(len, self.axes))

    @property
    def filled(self) -> np.ndarray:
        """[groups]: True for each group that has examples."""
        return self.counts > 0

    @property
    def counts_in_maps(self) -> np.ndarray:
        """[groups]: the number of examples behind the feature maps: `map_counts` if that is set, else `counts`."""
        return self.counts if self.map_counts is None else self.map_counts

    @property
    def has_own_order(self) -> bool:
        """Whether the groups have a natural order, as the cells of a matrix and a regression's ranges do."""
        return len(self.axes) > 1 or (self.names[0][:2], self.names[-1][:2]) == (BELOW, FROM)

    @property
    def is_matrix(self) -> bool:
        """Whether the maps are drawn in rows and columns, as those by confidence and by confusion are."""
        return self.grouping in (CONFIDENCE, CONFUSION) and len(self.axes) > 1

    def score_of(self, groups: int | np.ndarray, brief: bool = False) -> str:
        """Formats the accuracy, or a regression's mean error, of one group or of several together.

        Args:
            groups: The index of a group, or an array of indices.
            brief: Give the number alone: "93%" instead of "93% right", and "1.2" instead of "MAE 1.23".

        Returns:
            The text, which is empty if the score is not known.
        """
        column = self.accuracy if self.mean_error is None else self.mean_error
        scores, weights = np.atleast_1d(column[groups], self.weights[groups])
        if not (known := np.isfinite(scores) & (weights > 0)).any():
            return ""
        score = np.average(scores[known], weights=weights[known])
        if self.mean_error is not None:
            return in_digits(score, 2) if brief else f"MAE {in_digits(score, 3)}"
        return f"{score:.0%}" + " right" * (not brief)

    @cached_property
    def score_texts(self) -> list[str]:
        """`score_of` each group."""
        return [self.score_of(group) for group in range(len(self.counts))]

    def example_of(self, group: int) -> np.ndarray | None:
        """Returns the picture in `examples` for the `group` with that index, or None if it has none."""
        return None if self.examples is None or not self.counts[group] else self.examples[self.filled[:group].sum()]
