"""One layer's activations for one batch, and their means over positions."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Activity:
    """One layer's activations for one batch.

    Attributes:
        values: [examples, units, *positions].
        saliency: The absolute gradient of the task's score, in the shape of `values`.
        valid: [examples, *positions]; false on padding.
        positive: [examples, units], the mean of the activations' positive part, from which sensitivity is computed.
            None if it is still to be computed from `values`.
        is_pooled: `values` and `positive` are float32 means over the positions already.
    """

    values: Tensor
    saliency: Tensor | None = None
    valid: Tensor | None = None
    positive: Tensor | None = None
    is_pooled: bool = False

    def pooled(self, never_negative: bool = False) -> "Activity":
        """The means over the positions that are not padding, in float32."""
        if self.is_pooled:
            return self
        mean = positive = _mean_over_positions(self.values, self.valid)
        if self.positive is not None:
            positive = self.positive
        elif not never_negative:
            positive = _mean_over_positions(self.values.clamp(min=0), self.valid)
        return Activity(mean, positive=positive, is_pooled=True)

    def by_owner(self, owners: Tensor, examples: int) -> "Activity":
        """Averages each example's rows, such as a graph's nodes. `owners` gives the example of each row."""
        rows = self.pooled()
        counts = rows.values.new_zeros(examples).index_add_(0, owners, rows.values.new_ones(len(owners)))
        mean, positive = (
            part.new_zeros(examples, part.shape[1]).index_add_(0, owners, part) / counts.clamp(min=1)[:, None]
            for part in (rows.values, rows.positive)
            if part is not None
        )
        return Activity(mean, positive=positive)


def _mean_over_positions(values: Tensor, valid: Tensor | None) -> Tensor:
    if values.ndim == 2:
        return values.to(torch.float32, copy=True)
    positions = tuple(range(2, values.ndim))
    if valid is None:
        return values.mean(positions, dtype=torch.float32)
    inside = valid[:, None]
    return torch.where(inside, values, 0).sum(positions, dtype=torch.float32) / inside.sum(positions).clamp(min=1)
