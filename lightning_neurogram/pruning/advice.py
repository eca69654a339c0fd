"""Finds how many units can be removed for at most one point: at the end of a fit, or in `measure_pruning`."""

import time
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
from torch import nn

from lightning_neurogram.capture.model.isolation import isolated, seed_host_generators
from lightning_neurogram.capture.model.runner import tensors_of
from lightning_neurogram.errors import NeurogramError, log
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.pruning.criteria import DEFAULT_CRITERION
from lightning_neurogram.pruning.pruner import Limits
from lightning_neurogram.pruning.resizing import LinearOrConv
from lightning_neurogram.pruning.trials import Trials, for_pruning, halves_of, on_a_copy
from lightning_neurogram.pruning.unit_scores import Unprofiled
from lightning_neurogram.results.pruning_curves import ONE_POINT, Pruned, PruningCurves
from lightning_neurogram.storage.pruning import write_pruning
from lightning_neurogram.storage.run import Run, load_run
from lightning_neurogram.tasks.classification.task import Task
from lightning_neurogram.views.pruning_advice import verdict

_AMOUNTS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96)  # Four bisections.
_FIRST_ENTROPY_AMOUNT = 0.1  # The tenth of the units with the highest entropy, which the views list for comparison.
_AMOUNTS_TO_COMPARE = (0.5, 0.8, 0.3)  # For the other criteria, in this order while time remains.

# What the search is expected to cost, so that it can be fitted into the callback's time budget.
_PASSES_TO_CHOOSE, _PASSES_TO_SCORE = 6, 4  # Per example, in forward passes of the full model.
_BATCHES = 80  # How many batches it runs in all.
_BATCHES_TO_CALIBRATE = 3  # How many more it runs for each layer, if it calibrates.
_COPIES = 3  # Of the model, in memory at once.
_UNITS_IN_A_SECOND, _MOST_UNITS_IN_A_FIT = 1024, 2048  # The width of a layer. Ranking takes its cube in time.

_LEAST_EXAMPLES, _MOST_EXAMPLES = 150, 1000  # In each half of the sample.
_LEAST_EXAMPLES_WITH_POSITIONS = 16  # Fewer are enough where each has a label at every frame, token or pixel.
_OVERTIME_SECONDS = 2  # How far the search may overrun its budget.


def measure_pruning(
    model: nn.Module,
    data: Any,
    run: Run | str | PathLike[str] | None = None,
    *,
    task: Task | None = None,
    options: Options | None = None,
) -> PruningCurves:
    """Finds the largest share of hidden units that can be removed at a cost of at most one point, and logs it.

    One point is 0.01 of accuracy or overlap, or 1% of a perplexity or a loss. `Neurogram` measures the same when a fit
    ends, if its time budget allows. Call this where it did not, or for a model that was trained without the callback.

    It bisects shares from 5% to 96% with the "redundancy" criterion, and also scores a few shares by "entropy" and
    "random" for comparison. It does not distil the smaller models, so `prune` usually loses less than is measured here.

    Args:
        model: The trained model, which is not changed.
        data: Held-out data, with labels if the task has any: a DataLoader, a Dataset or a DataModule. One half is used
            to choose the units, and the other to score the smaller models.
        run: A `Run` or its folder, from the fit that produced `model`. The result is stored there, in place of any
            earlier one, for `run.pruning`, the TensorBoard tab and reports.
        task: What the model predicts, as for `Neurogram`. By default, it is worked out from the model.
        options: `max_examples` limits the size of each half, and `seed` chooses the examples.

    Returns:
        `PruningCurves`. Its `within()` is the smallest model within one point, and its `removable()` lists the units
        which that model lacks, for `prune(remove=...)`.

    Raises:
        NeurogramError: If no layer can be pruned, the model cannot be scored, or `run` is of a model with other layers.

    Example:
        >>> from lightning_neurogram import demo, measure_pruning
        >>> curves = measure_pruning(*demo.trained())
        >>> curves.units
        {'conv': 64, 'dense': 128}
        >>> smallest = curves.within()
        >>> smallest.parameters < curves.parameters, curves.score - smallest.score <= 0.01
        (True, True)
    """
    run = run if run is None or isinstance(run, Run) else load_run(run)
    last = None if run is None else run.snapshot(maps=False)
    with for_pruning(model, data, task, options or Options(), halved=True) as ready:
        found = {site.name: site.units for site in ready.task.trial.seen.layers(ready.task.has_head)[0]}
        for name, layer in last.profiles.hidden.items() if last else ():
            if found.get(name) != layer.units:
                has = f"has {found[name]}" if name in found else "has no such layer"
                raise NeurogramError(
                    f"The run is of another model: its {name} has {layer.units} units, and this {has}."
                )
        curves = _search(Trials(*halves_of(ready)), lambda: True, lambda: True)
    if run is not None and last is not None:
        curves = curves.named_as(last.profiles)
        write_pruning(run.folder, last.step, curves)
    log.info(f"Neurogram: {verdict(curves)}")
    return curves


def advice_in_time(ready: SetUp, seconds: float, seconds_to_compare: float, per_pass: float) -> PruningCurves:
    """Measures as `measure_pruning` does, on as many examples as fit into `seconds`.

    Every rank does all of the work, in step with the others, since a model's forward pass may gather across ranks.

    Args:
        seconds_to_compare: Further criteria are measured only until this many seconds have passed.
        per_pass: The seconds that a forward pass takes for one example.

    Raises:
        NeurogramError: If the time or the memory allowed is too little, or no layer can be pruned.
    """
    start, ranks = time.perf_counter(), ready.sample.ranks
    megabytes = sum(tensor.nbytes for tensor in tensors_of(ready.runner.model).values()) / MEGABYTE
    if _COPIES * megabytes > ready.request.options.sums_mb:
        raise NeurogramError(f"{_COPIES} copies of the model's {megabytes:.0f} MB exceed Options(sums_mb).")
    per_batch = _seconds_to_copy(ready)
    layers = sum(isinstance(module, LinearOrConv) for module in ready.runner.model.modules())
    calibrates = per_batch * layers * _BATCHES_TO_CALIBRATE < seconds / 8
    affordable = (seconds - per_batch * _BATCHES) / max(per_pass * (_PASSES_TO_CHOOSE + _PASSES_TO_SCORE), 1e-9)
    most_units = min(int(_UNITS_IN_A_SECOND * max(seconds, 1) ** (1 / 3)), _MOST_UNITS_IN_A_FIT)
    affordable, most_units, calibrates = ranks.broadcast((affordable, most_units, calibrates))
    least = min(_LEAST_EXAMPLES if ready.task.independent else _LEAST_EXAMPLES_WITH_POSITIONS, len(ready.sample) / 2)
    if affordable < least:
        raise NeurogramError("the callback's time budget does not allow it.")

    def is_before(elapsed: float) -> bool:
        return ranks.broadcast(ranks.together(lambda: time.perf_counter() - start < elapsed))

    def check() -> None:
        if not is_before(seconds + _OVERTIME_SECONDS):
            raise NeurogramError("the callback's time budget ran out before it had measured anything.")

    with isolated(ready.runner.model):
        seed_host_generators(ready.request.options.seed)
        examples = float(np.clip(affordable / 2, least, _MOST_EXAMPLES))  # Halved, for the overhead of each pass.
        trials = Trials(*halves_of(on_a_copy(ready), examples), Limits(check, most_units, calibrates))
        return _search(trials, lambda: is_before(seconds + _OVERTIME_SECONDS), lambda: is_before(seconds_to_compare))


def _seconds_to_copy(ready: SetUp) -> float:
    """Times the private copy that every batch needs. It is slow for a model of many modules."""
    start = time.perf_counter()
    with isolated(ready.runner.model):
        ready.runner.privately(lambda private: None)
    return time.perf_counter() - start


def _search(trials: Trials, may_search: Callable[[], bool], may_compare: Callable[[], bool]) -> PruningCurves:
    """Bisects `_AMOUNTS` with the default criterion, and then measures other criteria for comparison.

    The two functions say whether time remains for each part. The first bisection is always made.
    """
    points: list[Pruned] = []

    def measure(criterion: str, amount: float) -> bool:
        """Adds one smaller model to `points`, and returns whether it is within one point.

        A model that is within it but changes another head's outputs is left out, since its score would mislead.
        """
        kept = trials.pruner.kept(criterion, amount, "operations")
        model, point = trials.measured(criterion, kept, refit=criterion == DEFAULT_CRITERION, passes=0, amount=amount)
        is_within = trials.cost(point) <= ONE_POINT + 1e-9
        if is_within and not trials.keeps_other_heads(model, ONE_POINT):
            return False
        points.append(point)
        return is_within

    low, high = -1, len(_AMOUNTS)
    while high - low > 1 and (high - low > len(_AMOUNTS) or may_search()):
        middle = (low + high) // 2
        low, high = (middle, high) if measure(DEFAULT_CRITERION, _AMOUNTS[middle]) else (low, middle)
    others = [
        ("entropy", _FIRST_ENTROPY_AMOUNT),
        *((name, share) for share in _AMOUNTS_TO_COMPARE for name in ("entropy", "random")),
    ]
    for number, (criterion, amount) in enumerate(others):
        if not (may_compare() if number else may_search()):
            break
        with suppress(Unprofiled):
            measure(criterion, amount)
    return trials.curves(points)
