"""Chooses the code that is replayed, and binds the task. The order of trust: the user's task, the step, `forward`."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.isolation import device_generator_state, device_of, has_drawn_since
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError, is_out_of_memory
from lightning_neurogram.tasks.bound import BoundTask, OtherTrials
from lightning_neurogram.tasks.classification.bound import BoundClassification
from lightning_neurogram.tasks.classification.task import Classification
from lightning_neurogram.tasks.features.bound import BoundFeatures
from lightning_neurogram.tasks.features.task import Features
from lightning_neurogram.tasks.frames.bound import BoundFrames
from lightning_neurogram.tasks.frames.task import Frames
from lightning_neurogram.tasks.positions.bound import BoundPositions
from lightning_neurogram.tasks.positions.task import Positions
from lightning_neurogram.tasks.protocol import Task
from lightning_neurogram.tasks.regression.bound import BoundRegression
from lightning_neurogram.tasks.regression.task import Regression
from lightning_neurogram.tasks.trial import Trial, are_equal

# Without a task, they are tried in this order. The last takes any model, and any task of the user's own.
KINDS: dict[type, type[BoundTask]] = {
    Frames: BoundFrames,
    Positions: BoundPositions,
    Regression: BoundRegression,
    Features: BoundFeatures,
    object: BoundClassification,
}


def check_task(task: Any) -> None:
    if task is not None and (not isinstance(task, Task) or isinstance(task, type)):
        raise NeurogramError(f"task must be an object with forward and targets, not {task!r}. {ADAPTER_HELP}")


def bind(
    runner: Runner, task: Any, batch: Batch, smaller_batch: Callable[[], Batch | None], wants_predictions: bool
) -> BoundTask:
    """Use inside `isolated`. `wants_predictions`: the user takes the output for logits, even without labels."""
    check_task(task)
    generator = device_generator_state(device_of(runner.model))
    kinds = [kind for cls, kind in KINDS.items() if task is None or isinstance(task, cls)][: 1 if task else None]
    trial, is_random, trouble = None, False, ""
    if task is None or (isinstance(task, Classification) and not task.needs_forward):
        trial, is_random, trouble = _through_a_step(runner, batch)
    # Augmentation would falsify predictions, but noise is part of a model that has none.
    for_step = [kind for kind in kinds if kind is BoundFeatures or not is_random]
    bound = None if trial is None else _bind(for_step, trial, task, smaller_batch, wants_predictions or is_random)
    if bound is None:
        trial = _through_forward(runner, task, batch, trouble)
        bound = _bind(kinds, trial, task, smaller_batch, wants_predictions)
    assert bound is not None
    returned, logits = bound.trial.seen.drop_values((bound.trial.returned, bound.trial_logits))
    runner = replace(bound.runner, draws_on_device=has_drawn_since(generator, device_of(runner.model)))
    readout = replace(bound.readout, description=bound.readout.description + (f" ({trouble})" if trouble else ""))
    trial = replace(bound.trial, runner=runner, returned=returned)
    return replace(bound, trial=trial, trial_logits=logits, readout=readout, has_trouble=bool(trouble))


def _bind(
    kinds: list[type[BoundTask]],
    trial: Trial,
    task: Any,
    smaller_batch: Callable[[], Batch | None],
    wants_predictions: bool,
) -> BoundTask | None:
    runner, step = trial.runner, trial.runner.harness.training_step

    def on_a_smaller_batch() -> Trial | None:
        batch = smaller_batch()
        return None if batch is None else _attempt(runner, batch)[0]

    def of_training() -> Trial | None:
        return _attempt(replace(runner, call=step), trial.batch)[0] if step else None

    others = OtherTrials(cache(of_training), cache(on_a_smaller_batch), wants_predictions)
    return next((bound for kind in kinds if (bound := kind.bind(trial, task, others))), None)


def _through_a_step(runner: Runner, batch: Batch) -> tuple[Trial | None, bool, str]:
    """The validation step, or else the training step and whether that draws random numbers; or why neither."""
    harness = runner.harness
    trouble = ""
    if step := harness.validation_step:
        trial, error = _attempt(replace(runner, call=step), batch)
        if hooked := harness.with_start_hooks(runner.model, is_needed=error is not None):
            other, other_error = _attempt(replace(runner, harness=hooked, call=step), batch)
            if trial is None or (other is not None and not _are_alike(trial, other)):
                trial, error = other, other_error
        if trial is None:
            return None, False, f"{step} failed on a copy of the model with {error!r}"
        if trial.seen.ran_model and trial.seen.read_batch:
            return trial, False, ""
        trouble = "" if _is_empty(getattr(runner.model, step)) else f"{step} did not run the model on its batch"
    if step := harness.training_step:
        first, second = (_attempt(replace(runner, call=step), batch, seed)[0] for seed in (0, 1))
        if first and second and first.seen.ran_model and first.seen.input is not None:
            return first, not _are_alike(first, second), trouble
    return None, False, trouble


def _are_alike(first: Trial, second: Trial) -> bool:
    ends = [[seen.tensor for seen in trial.seen.sightings[-1:]] for trial in (first, second)]
    return len(ends[0]) == len(ends[1]) and all(map(are_equal, *ends))


def _is_empty(step: Callable) -> bool:
    return not inspect.unwrap(step).__code__.co_names


def _through_forward(runner: Runner, task: Any, batch: Batch, trouble: str) -> Trial:
    task = task or Classification()
    try:
        if isinstance(task, Classification):
            task = task._with_guessed_keys(runner.model, runner.privately(lambda private: private.prepare(batch)))
        return Trial.of(replace(runner, call=task.forward), batch)
    except NeurogramError as error:
        if not trouble:
            raise
        raise NeurogramError(f"{trouble}. {error}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        before = f"{trouble}. " if trouble else ""
        raise NeurogramError(
            f"{before}Running the model on a held-out batch failed with {error!r}. {ADAPTER_HELP}"
        ) from error


def _attempt(runner: Runner, batch: Batch, seed: int = 0) -> tuple[Trial | None, Exception | None]:
    try:
        return Trial.of(runner, batch, seed), None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return None, error
