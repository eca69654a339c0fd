"""Computes profiles of training examples, by replaying kept training batches in the same way as held-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.labels import encoded
from lightning_neurogram.capture.groups.groupings import Label
from lightning_neurogram.capture.groups.groups import Groups, private_copy
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.groups.subgroups import Subgroups
from lightning_neurogram.capture.model.isolation import isolated, seed_host_generators
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.tracing import ModuleTree, StepFinished, Tracer
from lightning_neurogram.capture.observer import Focus, Observer
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.profiling.accumulator import Accumulator, Result
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.profiles import Profiles

_MOST_IN_A_BATCH = 2**20
# Augmentation and mixup move the inputs' mean by at most so many standard deviations, and scale that by at most this.
_SAME_MEAN, _SAME_SPREAD = 0.5, 2


def for_training_examples(set_up: SetUp) -> SetUp | None:
    """A set-up with only the first grouping, whose groups can grow without changing the held-out ones.

    None if the task's training examples cannot be compared with its held-out ones.
    """
    first = set_up.groups.groupings[0]
    first = Label() if any(isinstance(part, Subgroups) for part in chain(first)) else private_copy(first)
    if (task := set_up.task.for_training_examples(first)) is None:
        return None
    options = replace(set_up.request.options, example_inputs=False, aggregate="mean")
    return replace(
        set_up,
        task=task,
        request=replace(set_up.request, options=options),
        groups=Groups([first], set_up.groups.info),
        layers=set_up.plan.without_maps().layers if task.independent else set_up.layers,
        columns={name: read for name, read in set_up.columns.items() if name == chain(first)[-1].name},
    )


def replay_training(set_up: SetUp, contents: Sequence[Any]) -> Result:
    """Profiles the training batches `contents`, with a set-up from `for_training_examples`.

    All ranks call it together, with equally many batches.
    """
    ranks, plan = set_up.sample.ranks, set_up.plan.without_maps()
    with isolated(set_up.runner.model):
        task = set_up.task.with_runner(set_up.runner.with_first_ranks_buffers(ranks))
        in_form = partial(task.runner.harness.like_held_out, held_out=task.trial.content)
        batches = ranks.together(lambda: [Batch(np.zeros(0, int), in_form(one), is_prepared=True) for one in contents])
        focus = set_up.focus(task, plan)
        uses_training_inputs = ranks.together(
            lambda: task.runner.privately(partial(_preprocesses_differently, batch=batches[0]))
        )
        uses_training_inputs = ranks.broadcast(uses_training_inputs) and not task.readout.reorders

        def run(private: PrivateModel) -> Accumulator:
            accumulator, tree = Accumulator(set_up, task, plan, ranks, Wanted(inputs=True)), ModuleTree(private.model)
            for number, batch in enumerate(with_progress(batches, "running training examples", ranks.rank == 0)):
                seed_host_generators(number)
                given = (
                    _model_input(private, batch, private.runner.harness.training_step) if uses_training_inputs else None
                )
                observer = _WithInput(tree, focus, content := private.prepare(batch), given)
                observer.observe(partial(private.call, content))
                rows = np.arange(observer.examples)
                indices = (number * ranks.size + ranks.rank) * _MOST_IN_A_BATCH + rows
                accumulator.add(observer, Rows(indices, np.ones(len(rows)), 1 - 2 * ((rows + number) % 2)))
            return accumulator

        return ranks.together(lambda: task.runner.privately(run)).result(is_whole=True)


def beside(training: Profiles, held_out: Profiles) -> Profiles | None:
    """The training profiles with the held-out ones' groups and baseline, so that the two can be compared.

    None if they have no layer or no group in common.
    """
    rows = encoded(held_out.groups, training.groups)
    names = [name for name in held_out if name in training]
    if training.grouping != held_out.grouping or not names or not training.counts[rows[rows >= 0]].any():
        return None

    def in_order(array: np.ndarray, missing: float = np.nan) -> np.ndarray:
        return np.concatenate([array, np.full_like(array[:1], missing)])[rows]

    own = training.table
    sums = {name: in_order(getattr(own, name), 0) for name in ("counts", "weights", "squared_weights")}
    means = {
        name: in_order(array)
        for name in ("accuracy", "confidence", "mean_error")
        if (array := getattr(own, name)) is not None
    }
    table, layers = replace(own, axes=held_out.table.axes, **sums, **means), {}  # type: ignore[arg-type]
    for name in names:
        layer, baseline = training[name], held_out[name].baseline
        values = in_order(layer.values + (layer.baseline - baseline))
        # The error is relative to the size of the values, which the other baseline changes.
        absolute_error = in_order(layer.error * np.linalg.norm(layer.values, axis=1))
        error = absolute_error / np.linalg.norm(values, axis=1).clip(1e-30)
        layers[name] = replace(
            layer, table=table, values=values, activity=in_order(layer.activity), baseline=baseline, error=error
        )
    return Profiles([layers])


class _WithInput(Observer):
    """An observer that replaces the model's input with `given`, which is what the training step would pass it."""

    def __init__(self, tree: ModuleTree, focus: Focus, batch: Any, given: Tensor | None) -> None:
        super().__init__(tree, focus, batch, ends_early=True)
        self._given = given

    def give_model(self, tensor: Tensor) -> Tensor:
        return self._given if self._given is not None and self._given.shape == tensor.shape else tensor


class _UntilTheModel(Tracer):
    """Ends the step as soon as it calls the model, and keeps the input."""

    def give_model(self, tensor: Tensor) -> Tensor:
        self.model_input = tensor
        raise StepFinished


def _model_input(private: PrivateModel, batch: Batch, step: Any) -> Tensor | None:
    """What `step` passes to the model for this batch."""
    tracer, content = _UntilTheModel(ModuleTree(private.model)), private.prepare(batch)
    tracer.trace(lambda: replace(private, runner=replace(private.runner, call=step)).call(content))
    return tracer.model_input


def _preprocesses_differently(private: PrivateModel, batch: Batch) -> bool:
    """Whether the training step prepares its inputs differently from validation, beyond random augmentation.

    If it is deterministic, any difference counts. If it is random, only a change of the mean or the spread does.
    """
    step, usual = private.runner.harness.training_step, private.runner.call
    if step in (None, usual):
        return False
    try:
        first, second, held_out = (_model_input(private, batch, call) for call in (step, step, usual))
    except Exception as error:  # It may need the real Trainer.
        if is_out_of_memory(error):
            raise
        return False
    if first is None or second is None or held_out is None or not first.shape == second.shape == held_out.shape:
        return False
    if torch.equal(first, second) or not first.is_floating_point():
        return torch.equal(first, second) and not torch.equal(first.to(held_out.dtype), held_out)
    (spread, mean), (other_spread, other_mean) = (torch.std_mean(one.float()) for one in (first, held_out))
    is_alike = (
        abs(mean - other_mean) <= _SAME_MEAN * spread and 1 / _SAME_SPREAD <= other_spread / spread <= _SAME_SPREAD
    )
    return not is_alike
