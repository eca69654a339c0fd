"""`compare_pruning`: a model's score against the share of units removed, for several criteria."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from itertools import product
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
    """Prunes a model by several criteria and amounts, and scores each smaller model.

    Each one is made as `prune(amount=...)` would make it. The defaults make 108 models, so narrow them down for a
    large network.

    Args:
        model: The trained model, which is not changed.
        data: Held-out data, with labels if the task has any: a DataLoader, a Dataset or a DataModule. One half is used
            to choose the units, and the other to score the smaller models.
        criteria: The ways of choosing units to compare; see `Criterion`. By default, all six.
        amounts: The shares of the prunable units to remove, each from 0 to below 1.
        refit: Whether the remaining weights are adjusted to make up for the removed units, as in `prune`. None measures
            both ways.
        test_data: Other data to score on. All of `data` is then used to choose the units.
        task: What the model predicts, as for `Neurogram`. By default, it is worked out from the model.
        options: `max_examples` limits the size of each of the two samples, and `seed` chooses the examples.

    Returns:
        `PruningCurves`, with a point for each amount, criterion and choice of `refit`. Its `plot()` draws them.

    Raises:
        NeurogramError: If a criterion is unknown or cannot rank this model's units, an amount is out of range, no layer
            can be pruned, or the model cannot be scored.

    Example:
        >>> from lightning_neurogram import compare_pruning, demo
        >>> model, held_out = demo.trained()
        >>> curves = compare_pruning(model, held_out, ["redundancy", "random"], amounts=[0.8], refit=False)
        >>> [(point.criterion, point.amount) for point in curves.points]
        [('redundancy', 0.8), ('random', 0.8)]
        >>> all(point.parameters < curves.parameters / 10 for point in curves.points)
        True
    """
    check_request(criteria, amounts)
    methods = list(product(criteria, (True, False) if refit is None else (refit,)))
    options = options or Options()
    with ExitStack() as stack:
        ready = stack.enter_context(for_pruning(model, data, task, options, halved=test_data is None))
        if test_data is None:
            trials = Trials(*halves_of(ready))
        else:
            trials = Trials(ready, stack.enter_context(for_pruning(model, test_data, task, options)))
        points = [
            trials.measured(criterion, trials.pruner.kept(criterion, amount), refits, PASSES_FOR_DISTILLING, amount)[1]
            for amount in with_progress(amounts, "pruning")
            for criterion, refits in methods
        ]
        return trials.curves(points)


def check_request(criteria: Sequence[str], amounts: Sequence[float]) -> None:
    """Raises unless all criteria are known and all amounts are shares."""
    # Not just any iterable: this check would use up a generator.
    if any(isinstance(one, str) or not isinstance(one, Collection) for one in (criteria, amounts)):
        raise NeurogramError('criteria and amounts are lists, such as ["random"] and [0.5].')
    for criterion in criteria:
        check_choice("criterion", criterion, CRITERIA)
    for amount in amounts:
        if not is_share(amount):
            raise NeurogramError(f"An amount is a share, from 0 to below 1, such as 0.8; not {amount!r}.")


def is_share(value: object) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | float) and 0 <= value < 1
