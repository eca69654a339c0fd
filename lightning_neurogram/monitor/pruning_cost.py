"""Measures what pruning would cost when a fit ends, within the time budget."""

from collections.abc import Sequence

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.options import Views
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.pruning_curves import PruningCurves

# After these, the score says little about what the model needs: one at chance loses nothing by any pruning.
_SPOILS_THE_SCORE = {"collapse", "not_learning", "input_shift", "shortcut"}


def reason_to_skip_pruning(views: Views, is_fit: bool, has_final_snapshot: bool) -> str | None:
    """Returns why the measurement is not even tried, or None if it is."""
    if not views.pruning:
        return "Views(pruning=False) turns that off."
    if not is_fit:
        return "only a fit measures it."
    if not has_final_snapshot:
        return "there is no snapshot of the model as it ended."
    return None


def measure_pruning_cost(ready: SetUp, clock: Clock, problems: Sequence[str]) -> PruningCurves | str:
    """Returns the curves or, for a model that cannot be pruned or copied, the reason. That deserves no warning.

    `problems` has the kinds of the problems that the run ends with.
    """
    if _SPOILS_THE_SCORE.intersection(problems):
        return "the run's problem would make it misleading, so mend that first."
    if reason := "the model is sharded" if ready.runner.is_sharded else ready.task.reason_not_to_score():
        return f"{reason}."
    from lightning_neurogram.pruning.advice import advice_in_time  # Runs that skip pruning do not pay for the import.

    least_seconds = clock.granted(budget.FOR_PRUNING_CURVES)
    seconds = min(clock.granted(budget.FOR_PRUNING), max(clock.left_in_all(), least_seconds))
    try:
        return advice_in_time(ready, seconds, least_seconds, clock.per_pass)
    except NeurogramError as error:
        return str(error)
