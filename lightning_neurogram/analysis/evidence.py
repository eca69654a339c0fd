"""A few numbers for each example of the sample, from which findings are drawn. They are never stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lightning_neurogram.results.profiles import INPUT


@dataclass(frozen=True, eq=False)
class Evidence:
    """One row per example.

    Attributes:
        indices: Identify the examples.
        labels: Negative where an example has none or several, and for frames, which the tests do not suit.
        top_classes: The likeliest few classes, likeliest first; none if the model makes no predictions.
        sketches: By layer, the units' means over positions, projected to at most 64 dimensions.
        attributes: By metadata field, each example's group.
    """

    class_names: list[str]
    indices: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    top_classes: np.ndarray
    top_probabilities: np.ndarray
    sketches: dict[str, np.ndarray]
    attributes: dict[str, np.ndarray]

    @property
    def has_predictions(self) -> bool:
        return bool(self.top_classes.shape[1])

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
    def deepest(self) -> str:
        return next((name for name in reversed(self.sketches) if name != INPUT), INPUT)

    def probability(self, of: int | np.ndarray) -> np.ndarray:
        """What each example gives a class; 0 where that is not among its likeliest."""
        return np.einsum("ij,ij->i", self.top_probabilities, self.top_classes == np.reshape(of, (-1, 1)))

    def whitened(self, among: np.ndarray) -> np.ndarray:
        """The deepest layer's sketch, scaled so that `among` vary alike in all directions from their class's mean."""
        sketch = self.sketches[self.deepest].astype(float)
        residuals = sketch[among] - class_means(sketch[among], self.labels[among])[self.labels[among]]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        # With few examples the small variances are underestimated, and would make every other example look strange.
        floor = variances.mean() * max(len(variances) / len(residuals), 0.01) + np.finfo(np.float32).tiny
        return sketch @ axes / np.sqrt(variances.clip(min=0) + floor)


def class_means(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[highest label + 1, dimensions]; zero for a label without examples."""
    members = sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
    return members @ vectors / np.bincount(labels).clip(min=1)[:, None]
