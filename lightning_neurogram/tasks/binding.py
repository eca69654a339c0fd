"""Decides which of the user's code is replayed, and which task it shows.

A task of the user's that says how to call the model comes first. Otherwise the validation step is tried, then the
training step, and last `forward` with guessed arguments.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.isolation import device_generator_state, device_of, has_drawn_since
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError, is_out_of_memory
from lightning_neurogram.tasks.bound import BoundTask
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
from lightning_neurogram.tasks.trial import OtherTrials, Trial, are_equal

# Each public task with its `BoundTask`. If the user passes no task, they are tried in this order. The last accepts any
# model, and serves `Classification` and any task of the user's own.
KINDS: dict[type, type[BoundTask]] = {
    Frames: BoundFrames,
    Positions: BoundPositions,
    Regression: BoundRegression,
    Features: BoundFeatures,
    object: BoundClassification,
}


def check_task(task: Any) -> None:
    if isinstance(task, type):
        raise NeurogramError(f"task must be an object, not a class. Did you mean task={task.__name__}()?")
    if task is not None and not isinstance(task, Task):
        raise NeurogramError(f"task must be an object with forward and targets, not {task!r}. {ADAPTER_HELP}")


def bind(
    runner: Runner, task: Any, batch: Batch, smaller_batch: Callable[[], Batch | None], wants_predictions: bool
) -> BoundTask:
    """Traces `batch` and returns the task that it shows. Call it inside `isolated`.

    Args:
        task: The user's, or None to work it out.
        smaller_batch: Reads a batch of fewer examples; or returns None if there is none.
        wants_predictions: The user's arguments imply that the output is logits, even if there are no labels.
    """
    check_task(task)
    generator = device_generator_state(device_of(runner.model))
    kinds = [kind for cls, kind in KINDS.items() if task is None or isinstance(task, cls)][: 1 if task else None]
    trial, is_random, step_failure = None, False, ""
    if task is None or (isinstance(task, Classification) and not task.needs_forward):
        trial, is_random, step_failure = _through_a_step(runner, batch)
    # A training step that draws random numbers may be augmenting its inputs, which would change the predictions.
    # Only a model without predictions, such as a VAE, can be read from such a step.
    for_step = [kind for kind in kinds if kind is BoundFeatures or not is_random]
    bound = (
        None
        if trial is None
        else _first_that_binds(for_step, trial, task, smaller_batch, wants_predictions or is_random)
    )
    if bound is None:
        trial = _through_forward(runner, task, batch, step_failure)
        bound = _first_that_binds(kinds, trial, task, smaller_batch, wants_predictions)
    assert bound is not None
    # The trial is kept for the whole run, so free its activations.
    returned, logits = bound.trial.seen.drop_values((bound.trial.returned, bound.trial_logits))
    runner = replace(bound.runner, draws_on_device=has_drawn_since(generator, device_of(runner.model)))
    description = bound.readout.description + (f" ({step_failure})" if step_failure else "")
    readout = replace(bound.readout, description=description)
    trial = replace(bound.trial, runner=runner, returned=returned)
    return replace(bound, trial=trial, trial_logits=logits, readout=readout, step_failed=bool(step_failure))


def _first_that_binds(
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
    """Tries the validation step, and then the training step.

    Returns:
        The trial, or None if neither step can be used; whether it is of a training step that draws random numbers; and
        what went wrong with the validation step, or "".
    """
    harness = runner.harness
    step_failure = ""
    if step := harness.validation_step:
        trial, error = _attempt(replace(runner, call=step), batch)
        # The hooks for the start of a validation are replayed too, if the step fails without them or they change it.
        if hooked := harness.with_start_hooks(runner.model, is_needed=error is not None):
            other, other_error = _attempt(replace(runner, harness=hooked, call=step), batch)
            if trial is None or (other is not None and not _are_alike(trial, other)):
                trial, error = other, other_error
        if trial is None:
            return None, False, f"{step} failed on a copy of the model with {error!r}"
        if trial.seen.ran_model and trial.seen.read_batch:
            return trial, False, ""
        step_failure = "" if _is_empty(getattr(runner.model, step)) else f"{step} did not run the model on its batch"
    if step := harness.training_step:
        first, second = (_attempt(replace(runner, call=step), batch, seed)[0] for seed in (0, 1))
        if first and second and first.seen.ran_model and first.seen.input is not None:
            return first, not _are_alike(first, second), step_failure
    return None, False, step_failure


def _are_alike(first: Trial, second: Trial) -> bool:
    """Whether the last layer that ran gave the same values in both."""
    ends = [[seen.tensor for seen in trial.seen.sightings[-1:]] for trial in (first, second)]
    return len(ends[0]) == len(ends[1]) and all(map(are_equal, *ends))


def _is_empty(step: Callable) -> bool:
    """Whether the step's code uses no global name or attribute, as when its body is `pass`."""
    return not inspect.unwrap(step).__code__.co_names


def _through_forward(runner: Runner, task: Any, batch: Batch, step_failure: str) -> Trial:
    """Tries the task's `forward`. If that fails too, the error also says why the step could not be used."""
    task = task or Classification()
    try:
        if isinstance(task, Classification):
            task = task._with_guessed_keys(runner.model, runner.privately(lambda private: private.prepare(batch)))
        return Trial.of(replace(runner, call=task.forward), batch)
    except NeurogramError as error:
        if not step_failure:
            raise
        raise NeurogramError(f"{step_failure}. {error}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        before = f"{step_failure}. " if step_failure else ""
        raise NeurogramError(
            f"{before}Running the model on a held-out batch failed with {error!r}. {ADAPTER_HELP}"
        ) from error


def _attempt(runner: Runner, batch: Batch, seed: int = 0) -> tuple[Trial | None, Exception | None]:
    """Returns the trial or its error. Only running out of memory is raised."""
    try:
        return Trial.of(runner, batch, seed), None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return None, error
