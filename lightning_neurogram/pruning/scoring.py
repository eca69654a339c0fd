"""How well a model does on a sample."""

from functools import partial

from torch import nn

from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.bound import BoundTask


def score_of(model: nn.Module, task: BoundTask, sample: Sample) -> float:
    """By the task's `measure`."""
    if reason := task.reason_not_to_score():
        raise NeurogramError(f"The cost of pruning cannot be measured: {reason}.")
    task = task.with_runner(task.runner.on(model))
    return task.score(sum(sample.map(partial(task.tally_of, sample))))  # type: ignore[arg-type]
