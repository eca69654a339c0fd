"""Works out everything that snapshots need: the task, the layers, the sample and the groups."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import draw
from lightning_neurogram.capture.data.sizes import SnapshotSize, falling_sizes
from lightning_neurogram.capture.data.source import Source
from lightning_neurogram.capture.groups.examples import SampleInfo
from lightning_neurogram.capture.groups.groupings import Confidence, Grouping
from lightning_neurogram.capture.groups.groups import Groups, private_copy
from lightning_neurogram.capture.groups.specs import chain, resolve
from lightning_neurogram.capture.groups.subgroups import Subgroups
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.selection import AUTO, patterns_in, select
from lightning_neurogram.capture.observer import Focus
from lightning_neurogram.capture.plan import LayerPlan, Plan, affordable_groups
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.readout import Reader
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, is_out_of_memory, shortlist, warn
from lightning_neurogram.integrations.torch_internals import is_compiled
from lightning_neurogram.profiling.evidence_plan import EvidencePlan
from lightning_neurogram.profiling.held_out import HeldOut
from lightning_neurogram.results.groups import CONFIDENCE
from lightning_neurogram.tasks.binding import bind
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.classification.bound import asks_for_predictions

_TRIAL_EXAMPLES, _FEWER_EXAMPLES = 7, 5  # Primes, which few layers have as a size.
_MOST_UNITS = 2**17
_ENOUGH_TO_FIX = 200  # Groups from fewer examples, as from a stream's sanity check, are made again from more.


@dataclass(frozen=True)
class Purpose:
    """What a set-up is for.

    Attributes:
        may_watch: A validation runs over this data.
        scan_seconds: If snapshots will be watched, how long to look for labels for the sample.
        saved: The state of an earlier sample.
        is_repeated: An earlier set-up of this run succeeded, so a layer that is gone is no error.
        has_fast_attention: Torch's fast path for it is on.
    """

    may_watch: bool = False
    scan_seconds: float = np.inf
    saved: dict[str, Any] | None = None
    is_repeated: bool = False
    has_fast_attention: bool = True


@dataclass(frozen=True, eq=False)
class SetUp:
    """The same on all ranks, but for their shares of the sample.

    Attributes:
        asked: The names of the groupings that the user asked for.
        columns: By name, what reads each metadata field.
        left_out: Why each layer that was asked for, or would have been picked, is not profiled.
        obstacle: Why snapshots cannot be watched; None if they can.
        state: What a checkpoint keeps of the sample.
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
        """The usual one for a replay during training, then ever smaller ones."""
        tiers = self.sample.tiers if self.task.has_smaller_snapshots else []
        return falling_sizes(tiers, self.sample.scale, self.plan.maps_only_place_units and self.task.independent)

    def focus(self, task: BoundTask, plan: Plan) -> Focus:
        read = self.evidence.fingerprints
        return replace(task.focus(plan.layers), fingerprints=read.if_possible if read else None)

    def passes(self, size: SnapshotSize) -> int:
        return self.sample.passes(size, any(layer.needs_saliency for layer in self.layers))

    def remarks(self) -> list[str]:
        """What the user should know about limits that were reached."""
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
    names = {why: [name for name in reasons if reasons[name] == why] for why in reasons.values()}
    return ", ".join(f"{shortlist(own, 5)} ({why})" for why, own in names.items())


def set_up(
    runner: Runner, held_out: HeldOut, task: Any, request: Request, ranks: Ranks, purpose: Purpose | None = None
) -> SetUp:
    """Use inside `isolated`, on all ranks together.

    Raises:
        NeurogramError: For a task, a layer, a grouping or data that cannot work.
    """
    purpose, options = purpose or Purpose(), request.options
    groupings = [private_copy(grouping) for grouping in resolve(request.groups)]
    bound, data = _bound(runner, held_out.data, task, ranks, request.trusts_output or asks_for_predictions(groupings))
    layers, left_out = ranks.together(partial(resolve_layers, bound, request, not purpose.is_repeated))
    obstacle = (
        _obstacle(bound, request, groupings, purpose) if purpose.may_watch else "no validation runs over this data"
    )
    if runner.is_sharded and obstacle is not None:
        raise NeurogramError(f"A sharded model can only be watched as it validates, and here {obstacle}.")
    spec = ranks.together(partial(bound.sampling, request, groupings))
    if isinstance(data, Source):
        spec = replace(
            spec, batch_size=data.batch_size if data.fills_batches else min(spec.batch_size, data.batch_size)
        )
    if obstacle is None:
        spec = replace(spec, for_watching=True, scan_seconds=purpose.scan_seconds)
    drawn = draw(data, bound.runner, spec, options, ranks, purpose.saved)
    earlier = (purpose.saved or {}).get("task", {})
    drawn = replace(
        drawn, fixed=earlier if earlier.get("examples", 0) >= min(len(drawn.sample), _ENOUGH_TO_FIX) else {}
    )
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
    if (
        request.add_confidence
        and info.labelled
        and info.has_predictions
        and info.has_probabilities
        and CONFIDENCE not in asked
    ):
        groupings.append(Confidence())
    groups = ranks.together(partial(Groups, groupings, info))
    plans = ranks.together(partial(_layer_plans, bound, layers, request, ranks.rank == 0 and not purpose.is_repeated))
    Plan(plans, groups.plans, options).within_budget()
    state = drawn.state | {"task": {"examples": len(drawn.sample), **drawn.fixed, **bound.group_definitions()}}
    columns, evidence = dict(spec.columns), ranks.together(partial(EvidencePlan.of, bound, layers, spec.columns))
    return SetUp(bound, request, drawn.sample, groups, plans, asked, columns, left_out, obstacle, state, evidence)


def resolve_layers(bound: BoundTask, request: Request, strict: bool = True) -> tuple[list[Layer], dict[str, str]]:
    """The layers to profile; and why each other is not, that was asked for or would have been picked."""
    seen = bound.trial.seen
    found, others = seen.layers(bound.has_head, bound.trial_logits if bound.readout.is_confirmed else None)
    picked = bound.extra_default_layers(found)
    found = [replace(layer, natural=True) if layer.name in picked else layer for layer in found]
    others |= {layer.name: (why, layer.natural) for layer in found if (why := bound.usable(layer))}
    too_wide = (layer for layer in found if layer.units > _MOST_UNITS)
    others |= {one.name: (f"it has {one.units} units, and the limit is {_MOST_UNITS}", one.natural) for one in too_wide}
    ran = {sighting.site.name.partition("#")[0] for sighting in seen.sightings}
    idle = dict.fromkeys(
        (path for path in seen.tree.paths.values() if path and path not in ran),
        f"it gives no tensor of floats in {bound.trial.route}",
    )
    unusable = idle | {name: why for name, (why, _) in others.items()}
    layers, left_out = select([layer for layer in found if layer.name not in others], unusable, request.layers, strict)
    if AUTO in patterns_in(request.layers):
        left_out |= {name: why for name, (why, natural) in others.items() if natural}
    return layers, left_out


def _bound(runner: Runner, data: Any, task: Any, ranks: Ranks, wants_predictions: bool) -> tuple[BoundTask, Any]:
    if not isinstance(data, Source):
        first = ranks.broadcast(data[0])
        return ranks.together(lambda: bind(runner, task, first, lambda: None, wants_predictions)), data

    def on(source: Source, size: int, smaller: int | None) -> BoundTask:
        batch = source.trial_batch(size)
        can_shrink = smaller is not None and smaller < len(batch.indices)
        return bind(
            runner, task, batch, lambda: source.trial_batch(smaller or 0) if can_shrink else None, wants_predictions
        )

    filled = replace(data, fills_batches=True)  # For code that takes its loader's batch size and no other.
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


def _obstacle(bound: BoundTask, request: Request, groupings: Sequence[Grouping], purpose: Purpose) -> str | None:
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


def _layer_plans(bound: BoundTask, layers: list[Layer], request: Request, warns: bool) -> list[LayerPlan]:
    plans = [bound.plan(layer, request.align, request.mask) for layer in layers]
    if bound.runner.is_sharded:
        return [plan.without_maps() if bound.independent else plan for plan in plans]
    focus = bound.focus(plans)
    if not focus.salient:
        return plans
    try:
        reached, reason = set(bound.saliency(bound.trial.repeated(focus))), "no gradient reaches them"
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        reached, reason = set(), f"the backward pass failed with: {str(error).splitlines()[0]}"
    missing = [layer.name for layer in plans if layer.needs_saliency and layer.name not in reached]
    if missing and warns:
        warn(f"The profiles of {shortlist(missing)} are neither aligned nor masked, because {reason}")
    return [bound.plan(plan.layer, False, False) if plan.name in missing else plan for plan in plans]
