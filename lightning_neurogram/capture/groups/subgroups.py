"""Subgroups that the model itself suggests."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Activations, class_means
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Label
from lightning_neurogram.errors import NeurogramError, check_choice, check_count


@dataclass
class Subgroups:
    """Each label's examples, split by k-means on a deep layer. This costs one more forward pass.

    Args:
        count: Subgroups for each label.
        layer: One of the profiled layers; by default the last.
        name: What `Profiles.by` and the tags call this grouping.
    """

    count: int = 2
    layer: str | None = None
    name: str = "subgroups"

    def __post_init__(self) -> None:
        check_count("count", self.count, least=2)
        self.inner = Label(self.name)
        self._assigned: dict[int, int] = {}

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        if self.layer is not None:
            check_choice("layer to cluster", self.layer, sample.layers)
        if sample.multilabel or not sample.independent:
            raise NeurogramError(
                "Subgroups need whole examples with one label each: neither frames nor multi-label targets."
            )
        self._seed = sample.seed
        return self.inner.groups(sample), [str(number + 1) for number in range(self.count)]

    def learn(self, rows: Activations) -> None:
        """Each clustering starts from the one before, so that a subgroup keeps its number over training."""
        from sklearn.cluster import KMeans

        sketch = rows.sketches[self.layer or rows.deepest]
        if not np.isfinite(sketch).all():  # The snapshot itself will say so.
            return
        assigned: dict[int, int] = {}
        for label in set(rows.labels.tolist()) - {-1}:
            vectors, indices = sketch[rows.labels == label], rows.keys[rows.labels == label].tolist()
            before, clusters = self._groups_of(indices) % self.count, np.zeros(len(indices), int)
            if len(np.unique(vectors, axis=0)) >= self.count:
                start = class_means(vectors, before) if len(set(before)) == self.count else "k-means++"
                clusters = KMeans(self.count, init=start, n_init=1, random_state=self._seed).fit_predict(vectors)
            assigned.update(zip(indices, (label * self.count + clusters).tolist(), strict=True))
        self._assigned = assigned

    def assign(self, examples: Examples) -> Tensor:
        return torch.as_tensor(self._groups_of(examples.indices.tolist()), device=examples.indices.device)

    def _groups_of(self, indices: list[int]) -> np.ndarray:
        return np.array([self._assigned.get(index, -1) for index in indices])
