"""The search behind `prune(max_loss=...)`: the model of fewest operations whose cost is within a limit."""

import numpy as np
from torch import nn

from lightning_neurogram.errors import log
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning.plain_copy import copy_of
from lightning_neurogram.pruning.trials import Trials

_SPEEDUPS = np.r_[1.01, 1.04, 1.1, 1.25 ** np.arange(1, 40)]
# Distillation is expected to recover a cost of up to 25 times the limit, and of 0.3 at most.
_RECOVERABLE, _MOST_RECOVERABLE = 25, 0.3
_BISECTIONS = 3
_PASSES_PER_BISECTION = 10  # Each bisection's budget for distillation; see `Pruner.smaller`.


def smallest_within(trials: Trials, criterion: str, refit: bool, limit: float) -> nn.Module:
    """Returns the smallest model that is confirmed to be within `limit`; if there is none, warns and returns a copy.

    It first scores ever higher speedups without distillation, which is fast. It then bisects, with distillation,
    between the last one that passed and the first that distillation is unlikely to recover.

    A model passes only if the upper end of its cost's 95% interval is within the limit. One that is just beyond the
    limit passes once in 40 times. The search has four such chances: one in the series, where nothing counts after the
    first failure, and one in each bisection.
    """
    pruner, best = trials.pruner, None
    low = high = 1.0
    has_missed, least_margin = False, np.inf

    def attempt(speedup: float, passes: float) -> tuple[nn.Module, float, bool]:
        """The model, its cost, and whether it passes."""
        nonlocal least_margin
        model, point = trials.measured(criterion, pruner.kept_for_speedup(criterion, speedup), refit, passes)
        least_margin = min(least_margin, point.margin or 0)
        cost = trials.cost(point)
        return model, cost, cost + (point.margin or 0) <= limit and trials.keeps_other_heads(model, limit)

    most = pruner.speedup(pruner.kept(criterion, 1, "operations"))
    for high in with_progress([*_SPEEDUPS[most > _SPEEDUPS].tolist(), most], "scoring smaller models"):
        model, cost, is_within = attempt(high, 0)
        has_missed |= not is_within
        best, low = (best, low) if has_missed else (model, high)
        if has_missed and not (refit and cost <= min(_RECOVERABLE * limit, max(_MOST_RECOVERABLE, 2 * limit))):
            break
    for _ in range(_BISECTIONS * (low < high)):
        model, _, is_within = attempt(middle := (low * high) ** 0.5, _PASSES_PER_BISECTION)
        best, low, high = (model, middle, high) if is_within else (best, low, middle)
    if best is None:
        scorer = trials.scorer
        is_unsure = least_margin > limit / 2
        why = f": {scorer.sample.read} examples to score on leave too much doubt. Give it more data" * is_unsure
        log.warning(f"Neurogram: no smaller model was confirmed to be within max_loss={limit:g}{why}.")
    return copy_of(pruner.runner.model) if best is None else best
