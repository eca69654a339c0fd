"""Reads values from a part of the sample, where a task needs only an estimate, such as the targets' quantiles."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample


def smallest_tier(sample: Sample, per_class: int) -> float:
    """The first point at which the sample can be cut off with at least so many examples of each class."""
    return min((tier for tier in sample.tiers if tier >= per_class), default=np.inf)


def gather_rows(sample: Sample, read: Callable[[Batch], Tensor], per_class: int) -> Tensor:
    """The rows that `read` gives for the sample's `smallest_tier`, in the order of their dataset indices.

    All ranks call it together, and each gets all rows. Shorter rows are padded with -1.
    """
    tier = smallest_tier(sample, per_class)

    def rows(batch: Batch) -> tuple[np.ndarray, Tensor]:
        is_sampled = sample.choice.rows(batch.indices, tier).weights > 0
        return batch.indices[is_sampled], read(batch).cpu()[torch.from_numpy(is_sampled)]

    indices, parts = zip(*(pair for own in sample.ranks.gather(sample.map(rows, tier)) for pair in own), strict=True)
    longest = max(part.shape[1] for part in parts)
    padded = [F.pad(part, (0, longest - part.shape[1]), value=-1) for part in parts]
    return torch.cat(padded)[torch.from_numpy(np.concatenate(indices).argsort())]
