"""Takes a snapshot by running the sample through the user's code, on private copies of the model."""

from dataclasses import replace
from functools import partial

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sizes import WHOLE, SnapshotSize
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.groups.subgroups import Subgroups, fit_subgroups
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.observer import Focus, replayed
from lightning_neurogram.capture.plan import Plan
from lightning_neurogram.profiling.accumulator import Accumulator, Result
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.tasks.bound import BoundTask


def replay(set_up: SetUp, size: SnapshotSize = WHOLE, wanted: Wanted | None = None) -> Result:
    """Computes the profiles of the model as it is now. All ranks call it together.

    Args:
        size: How much of the sample to run, and how much of that to keep feature maps of.
        wanted: What to record for findings; None to record nothing.
    """
    sample, ranks = set_up.sample, set_up.sample.ranks
    with isolated(set_up.runner.model):
        task = set_up.task.with_runner(set_up.runner.with_first_ranks_buffers(ranks))
        task = task.for_replay(sample, set_up.groups, set_up.request)
        _find_subgroups(set_up, task, size)
        plan = set_up.plan if size.mapped else set_up.plan.without_maps()
        if plan.has_maps:
            largest = task.plans_for_largest_examples(plan.layers, sample, min(size.per_class, size.mapped))
            plan = replace(plan, layers=largest).within_budget()
        return _one_pass(set_up, task, plan, size, wanted).result(is_whole=size.per_class == WHOLE.per_class)


def _one_pass(set_up: SetUp, task: BoundTask, plan: Plan, size: SnapshotSize, wanted: Wanted | None) -> Accumulator:
    sample = set_up.sample
    accumulator = sample.ranks.together(partial(Accumulator, set_up, task, plan, sample.ranks, wanted))

    def add(focus: Focus, batch: Batch) -> None:
        accumulator.add(replayed(task.runner, focus, batch), sample.choice.rows(batch.indices, size.per_class))

    # First the examples whose feature maps are kept, and then the rest, which need no backward pass.
    sample.map(partial(add, set_up.focus(task, plan)), min(size.per_class, size.mapped))
    sample.map(partial(add, set_up.focus(task, plan.without_maps())), size.per_class, after=size.mapped)
    return accumulator


def _find_subgroups(set_up: SetUp, task: BoundTask, size: SnapshotSize) -> None:
    """Fits the clusters of any `Subgroups` grouping to the current activations, in a pass of its own."""
    learners = [part for grouping in set_up.groups.groupings for part in chain(grouping) if isinstance(part, Subgroups)]
    if learners:
        plan = replace(set_up.plan.without_maps(), groupings=[])
        evidence = _one_pass(set_up, task, plan, size, Wanted(is_narrow=True)).evidence()
        for learner in learners if evidence else ():
            set_up.sample.ranks.together(partial(fit_subgroups, learner, evidence.activations))  # type: ignore[union-attr]
