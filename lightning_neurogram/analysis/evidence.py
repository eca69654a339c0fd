"""The per-example tables from which findings are drawn. They are kept in memory; only outcomes are ever stored."""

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
    """Base of the tables: each array field, and each array in a dict field, has one row for each of `keys`.

    The keys are in ascending order. A key identifies an example, so it joins the tables to each other.
    """

    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def among(self, rows: np.ndarray | slice) -> Self:
        """The same table with only these rows, given as indices, a mask or a slice."""

        def part(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: part(one) for name, one in value.items()}
            return value[rows] if isinstance(value, np.ndarray) else value

        return replace(self, **{one.name: part(getattr(self, one.name)) for one in fields(self)})


@dataclass(frozen=True, eq=False)
class Outcomes(Rows):
    """The label, prediction and scores of every example. `ExampleTable` describes the columns that it shares.

    Attributes:
        indices: Each example's index in the dataset; -1 where that is not known.
        weights: How many examples of the dataset each row stands for.
        rest: One minus the confidence. It is computed separately, because many confidences round to exactly 1 in
            float32 and could then not be sorted.
        fingerprints: A checksum of each input; None if the batches do not allow one.
        attributes: For each metadata field that the user groups by, each example's value, as an index into
            `Evidence.attribute_names`; -1 where it has none.
        other_fields: The batch's remaining columns by name, as integers. Text is hashed.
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
        """The weighted mean of a column over the rows of the mask `among`, without NaNs. NaN if no row is left."""
        weights = self.weights * (~np.isnan(column) & among)
        return float(np.where(weights > 0, column, 0) @ weights / weights.sum()) if weights.any() else np.nan

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """The row of each of these keys, such as those of another table of the same pass."""
        return np.searchsorted(self.keys, keys).clip(max=len(self) - 1)


@dataclass(frozen=True, eq=False)
class Activations(Rows):
    """The layers' activations for a sample of examples.

    If there is a label at each position (frame, pixel or token), a row is one position, and several rows share a key.

    Attributes:
        halves: 1 or -1: a split for fitting on one half and scoring on the other. An example's rows stay together.
        labels: The class; negative where there is none, or several.
        groups: The group under the first grouping; negative likewise.
        top_classes: [rows, k]: the most probable classes, the most probable first. k is 0 without predictions.
        top_probabilities: [rows, k]: their probabilities. It has no columns if the task gives only decisions.
        sketches: By layer, [rows, dimensions]: each unit's mean over its positions. A wide layer is reduced to at most
            512 dimensions by a random projection.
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
        """Marks the rows whose prediction is their label."""
        return self.labels == self.predicted

    @property
    def hidden(self) -> list[str]:
        """The names of the layers without the input, in the order in which they run."""
        return [name for name in self.sketches if name != INPUT]

    @property
    def deepest(self) -> str:
        return (self.hidden or [INPUT])[-1]

    def probability(self, of: int | np.ndarray) -> np.ndarray:
        """Each row's probability for one class, or for a class per row. 0 where that is not in `top_classes`."""
        return np.einsum("ij,ij->i", self.top_probabilities, self.top_classes == np.reshape(of, (-1, 1)))

    def narrow(self, layer: str) -> np.ndarray:
        """A layer's sketch in at most 64 dimensions, by a random projection."""
        sketch = self.sketches[layer]
        if (width := sketch.shape[1]) <= _DIMENSIONS_TO_WHITEN:
            return sketch
        basis = np.random.default_rng(0).standard_normal((width, _DIMENSIONS_TO_WHITEN), np.float32)
        return sketch @ np.linalg.qr(basis)[0]

    def whitening(self, among: np.ndarray) -> np.ndarray:
        """A matrix that whitens the within-class covariance of the deepest layer's `narrow` sketch.

        The covariance is estimated from the rows of the mask `among`.
        """
        sketch, labels = self.narrow(self.deepest)[among].astype(float), self.labels[among]
        residuals = sketch - class_means(sketch, labels)[labels]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        # With few rows the small variances are underestimated, which would make all other rows look like outliers.
        floor = variances.mean() * max(len(variances) / len(residuals), 0.01) + np.finfo(np.float32).tiny
        return axes / np.sqrt(variances.clip(min=0) + floor)


@dataclass(frozen=True, eq=False)
class Inputs(Rows):
    """A summary of the inputs of a sample of examples. It has either `tokens` or the other three arrays.

    Attributes:
        tokens: [examples, steps]: the first token ids, with -1 for padding.
        cells: [examples, *grid]: the input, average-pooled to a small grid.
        moments: [examples, 2]: the mean of the input's values, and the mean of their squares.
        shapes: [examples, axes]: the input's shape, with 1 for a padded axis that was averaged away.
    """

    tokens: np.ndarray | None = None
    cells: np.ndarray | None = None
    moments: np.ndarray | None = None
    shapes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """All tables of one pass over held-out or training examples.

    Attributes:
        is_embedding: The last layer is the model's output, with no head or decoder after it.
        attribute_names: The distinct values of each metadata field that the user groups by.
        members: For each grouping, which rows of `outcomes` are in each group.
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
        """A copy without these examples. It has no `members`, whose row numbers would no longer hold."""
        outcomes, activations, inputs = (
            rows and rows.among(~np.isin(rows.keys, keys)) for rows in (self.outcomes, self.activations, self.inputs)
        )
        return replace(self, outcomes=outcomes, activations=activations, inputs=inputs, members={})  # type: ignore[arg-type]


def class_means(vectors: np.ndarray, labels: np.ndarray, classes: int | None = None) -> np.ndarray:
    """The mean of each label's rows, [classes, dimensions]; zero for a label that has none.

    `classes` defaults to the highest label plus one.
    """
    counts = np.bincount(labels, minlength=classes or 0)
    entries = np.ones(len(labels), vectors.dtype), labels, np.arange(len(labels) + 1)
    members = sparse.csc_array(entries, shape=(len(counts), len(labels)))
    return members @ vectors / counts.clip(min=1).astype(vectors.dtype)[:, None]
