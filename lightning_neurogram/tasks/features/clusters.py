"""Groups for data without labels: k-means clusters of the inputs, which do not change as the model trains."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.input_rows import averaged_down
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.trial import Trial

_LONGEST_AXIS = {1: 1024, 2: 64}  # By how many axes an example has. With more axes, the limit is 16.
_TOKEN_BUCKETS = 256


@dataclass(frozen=True)
class InputFeatures:
    """Reduces each example's input to a vector of fixed length, for k-means.

    Attributes:
        field: Reads the input from a batch.
        axis: The input's axis of examples.
        shape: What an example is averaged down to. None for tokens, which become a histogram.
    """

    field: Field
    axis: int
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, trial: Trial) -> "InputFeatures | None":
        """For the batch's first tensor that the model reads and that has several axes; None if there is none."""
        sources, examples = 0, len(trial.batch.indices)
        for seen in trial.seen.sightings:
            sources = sources or seen.facts.sources
        for bit, (field, values) in enumerate(trial.fields.items()):
            is_read = sources >> bit & 1 or not sources
            if is_read and isinstance(values, Tensor) and values.ndim > 1 and examples in values.shape[:2]:
                axis = values.shape.index(examples)
                sizes = values.movedim(axis, 0).shape[1:]
                are_tokens = values.ndim == 2 and values.dtype in (torch.int64, torch.int32)
                return cls(
                    field, axis, None if are_tokens else tuple(min(n, _LONGEST_AXIS.get(len(sizes), 16)) for n in sizes)
                )
        return None

    def __call__(self, batch: Any) -> Tensor:
        values = self.field(batch).movedim(self.axis, 0)
        if self.shape is None:
            counts = torch.zeros(len(values), _TOKEN_BUCKETS, device=values.device)
            counts.scatter_add_(1, values.long() % _TOKEN_BUCKETS, (values > 0).float())
            return (counts / counts.sum(1, keepdim=True).clamp(min=1)).sqrt()
        return averaged_down(values.float().nan_to_num(0, 0, 0), self.shape).flatten(1)


@dataclass(frozen=True, eq=False)
class Clusters:
    """The result of k-means.

    Attributes:
        centres: [clusters, features], the largest cluster first.
        scales: [features]: the factors by which the features are multiplied before distances are taken.
    """

    centres: Tensor
    scales: Tensor

    @classmethod
    def of(cls, features: Tensor, count: int, seed: int, is_table: bool) -> "Clusters":
        """Fits up to `count` clusters. If `is_table`, the columns may be in different units, and are standardised."""
        from sklearn.cluster import KMeans

        if not len(features):
            raise NeurogramError("The held-out data is empty.")
        scales = torch.ones(features.shape[1])
        if is_table:
            spread = features.std(0, correction=0)
            scales = 1 / spread.clamp(min=float(spread.median()) / 4 or float(spread.mean()) or 1)
        with warnings.catch_warnings(action="ignore"):  # About duplicate examples.
            fit = KMeans(min(count, len(features)), n_init=1, random_state=seed).fit((features * scales).numpy())
        sizes, order = torch.from_numpy(fit.labels_).bincount().sort(descending=True, stable=True)
        return cls(torch.from_numpy(fit.cluster_centers_)[order[sizes > 0]], scales)

    def to(self, device: torch.device) -> "Clusters":
        return Clusters(self.centres.to(device), self.scales.to(device))

    def nearest(self, features: Tensor) -> Tensor:
        """[examples]: the number of each one's cluster."""
        middle = self.centres.mean(0)  # Subtracted, since a large common offset would cost precision.
        centres = self.centres - middle
        return (centres.square().sum(1) - 2 * (features * self.scales - middle) @ centres.T).argmin(1)
