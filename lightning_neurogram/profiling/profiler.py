"""Takes snapshots of one model on one sample."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.analysis.findings import find
from lightning_neurogram.capture.averaging import averages
from lightning_neurogram.capture.data.sizes import WHOLE, Effort, efforts
from lightning_neurogram.capture.data.source import Source
from lightning_neurogram.capture.data.thumbnails import thumbnails
from lightning_neurogram.capture.groups.groupings import Confidence, Grouping, as_axes
from lightning_neurogram.capture.groups.specs import GroupSpec, chain, resolve
from lightning_neurogram.capture.groups.subgroups import Subgroups
from lightning_neurogram.capture.model import probe
from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.capture.model.isolation import device_of, isolated
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.selection import LayerSpec, select
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.plan import GroupingPlan, LayerPlan, Plan
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.capture.sketch import Sketch
from lightning_neurogram.capture.sums import Sums
from lightning_neurogram.errors import NeurogramError, log, shortlist, warn
from lightning_neurogram.options import Options
from lightning_neurogram.results.groups import CONFIDENCE
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.tasks.classification import Classification, Task
from lightning_neurogram.tasks.classifier import ClassifierObserver
from lightning_neurogram.tasks.frames.bound import FrameObserver
from lightning_neurogram.tasks.frames.task import Frames


def compute_profiles(
    model: nn.Module,
    data: Any,
    layers: LayerSpec = None,
    groups: GroupSpec = "label",
    examples_per_group: int | None = 200,
    align: bool | str = True,
    mask: bool = False,
    *,
    task: Task | None = None,
    class_names: list[str] | None = None,
    options: Options | None = None,
) -> Profiles:
    """Profile any module on a DataLoader or Dataset, and leave it as it was. The arguments are `Neurogram`'s."""
    request = Request(layers, groups, examples_per_group, align, mask, class_names, options or Options())
    profiler = Profiler(Runner(model, task or Classification()), data, request, Ranks())
    for remark in profiler.remarks():
        log.info(f"Neurogram: {remark}.")
    profiles = profiler.snapshot()
    assert profiles is not None
    return profiles


class Profiler:
    """Making one raises for anything that cannot work. All ranks make one, and take each snapshot, together."""

    def __init__(self, runner: Runner, data: Any, request: Request, ranks: Ranks, saved: dict | None = None) -> None:
        self.model, self.request, self.ranks, self._data = runner.model, request, ranks, data
        self._groupings = [_private_copy(grouping) for grouping in resolve(request.groups)]
        self.asked = [grouping.name for grouping in self._groupings]
        self._thumbnails: dict[int, np.ndarray] = {}
        with isolated(self.model, data, ranks):
            source = ranks.together(partial(Source, data, request.options.seed))
            if source.indices is not None and ranks.size > 1:  # A sampler may show each rank its own share only.
                source.indices = np.unique(np.concatenate(ranks.gather(source.indices)))
            trial = ranks.together(partial(probe.try_out, runner, source))
            if source.indices is not None and ranks.size > 1:
                _check_same_data(ranks.gather(ranks.together(partial(probe.fingerprint, trial, source))))
            kind = FrameObserver if isinstance(trial.runner.task, Frames) else ClassifierObserver
            self.observer: Observer = kind(trial, request, self._groupings, ranks)
            self.observer.draw_sample(source, saved)
            self.sample = self.observer.sample
            layers = self.observer.settle(partial(select, spec=request.layers))
            self.info = ranks.together(partial(self.observer.info, layers))
            self.plan = ranks.together(partial(self._plan, layers))
            if request.options.example_inputs and self.info.independent:
                for share in ranks.gather(ranks.together(lambda: thumbnails(trial.runner, self.sample.batches()))):
                    self._thumbnails |= share

    def snapshot(self, check: Callable[[], None] = lambda: None, effort: Effort = WHOLE) -> Profiles | None:
        """The profiles of the model as it is now, on rank 0. `check` is called before each batch, and may raise."""
        with isolated(self.model, self._data, self.ranks):
            self.observer.prepare(check)
            self._find_subgroups(check, effort)
            sums, sketch = self._one_pass(self.plan if effort.mapped else self.plan.without_maps(), check, effort)
        return self.ranks.together(lambda: self._profiles(sums, sketch, effort) if self.ranks.rank == 0 else None)

    @cached_property
    def efforts(self) -> list[Effort]:
        """The usual one during training, then ever smaller ones."""
        return efforts(self.sample.tiers, self.plan.maps_only_place_units) if self.sample.design.tiered else [WHOLE]

    def share(self, effort: Effort) -> float:
        """Its work, against that of the usual effort."""
        turns, backwards = self.sample.choice.turns, any(layer.needs_saliency for layer in self.plan.layers)
        return effort.passes(turns, backwards) / self.efforts[0].passes(turns, backwards)

    def remarks(self) -> list[str]:
        """What the user should know about limits that were reached."""
        remarks = self.observer.remarks()
        if self.sample.prefix is not None:
            remarks.append(f"the data is a stream, so the sample comes from its first {self.sample.prefix} examples")
        canvases = {layer.name: layer.canvas for layer in self.plan.layers}
        pooled = [f"{name} to {'x'.join(map(str, c.shape))}" for name, c in canvases.items() if c.shape != c.size]
        if pooled:
            budget = self.request.options.sums_mb
            remarks.append(
                f"to fit {budget:g} MB of sums, feature maps are pooled after alignment: {shortlist(pooled)}"
            )
        return remarks

    def _one_pass(self, plan: Plan, check: Callable[[], None], effort: Effort) -> tuple[Sums, Sketch]:
        def own_share() -> tuple[Sums, Sketch]:
            device, taps = device_of(self.model), self._taps(plan.layers)
            sums, sketch = Sums(plan, device, self.ranks), Sketch(plan.layers, self.info, device)
            with taps.attached(), torch.no_grad():
                for examples, activity in self.observer.observe(taps, check, effort):
                    sketch.add(examples, sums.add(examples, activity))
                    activity.clear()
            return sums, sketch

        sums, sketch = self.ranks.together(own_share)
        for tensor in (*sums.tensors(), sketch.table):
            tensor.copy_(self.ranks.sum(tensor))
        return sums, sketch

    def _find_subgroups(self, check: Callable[[], None], effort: Effort) -> None:
        learners = [part for grouping in self._groupings for part in chain(grouping) if isinstance(part, Subgroups)]
        if learners:
            _, sketch = self._one_pass(replace(self.plan.without_maps(), groupings=[]), check, effort)
            for learner in learners:
                self.ranks.together(partial(learner.learn, sketch.evidence()))

    def _profiles(self, sums: Sums, sketch: Sketch, effort: Effort) -> Profiles:
        by_grouping = averages(sums, self._thumbnails)
        seed, is_whole_sample = self.request.options.seed, effort.turns == WHOLE.turns
        return Profiles(by_grouping, partial(find, by_grouping[0], sketch.evidence(), seed, is_whole_sample))

    def _taps(self, layers: Sequence[LayerPlan]) -> Taps:
        salient = {layer.name for layer in layers if layer.needs_saliency}
        return Taps(self.model, [layer.layer for layer in layers], salient)

    def _plan(self, layers: list[Layer]) -> Plan:
        if self.request.add_confidence and self.info.labelled and CONFIDENCE not in self.asked:
            self._groupings.append(Confidence())
        plans = [self._grouping_plan(grouping) for grouping in self._groupings]
        return Plan(self._layer_plans(layers), plans, self.request.options).within_budget()

    def _grouping_plan(self, grouping: Grouping) -> GroupingPlan:
        values_only = getattr(grouping, "values_only", False) and grouping is not self._groupings[0]
        plan = GroupingPlan(grouping, as_axes(grouping.groups(self.info)), values_only)
        if not plan.size:
            raise NeurogramError(f"The grouping {grouping.name!r} has no groups in the held-out data.")
        return plan

    def _layer_plans(self, layers: list[Layer]) -> list[LayerPlan]:
        plans = [self.observer.plan(layer, self.request.align, self.request.mask) for layer in layers]
        taps = self._taps(plans)
        if not taps.salient:
            return plans
        with taps.attached():
            reached, reason = probe.salient_layers(partial(self.observer.layers_with_saliency, taps))
        missing = [layer.name for layer in plans if layer.needs_saliency and layer.name not in reached]
        if missing and self.ranks.rank == 0:
            warn(f"The profiles of {shortlist(missing)} are neither aligned nor masked, because {reason}")
        return [self.observer.plan(plan.layer, False, False) if plan.name in missing else plan for plan in plans]


def _check_same_data(fingerprints: list[str]) -> None:
    if len(set(fingerprints)) > 1:
        raise NeurogramError(
            "The ranks have different held-out datasets. Give each the same one, as Neurogram(data=dataset); "
            "they then share its examples."
        )


def _private_copy(grouping: Any) -> Any:
    """Groupings keep what they learn about a sample, and the user's object may serve several."""
    private = copy.copy(grouping)
    if len(chain(grouping)) > 1:
        private.inner = _private_copy(grouping.inner)
    return private
