"""Scores models on one sample, with a confidence interval for their difference from the full model."""

from functools import partial

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.set_up import SetUp

_LEAST_BATCHES = 10  # The sampling error is estimated from the spread between batches.
# The variance of this many changed predictions is always added, or a sample without any would give a margin of zero.
_UNSEEN_CHANGES = 2


class Scorer:
    """Scores smaller models by the task's `measure`.

    Attributes:
        score: The full model's score.

    Raises:
        NeurogramError: If the task cannot be scored, as without labels.
    """

    def __init__(self, whole: nn.Module, ready: SetUp) -> None:
        if reason := ready.task.reason_not_to_score():
            raise NeurogramError(f"The cost of pruning cannot be measured: {reason}.")
        self._task, self.measure = ready.task, ready.task.measure
        self.sample = ready.sample.in_batches_of(max(ready.sample.read // _LEAST_BATCHES, 2))
        self._whole = self._tallies(whole)
        self.score = self._task.score(self._whole.sum(0))

    def score_and_margin(self, model: nn.Module) -> tuple[float, float]:
        """The model's score, and half the width of the 95% interval of its cost, by a jackknife over the batches."""
        tallies, score, count = self._tallies(model), self._task.score, len(self._whole)
        before, after = self._whole.sum(0), tallies.sum(0)
        if count < 2:
            return score(after), np.inf
        pairs = zip(self._whole, tallies, strict=True)
        costs = [self.measure.cost(score(before - one), score(after - other)) for one, other in pairs]
        unseen = _UNSEEN_CHANGES / self.sample.read**2 * (self.measure.is_share and self._task.independent)
        margin = special.stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(costs) + unseen)
        return score(after), float(margin) if np.isfinite(margin) else np.inf

    def _tallies(self, model: nn.Module) -> Tensor:
        """[batches, ...]: each batch's sums, from whose total the task computes a score."""
        task = self._task.with_runner(self._task.runner.on(model))
        return torch.stack([one.cpu().double() for one in self.sample.map(partial(task.tally_of, self.sample))])
