"""Compares training with held-out examples, class by class, in the inputs or in a layer.

A gap that all classes share suggests an input shift. A gap in one class alone suggests a shortcut.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence, class_means

_FEWEST_IN_A_CLASS, _MOST_TOKENS = 10, 1000
_SLIGHT = 0.08  # A smaller shift, or logarithm of the ratio of spreads, counts as no difference.


@dataclass(frozen=True, eq=False)
class Side:
    """The training or the held-out examples of a `Difference`.

    Attributes:
        values: [rows, cells]. A cell is a dimension of a layer's sketch, or of the pooled input.
        classes: Each row's class, renumbered from 0; -1 for a class that has too few examples on either side.
        count: The number of those classes.
    """

    values: np.ndarray
    classes: np.ndarray
    count: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.classes[self.classes >= 0], minlength=self.count)

    @cached_property
    def means(self) -> np.ndarray:
        known = self.classes >= 0
        return class_means(self.values[known], self.classes[known], self.count)

    @cached_property
    def variances(self) -> np.ndarray:
        """[classes, cells]: the variance within each class."""
        known = self.classes >= 0
        return class_means((self.values[known] - self.means[self.classes[known]]) ** 2, self.classes[known], self.count)


@dataclass(frozen=True, eq=False)
class Difference:
    """How training and held-out examples differ in one layer, or in the input.

    Attributes:
        labels: The original label of each class. It is [-1] if fewer than two classes have enough examples, and all
            rows are then treated as one class.
    """

    training: Side
    held_out: Side
    labels: np.ndarray

    @classmethod
    def of(cls, values: tuple[np.ndarray, np.ndarray], labels: tuple[np.ndarray, np.ndarray]) -> "Difference":
        """Both `values` and `labels` are pairs of (training, held-out)."""
        length = max(int(own.max(initial=0)) for own in labels) + 1
        sizes = np.min([np.bincount(own[own >= 0], minlength=length) for own in labels], 0)
        kept = np.flatnonzero(sizes >= _FEWEST_IN_A_CLASS)
        if len(kept) < 2:
            kept, classes = np.array([-1]), [np.zeros(len(own), int) for own in labels]
        else:
            numbers = np.full(length + 1, -1)
            numbers[kept] = np.arange(len(kept))
            classes = [numbers[own] for own in labels]
        scale = max(max(abs(own).max(initial=0) for own in values), 1e-30)  # So that no square overflows.
        training, held_out = (Side(own / scale, theirs, len(kept)) for own, theirs in zip(values, classes, strict=True))
        return cls(training, held_out, kept)

    @cached_property
    def gaps(self) -> np.ndarray:
        """[classes, cells]: the training mean minus the held-out mean."""
        return self.training.means - self.held_out.means

    @cached_property
    def errors(self) -> np.ndarray:
        """[classes, cells]: the sampling variance of the gaps."""
        return sum(side.variances / side.sizes[:, None] for side in (self.training, self.held_out))  # type: ignore[return-value]

    @cached_property
    def shared(self) -> np.ndarray:
        """[cells]: the median gap over the classes. With two classes, the smaller gap, or 0 if their signs differ."""
        gaps = np.r_[self.gaps, np.zeros_like(self.gaps[:1])] if len(self.gaps) == 2 else self.gaps
        return np.median(gaps, 0)

    @cached_property
    def shift(self) -> float:
        """The norm of the shared gap, corrected for sampling error, in standard deviations of the training examples."""
        by_chance = np.pi / 2 * self.errors.mean(0).sum() / len(self.gaps)  # The variance of a median.
        spread = self.training.values.var(0).sum()
        return float(np.sqrt(max(self.shared @ self.shared - by_chance, 0) / (spread + 1e-12)))

    @cached_property
    def spread_ratio(self) -> float:
        """The standard deviation of the held-out examples over that of the training ones."""
        held_out, training = (side.values.var(0).sum() + 1e-12 for side in (self.held_out, self.training))
        return float(np.sqrt(held_out / training))

    def own_gap(self, number: int) -> np.ndarray:
        """[cells]: one class's gap, without the shared gap.

        Its component towards the best-fitting other class is removed too, since wrong labels would explain that.
        """
        gap = self.gaps[number] - self.shared
        towards = self.held_out.means - self.held_out.means[number]
        lengths = np.einsum("ij,ij->i", towards, towards) + 1e-30
        best = np.argmax((towards @ gap) ** 2 / lengths)
        return gap - towards[best] * (towards[best] @ gap) / lengths[best]


@dataclass(frozen=True, eq=False)
class InputDifference:
    """The `Difference` of the inputs.

    Attributes:
        tokens: For text, the most common token ids. Each is a cell, which is 1 for an example that contains it.
    """

    cells: Difference
    tokens: np.ndarray | None

    @classmethod
    def of(cls, training: Evidence, held_out: Evidence) -> "InputDifference | None":
        """None if the inputs were not kept, or cannot be compared."""
        if training.inputs is None or held_out.inputs is None:
            return None
        own, other = training.inputs, held_out.inputs
        labels = tuple(_labels_of(side, rows.keys) for side, rows in ((training, own), (held_out, other)))
        if own.tokens is not None and other.tokens is not None:
            tokens, counts = np.unique(np.r_[own.tokens, other.tokens], return_counts=True)
            tokens = np.sort(tokens[tokens >= 0][np.argsort(-counts[tokens >= 0], kind="stable")[:_MOST_TOKENS]])
            values = _presence(own.tokens, tokens), _presence(other.tokens, tokens)
            return cls(Difference.of(values, labels), tokens) if len(tokens) else None  # type: ignore[arg-type]
        if own.cells is None or other.cells is None or own.cells.shape[1:] != other.cells.shape[1:]:
            return None
        values = tuple(np.nan_to_num(one.reshape(len(one), -1), posinf=0, neginf=0) for one in (own.cells, other.cells))
        return cls(Difference.of(values, labels), None)  # type: ignore[arg-type]


def _labels_of(evidence: Evidence, keys: np.ndarray) -> np.ndarray:
    labels = evidence.outcomes.labels
    return labels[evidence.outcomes.rows_of(keys)] if labels.dtype.kind == "i" else np.full(len(keys), -1)


def _presence(rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """[rows, tokens]: 1 where a row of token ids contains the token. `tokens` must be sorted."""
    places = np.searchsorted(tokens, rows).clip(max=len(tokens) - 1)
    present, (examples, steps) = np.zeros((len(rows), len(tokens)), np.float32), np.nonzero(tokens[places] == rows)
    present[examples, places[examples, steps]] = 1
    return present


class Comparison:
    """The training and the held-out evidence. `inputs` and `in_layer(name)` compute their differences on first use."""

    def __init__(self, training: Evidence, held_out: Evidence) -> None:
        self.training, self.held_out = training, held_out
        self.in_layer = cache(self._in_layer)

    @cached_property
    def inputs(self) -> InputDifference | None:
        return InputDifference.of(self.training, self.held_out)

    @property
    def are_alike(self) -> bool:
        """Whether the inputs, or else the first layer, differ by less than even augmentation would cause."""
        first = self.inputs.cells if self.inputs else self.in_layer(next(iter(self.held_out.activations.sketches)))
        return first.shift < _SLIGHT and abs(np.log(first.spread_ratio)) < _SLIGHT

    def _in_layer(self, layer: str) -> Difference:
        own, other = self.training.activations, self.held_out.activations
        return Difference.of((own.sketches[layer], other.sketches[layer]), (own.labels, other.labels))
