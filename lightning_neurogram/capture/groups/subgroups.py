"""A grouping that splits each class by clustering the model's activations."""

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
    """Splits each class into subgroups, by k-means on one layer's activations.

    It shows whether the model treats a class as several kinds of example, such as two ways to write a digit. The
    clusters are found anew at each snapshot, which costs one more forward pass over the sample.
    `groups="subgroups"` is short for `Subgroups()`.

    Args:
        count: The number of subgroups per class; at least 2.
        layer: The layer to cluster. It must be one of the profiled layers, and by default is the last of them.
        name: The grouping's name in `Profiles.by` and in the logged tags.

    Raises:
        NeurogramError: If `count` is less than 2; and, when it is first used, if `layer` is not profiled or the
            examples do not have one label each.

    Example:
        >>> from lightning_neurogram import Subgroups, compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, groups=Subgroups(count=2))
        >>> len(profiles.groups), profiles.groups[:4]  # Each name is "label, subgroup".
        (20, ['0, 1', '0, 2', '1, 1', '1, 2'])
    """

    count: int = 2
    layer: str | None = None
    name: str = "subgroups"

    def __post_init__(self) -> None:
        check_count("count", self.count, least=2)
        self.inner = Label(self.name)
        self._assigned: dict[int, int] = {}

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        """Returns the class names of the `sample` and the subgroups' numbers. Each pair of them is a group."""
        if self.layer is not None:
            check_choice("layer to cluster", self.layer, sample.layers)
        if sample.multilabel or not sample.independent:
            raise NeurogramError(
                "Subgroups need whole examples with one label each: neither frames nor multi-label targets."
            )
        self._seed = sample.seed
        return self.inner.groups(sample), [str(number + 1) for number in range(self.count)]

    def assign(self, examples: Examples) -> Tensor:
        """Returns the group number of each of the `examples`; -1 for one that was not clustered."""
        return torch.as_tensor(self._groups_of(examples.indices.tolist()), device=examples.indices.device)

    def _groups_of(self, indices: list[int]) -> np.ndarray:
        return np.array([self._assigned.get(index, -1) for index in indices])


def fit_subgroups(grouping: Subgroups, rows: Activations) -> None:
    """Clusters the activations in `rows`. Each snapshot does this first.

    k-means starts from the previous clusters, so that a subgroup keeps its number during training.
    """
    from sklearn.cluster import KMeans

    sketch = rows.sketches[grouping.layer or rows.deepest]
    if not np.isfinite(sketch).all():  # The snapshot that follows reports the NaNs.
        return
    assigned: dict[int, int] = {}
    for label in set(rows.labels.tolist()) - {-1}:
        vectors, indices = sketch[rows.labels == label], rows.keys[rows.labels == label].tolist()
        before, clusters = grouping._groups_of(indices) % grouping.count, np.zeros(len(indices), int)
        if len(np.unique(vectors, axis=0)) >= grouping.count:
            start = class_means(vectors, before) if len(set(before)) == grouping.count else "k-means++"
            clusters = KMeans(grouping.count, init=start, n_init=1, random_state=grouping._seed).fit_predict(vectors)
        assigned.update(zip(indices, (label * grouping.count + clusters).tolist(), strict=True))
    grouping._assigned = assigned
