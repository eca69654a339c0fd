"""What findings are drawn from: a few numbers for each example. But for the outcomes, they are never stored."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from lightning_neurogram.results.members import GroupMembers
from lightning_neurogram.results.profiles import INPUT

# What an example's label is: one class, a number, one class at each position, several classes, or nothing to predict.
Targets = Literal["class", "number", "positions", "classes", "none"]

_DIMENSIONS_TO_WHITEN = 64


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays, and dicts of arrays, with a row for each of `keys`. Those rise, and tell whose row it is."""

    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def among(self, rows: np.ndarray | slice) -> Self:
        def part(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: part(one) for name, one in value.items()}
            return value[rows] if isinstance(value, np.ndarray) else value

        return replace(self, **{one.name: part(getattr(self, one.name)) for one in fields(self)})


@dataclass(frozen=True, eq=False)
class Outcomes(Rows):
    """Of every example, as `ExampleTable` describes them.

    Attributes:
        indices: In the dataset; -1 where that is not known.
        rest: One less the confidence, without the rounding that makes many sure predictions equal.
        fingerprints: Equal for equal inputs; None if the batch does not allow them.
        attributes: By metadata field that was grouped by, the number of each example's value.
        other_fields: By name, the batch's other columns, with text as a hash.
    """

    indices: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    rest: np.ndarray
    loss: np.ndarray
    error: np.ndarray
    fingerprints: np.ndarray | None
    attributes: dict[str, np.ndarray]
    other_fields: dict[str, np.ndarray]

    def mean(self, column: np.ndarray, among: np.ndarray | bool = True) -> float:
        weights = self.weights * (~np.isnan(column) & among)
        return float(np.where(weights > 0, column, 0) @ weights / weights.sum()) if weights.any() else np.nan

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.keys, keys).clip(max=len(self) - 1)


@dataclass(frozen=True, eq=False)
class Activations(Rows):
    """Of some examples or, where labels are by position, of some positions of some examples.

    Attributes:
        halves: 1 or -1, the same for all rows of an example.
        labels: Negative where there is none, or several.
        groups: Under the first grouping, likewise.
        top_classes: The likeliest few classes, likeliest first; none if the model makes no predictions.
        sketches: By layer, the units' means over positions, in a bounded number of dimensions.
    """

    weights: np.ndarray
    halves: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    top_classes: np.ndarray
    top_probabilities: np.ndarray
    sketches: dict[str, np.ndarray]

    @property
    def has_probabilities(self) -> bool:
        return bool(self.top_probabilities.shape[1])

    @property
    def predicted(self) -> np.ndarray:
        return self.top_classes[:, 0]

    @property
    def confidence(self) -> np.ndarray:
        return self.top_probabilities[:, 0]

    @cached_property
    def right(self) -> np.ndarray:
        return self.labels == self.predicted

    @property
    def hidden(self) -> list[str]:
        return [name for name in self.sketches if name != INPUT]

    @property
    def deepest(self) -> str:
        return (self.hidden or [INPUT])[-1]

    def probability(self, of: int | np.ndarray) -> np.ndarray:
        """What each example gives a class; 0 where that is not among its likeliest."""
        return np.einsum("ij,ij->i", self.top_probabilities, self.top_classes == np.reshape(of, (-1, 1)))

    def narrow(self, layer: str) -> np.ndarray:
        """A layer's sketch in at most 64 dimensions, by a random projection."""
        sketch = self.sketches[layer]
        if (width := sketch.shape[1]) <= _DIMENSIONS_TO_WHITEN:
            return sketch
        basis = np.random.default_rng(0).standard_normal((width, _DIMENSIONS_TO_WHITEN), np.float32)
        return sketch @ np.linalg.qr(basis)[0]

    def whitening(self, among: np.ndarray) -> np.ndarray:
        """What scales the deepest layer's `narrow` sketch so that `among` vary alike around their classes' means."""
        sketch, labels = self.narrow(self.deepest)[among].astype(float), self.labels[among]
        residuals = sketch - class_means(sketch, labels)[labels]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        # With few examples the small variances are underestimated, and would make every other example look strange.
        floor = variances.mean() * max(len(variances) / len(residuals), 0.01) + np.finfo(np.float32).tiny
        return axes / np.sqrt(variances.clip(min=0) + floor)


@dataclass(frozen=True, eq=False)
class Inputs(Rows):
    """Of some examples: either their first `tokens`, with -1 for padding, or all of the rest.

    Attributes:
        cells: [examples, *grid]: the input, averaged down.
        moments: [examples, 2]: the mean of its values, and of their squares.
        shapes: [examples, axes]: its own; 1 along an axis that was averaged over because it is padded.
    """

    tokens: np.ndarray | None = None
    cells: np.ndarray | None = None
    moments: np.ndarray | None = None
    shapes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Of one pass over held-out or training examples.

    Attributes:
        is_embedding: The last layer is what the model is for, and no head or decoder's output follows.
        attribute_names: The values of each metadata field.
        members: By grouping; its rows are those of `outcomes`.
    """

    targets: Targets
    is_embedding: bool
    class_names: list[str]
    attribute_names: dict[str, list[str]]
    outcomes: Outcomes
    activations: Activations
    inputs: Inputs | None
    members: dict[str, GroupMembers] = field(default_factory=dict)

    def without(self, keys: np.ndarray) -> "Evidence":
        outcomes, activations, inputs = (
            rows and rows.among(~np.isin(rows.keys, keys)) for rows in (self.outcomes, self.activations, self.inputs)
        )
        return replace(self, outcomes=outcomes, activations=activations, inputs=inputs, members={})  # type: ignore[arg-type]


def class_means(vectors: np.ndarray, labels: np.ndarray, classes: int | None = None) -> np.ndarray:
    """[classes, dimensions], by default up to the highest label; zero for a label without examples."""
    counts = np.bincount(labels, minlength=classes or 0)
    entries = np.ones(len(labels), vectors.dtype), labels, np.arange(len(labels) + 1)
    members = sparse.csc_array(entries, shape=(len(counts), len(labels)))
    return members @ vectors / counts.clip(min=1).astype(vectors.dtype)[:, None]
