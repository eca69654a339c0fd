"""Works out what all snapshots of a run share: the task, the layers, the sample and the groups."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec, draw
from lightning_neurogram.capture.data.sizes import SnapshotSize, falling_sizes
from lightning_neurogram.capture.data.source import Source
from lightning_neurogram.capture.groups.examples import SampleInfo
from lightning_neurogram.capture.groups.groupings import Confidence, Grouping
from lightning_neurogram.capture.groups.groups import Groups, private_copy
from lightning_neurogram.capture.groups.specs import chain, resolve
from lightning_neurogram.capture.groups.subgroups import Subgroups
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.observer import Focus
from lightning_neurogram.capture.plan import LayerPlan, Plan, affordable_groups
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.readout import Reader
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.integrations.torch_internals import is_compiled
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.evidence_plan import EvidencePlan
from lightning_neurogram.profiling.held_out import HeldOut
from lightning_neurogram.profiling.layers import plan_layers, resolve_layers
from lightning_neurogram.results.groups import CONFIDENCE
from lightning_neurogram.tasks.binding import bind
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.classification.bound import asks_for_predictions
from lightning_neurogram.tasks.token_names import text_decoder

_TRIAL_EXAMPLES, _FEWER_EXAMPLES = 7, 5  # Primes, so that the batch axis is seldom mistaken for another.
# Groups that a task made from fewer examples, as from a stream's sanity check, are made again from a larger sample.
_ENOUGH_TO_KEEP_GROUPS = 200


@dataclass(frozen=True)
class Purpose:
    """The circumstances of a set-up during a run. The defaults are those of a single call outside one.

    Attributes:
        may_watch: A validation runs over this data, so snapshots could be taken from it.
        scan_seconds: If they will be, the longest time to scan the data for the labels to sample by.
        saved: The `SetUp.state` of an earlier set-up of this run, or of a checkpoint.
        is_repeated: An earlier set-up of this run succeeded, so a layer that is gone now is no error.
        has_fast_attention: Torch's fast path for attention is enabled.
    """

    may_watch: bool = False
    scan_seconds: float = np.inf
    saved: dict[str, Any] | None = None
    is_repeated: bool = False
    has_fast_attention: bool = True


@dataclass(frozen=True, eq=False)
class SetUp:
    """All that a snapshot needs besides the model's current weights. Ranks differ only in their shares of the sample.

    Attributes:
        asked: The names of the groupings that the user asked for. `groups` may have more.
        columns: By name, the reader of each metadata field that is grouped by.
        left_out: By name, why a requested or default layer is not profiled.
        obstacle: Why snapshots cannot be taken from a validation; None if they can.
        state: What a checkpoint keeps of the sample and of the task's groups.
        evidence: What can be recorded of each example for the findings.
    """

    task: BoundTask
    request: Request
    sample: Sample
    groups: Groups
    layers: Sequence[LayerPlan]
    asked: list[str]
    columns: dict[str, Reader]
    left_out: dict[str, str]
    obstacle: str | None
    state: dict[str, Any]
    evidence: EvidencePlan

    @property
    def runner(self) -> Runner:
        return self.task.runner

    @property
    def plan(self) -> Plan:
        return Plan(self.layers, self.groups.plans, self.request.options)

    @property
    def sizes(self) -> list[SnapshotSize]:
        """The usual size of a replay during training, then ever smaller ones for when time is short."""
        tiers = self.sample.tiers if self.task.has_smaller_snapshots else []
        return falling_sizes(tiers, self.sample.scale, self.plan.maps_only_place_units and self.task.independent)

    def focus(self, task: BoundTask, plan: Plan) -> Focus:
        """What an observer has to take for `plan`, and the examples' fingerprints."""
        read = self.evidence.fingerprints
        return replace(task.focus(plan.layers), fingerprints=read.if_possible if read else None)

    def passes(self, size: SnapshotSize) -> int:
        """The work of a replay of this size on each rank, in forward passes of one example."""
        return self.sample.passes(size, any(layer.needs_saliency for layer in self.layers))

    def text_decoder(self) -> Callable[[list[int]], str]:
        """A function from tokens to their text."""
        dataset = self.sample.source and self.sample.source.loader.dataset
        return text_decoder(getattr(self.task.task, "tokenizer", None), self.runner, self.sample, dataset)

    def remarks(self) -> list[str]:
        """Clauses for the log, on what was left out or reduced and why."""
        remarks = [*self.runner.harness.remarks(), *self.task.remarks()]
        if self.runner.is_sharded:
            remarks.append(
                "the model is sharded, so only validations give snapshots, with no feature maps or cost of pruning"
            )
        if self.left_out:
            remarks.append(left_out_remark(self.left_out))
        canvases = {layer.name: layer.canvas for layer in self.plan.within_budget().layers}
        pooled = [f"{name} to {'x'.join(map(str, c.shape))}" for name, c in canvases.items() if c.shape != c.size]
        if pooled:
            budget = self.request.options.sums_mb
            remarks.append(
                f"to fit {budget:g} MB of sums, feature maps are pooled after alignment: {shortlist(pooled)}"
            )
        return remarks


def left_out_remark(reasons: dict[str, str]) -> str:
    return f"left out: {by_reason(reasons)}"


def by_reason(reasons: dict[str, str]) -> str:
    """Lists names with their reasons, each reason once: "a, b (why), c (why)"."""
    names = {why: [name for name in reasons if reasons[name] == why] for why in reasons.values()}
    return ", ".join(f"{shortlist(own, 5)} ({why})" for why, own in names.items())


def set_up(
    runner: Runner, held_out: HeldOut, task: Any, request: Request, ranks: Ranks, purpose: Purpose | None = None
) -> SetUp:
    """Binds the task, chooses the layers, draws the sample and makes the groups.

    All ranks call it together, inside `isolated`. `task` is the user's, or None to work it out.

    Raises:
        NeurogramError: For a task, a layer, a grouping or data that cannot work.
    """
    purpose, options = purpose or Purpose(), request.options
    groupings = [private_copy(grouping) for grouping in resolve(request.groups)]
    wants_predictions = request.trusts_output or asks_for_predictions(groupings)
    bound, data = _bind_task(runner, held_out.data, task, ranks, wants_predictions)
    layers, left_out = ranks.together(partial(resolve_layers, bound, request, not purpose.is_repeated))
    obstacle = _reason_not_to_watch(bound, request, groupings, purpose)
    if runner.is_sharded and obstacle is not None:
        raise NeurogramError(f"A sharded model can only be watched as it validates, and here {obstacle}.")
    spec = ranks.together(partial(bound.sampling, request, groupings))
    if obstacle is None:
        spec = replace(spec, for_watching=True, scan_seconds=purpose.scan_seconds)
    drawn = _draw_sample(data, bound.runner, spec, options, ranks, purpose.saved)
    bound = bound.fitted(drawn, request, groupings, held_out.dataset).for_layers(layers, drawn.sample)
    general = SampleInfo(
        size=len(drawn.sample),
        class_names=[],
        labelled=bound.labelled,
        multilabel=False,
        metadata=drawn.values,
        layers=[layer.name for layer in layers],
        affordable_groups=affordable_groups(layers, options),
        seed=options.seed,
        independent=bound.independent,
        has_predictions=bound.has_predictions,
    )
    asked, info = [grouping.name for grouping in groupings], bound.info(general)
    groupings += bound.added_groupings(asked)
    has_confidence = info.labelled and info.has_predictions and info.has_probabilities
    if request.add_confidence and has_confidence and CONFIDENCE not in asked:
        groupings.append(Confidence())
    groups = ranks.together(partial(Groups, groupings, info))
    plans = ranks.together(partial(plan_layers, bound, layers, request, ranks.rank == 0 and not purpose.is_repeated))
    Plan(plans, groups.plans, options).within_budget()  # Raises now if the sums cannot fit the memory budget.
    state = drawn.state | {"task": {"examples": len(drawn.sample), **drawn.fixed, **bound.group_definitions()}}
    columns, evidence = dict(spec.columns), ranks.together(partial(EvidencePlan.of, bound, layers, spec.columns))
    return SetUp(bound, request, drawn.sample, groups, plans, asked, columns, left_out, obstacle, state, evidence)


def _draw_sample(
    data: Source | list[Batch], runner: Runner, spec: SamplingSpec, options: Options, ranks: Ranks, saved: dict | None
) -> Drawn:
    """The sample, with the task's group definitions from `saved` if those were made from enough examples."""
    if isinstance(data, Source):
        batch_size = data.batch_size if data.fills_batches else min(spec.batch_size, data.batch_size)
        spec = replace(spec, batch_size=batch_size)
    drawn = draw(data, runner, spec, options, ranks, saved)
    earlier = (saved or {}).get("task", {})
    is_enough = earlier.get("examples", 0) >= min(len(drawn.sample), _ENOUGH_TO_KEEP_GROUPS)
    return replace(drawn, fixed=earlier if is_enough else {})


def _bind_task(runner: Runner, data: Any, task: Any, ranks: Ranks, wants_predictions: bool) -> tuple[BoundTask, Any]:
    """Binds on a small batch or, if the user's code fails on that, on one of the loader's own batch size.

    Returns the task and the data, which in the second case fills every batch up to that size.
    """
    if not isinstance(data, Source):
        first = ranks.broadcast(data[0])
        return ranks.together(lambda: bind(runner, task, first, lambda: None, wants_predictions)), data

    def on(source: Source, size: int, smaller: int | None) -> BoundTask:
        batch = source.trial_batch(size)
        can_shrink = smaller is not None and smaller < len(batch.indices)
        return bind(
            runner, task, batch, lambda: source.trial_batch(smaller or 0) if can_shrink else None, wants_predictions
        )

    filled = replace(data, fills_batches=True)
    can_fill = len(data.indices) >= data.batch_size > _TRIAL_EXAMPLES
    try:
        small = ranks.together(partial(on, data, _TRIAL_EXAMPLES, _FEWER_EXAMPLES))
    except NeurogramError:
        if not can_fill:
            raise
        return ranks.together(partial(on, filled, data.batch_size, None)), filled
    if small.step_failed and can_fill:
        with suppress(NeurogramError):
            if not (full := ranks.together(partial(on, filled, data.batch_size, None))).step_failed:
                return full, filled
    return small, data


def _reason_not_to_watch(
    bound: BoundTask, request: Request, groupings: Sequence[Grouping], purpose: Purpose
) -> str | None:
    if not purpose.may_watch:
        return "no validation runs over this data"
    model, harness = bound.runner.model, bound.runner.harness
    parts = [part for grouping in groupings for part in chain(grouping)]
    obstacles = {
        "examples_per_group is set": isinstance(request.examples_per_group, int),
        "the model is not read from its validation step": bound.trial.route != harness.validation_step,
        "masks and aggregates need every example's feature map": request.mask or request.options.aggregate != "mean",
        "subgroups need two passes": any(isinstance(part, Subgroups) for part in parts),
        "hooks would have the model compiled again": is_compiled(model) or bound.trial.seen.ran_compiled,
        "hooks would take attention off its fast path": purpose.has_fast_attention
        and any(isinstance(module, nn.MultiheadAttention) and module.batch_first for module in model.modules()),
    }
    return next((reason for reason, holds in obstacles.items() if holds), bound.reason_not_to_watch())
