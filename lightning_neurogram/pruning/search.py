"""The cheapest model whose cost stays within a limit, also on examples that it has not seen."""

import numpy as np
from torch import nn

from lightning_neurogram.errors import log
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning.plain_copy import copy_of
from lightning_neurogram.pruning.trials import Trials

_SPEEDUPS = np.r_[1.01, 1.04, 1.1, 1.25 ** np.arange(1, 40)]
_RECOVERABLE, _MOST_RECOVERABLE = 25, 0.3  # Distillation may mend a cost of so many times the limit, but no higher one.
_BISECTIONS = 3
_PASSES_FOR_EACH = 10  # Over the half that chooses.


def smallest_within(trials: Trials, criterion: str, refit: bool, limit: float) -> nn.Module:
    """Ever smaller models are scored with the quick refit alone. That brackets the few that are distilled too.

    A model counts only if the upper end of its cost's interval is within the limit, which errs once in 40 times.
    There are four chances to err: one for the rising series, which counts up to its first miss, and one a bisection.
    """
    pruner, best = trials.pruner, None
    low = high = 1.0
    has_missed, least_margin = False, np.inf

    def attempt(speedup: float, passes: float) -> tuple[nn.Module, float, bool]:
        nonlocal least_margin
        model, point = trials.measured(criterion, pruner.kept_for_speedup(criterion, speedup), refit, passes)
        least_margin = min(least_margin, point.margin or 0)
        cost = trials.cost(point)
        return model, cost, cost + (point.margin or 0) <= limit and trials.spares_other_heads(model, limit)

    most = pruner.speedup(pruner.kept(criterion, 1, "operations"))
    for high in with_progress([*_SPEEDUPS[most > _SPEEDUPS].tolist(), most], "scoring smaller models"):
        model, cost, is_within = attempt(high, 0)
        has_missed |= not is_within
        best, low = (best, low) if has_missed else (model, high)
        if has_missed and not (refit and cost <= min(_RECOVERABLE * limit, max(_MOST_RECOVERABLE, 2 * limit))):
            break
    for _ in range(_BISECTIONS * (low < high)):
        model, _, is_within = attempt(middle := (low * high) ** 0.5, _PASSES_FOR_EACH)
        best, low, high = (model, middle, high) if is_within else (best, low, middle)
    if best is None:
        scorer = trials.scorer
        is_unsure = least_margin > limit / 2
        why = f": {scorer.sample.read} examples to score on leave too much doubt. Give it more data" * is_unsure
        log.warning(f"Neurogram: no smaller model was confirmed to be within max_loss={limit:g}{why}.")
    return copy_of(pruner.runner.model) if best is None else best
