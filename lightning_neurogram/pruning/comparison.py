"""The score against the share of units removed, for several criteria."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from torch import nn

from lightning_neurogram.errors import NeurogramError, check_choice
from lightning_neurogram.options import Options
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning.criteria import CRITERIA, Criterion
from lightning_neurogram.pruning.pruner import PASSES_FOR_DISTILLING
from lightning_neurogram.pruning.trials import Trials, for_pruning, halves_of
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.tasks.classification.task import Task

AMOUNTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def compare_pruning(
    model: nn.Module,
    data: Any,
    criteria: Sequence[Criterion] = CRITERIA,
    amounts: Sequence[float] = AMOUNTS,
    *,
    refit: bool | None = None,
    test_data: Any = None,
    task: Task | None = None,
    options: Options | None = None,
) -> PruningCurves:
    """Measure really smaller copies of the model, each as `prune` would make it.

    Args:
        model: It is left as it was.
        data: Held-out data. Units are chosen on one half and scored on the other.
        criteria: Ways to choose units.
        amounts: Shares of the hidden units to remove.
        refit: Whether the next layer makes up for them. By default, both ways.
        test_data: To score on instead; all of `data` then chooses.
        task: As for `Neurogram`.
        options: `max_examples` and `seed` apply to each of the two samples.
    """
    methods = [(criterion, way) for criterion in criteria for way in ((True, False) if refit is None else (refit,))]
    check_request(criteria, amounts)
    options = options or Options()
    with ExitStack() as stack:
        ready = stack.enter_context(for_pruning(model, data, task, options, halved=test_data is None))
        if test_data is None:
            trials = Trials(*halves_of(ready))
        else:
            trials = Trials(ready, stack.enter_context(for_pruning(model, test_data, task, options)))
        points = [
            trials.measured(criterion, trials.pruner.kept(criterion, amount), way, PASSES_FOR_DISTILLING, amount)[1]
            for amount in with_progress(amounts, "pruning")
            for criterion, way in methods
        ]
        return trials.curves(points)


def check_request(criteria: Sequence[str], amounts: Sequence[float]) -> None:
    if isinstance(criteria, str) or not isinstance(amounts, Iterable):
        raise NeurogramError('criteria and amounts are lists, such as ["random"] and [0.5].')
    for criterion in criteria:
        check_choice("criterion", criterion, CRITERIA)
    for amount in amounts:
        if not is_share(amount):
            raise NeurogramError(f"An amount is a share, from 0 to below 1, such as 0.8; not {amount!r}.")


def is_share(value: object) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | float) and 0 <= value < 1
