"""Takes snapshots of one model on one sample."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture import groupings, probe
from lightning_neurogram.capture.averaging import profiles_from
from lightning_neurogram.capture.datasets import listed_class_names
from lightning_neurogram.capture.discovery import Layer
from lightning_neurogram.capture.examples import SampleInfo
from lightning_neurogram.capture.groupings import Grouping, GroupSpec, Metadata
from lightning_neurogram.capture.isolation import device_of, isolated
from lightning_neurogram.capture.labels import as_array, read_labels
from lightning_neurogram.capture.observer import Observer, class_logits
from lightning_neurogram.capture.plan import FLOAT_BYTES, GroupingPlan, LayerPlan, Plan
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.reading import Source
from lightning_neurogram.capture.request import Request
from lightning_neurogram.capture.runner import Runner
from lightning_neurogram.capture.sample import Design, Sample
from lightning_neurogram.capture.selection import LayerSpec, select
from lightning_neurogram.capture.sums import Sums
from lightning_neurogram.capture.taps import Taps
from lightning_neurogram.capture.tasks import Classification, Task, optional
from lightning_neurogram.errors import NeurogramError, log, shortlist, unknown, warn
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.profiles.groups import CONFIDENCE
from lightning_neurogram.profiles.results import Profiles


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
        self.request, self.ranks, self._data = request, ranks, data
        self._groupings = [copy.copy(grouping) for grouping in groupings.resolve(request.groups)]
        self.asked = [grouping.name for grouping in self._groupings]
        with isolated(runner.model, data, ranks):
            source = ranks.together(partial(Source, data, request.options.seed))
            if source.indices is not None and ranks.size > 1:  # A sampler may show each rank its own share only.
                source.indices = np.unique(np.concatenate(ranks.gather(source.indices)))
            trial = ranks.together(partial(probe.try_out, runner, source))
            self.runner = trial.runner
            design = ranks.together(partial(self._design, trial))
            self.sample = Sample(source, self.runner, design, request.options, ranks, saved)
            sizes = ranks.together(lambda: probe.sizes_over(self.runner, self.sample.extreme_batches()))
            layers = probe.at_largest(trial.layers, [found for share in ranks.gather(sizes) for found in share])
            self.plan = ranks.together(partial(self._plan, trial, select(layers, request.layers), design))

    def snapshot(self, check: Callable[[], None] = lambda: None) -> Profiles | None:
        """The profiles of the model as it is now, on rank 0. `check` is called before each batch, and may raise."""
        with isolated(self.runner.model, self._data, self.ranks):
            sums = self.ranks.together(partial(self._sum, check))
            for tensor in sums.tensors():
                tensor.copy_(self.ranks.sum(tensor))
        return self.ranks.together(lambda: profiles_from(sums) if self.ranks.rank == 0 else None)

    def remarks(self) -> list[str]:
        """What the user should know about limits that were reached."""
        remarks = []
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

    def _sum(self, check: Callable[[], None]) -> Sums:
        sums, taps = Sums(self.plan, device_of(self.runner.model), self.ranks), self._taps(self.plan.layers)
        with taps.attached(), torch.no_grad():
            for examples, activity in self._observer.observe(taps, check):
                sums.add(examples, activity)
        return sums

    def _taps(self, layers: Any) -> Taps:
        salient = {layer.name for layer in layers if layer.needs_saliency}
        return Taps(self.runner.model, [layer.layer for layer in layers], salient)

    def _design(self, trial: probe.Trial) -> Design:
        task, batch = trial.runner.task, trial.batch()
        class_logits(trial.logits, trial.examples)
        outputs = trial.logits.numel() // trial.examples
        targets = task.targets(batch)
        labelled = targets is not None and self._labels(as_array(targets), outputs) is not None
        columns = {}
        for grouping in map(groupings.innermost, self._groupings):
            if isinstance(grouping, Metadata):
                columns[grouping.name] = grouping.function or self._field_reader(grouping.name, batch)
            elif isinstance(grouping, groupings.Label) and not labelled:  # Before a scan of all the data.
                raise groupings.no_labels(grouping.name)
        first = groupings.innermost(self._groupings[0]).name
        by_column = first if first in columns else None
        return Design(
            columns, by_column, outputs if labelled else None, self.request.examples_per_group, trial.batch_size
        )

    def _field_reader(self, field: str, batch: Any) -> Callable[[Any], Any]:
        metadata = optional(self.runner.task, "metadata")
        if field not in (fields := metadata(batch) or {}):
            raise unknown("grouping", field, [*groupings.BUILT_IN, *fields])
        return lambda batch: metadata(batch)[field]

    def _labels(self, targets: Any, outputs: int) -> Any:
        return read_labels(targets, outputs, getattr(self.runner.task, "multilabel", None))

    def _plan(self, trial: probe.Trial, layers: list[Layer], design: Design) -> Plan:
        options = self.request.options
        labels = None if design.classes is None else self._labels(self.sample.targets, design.classes)
        self._observer = Observer(self.runner, self.sample, labels)
        if self.request.add_confidence and labels is not None and CONFIDENCE not in self.asked:
            self._groupings.append(groupings.Confidence())
        bytes_per_group = 2 * FLOAT_BYTES * sum(layer.units for layer in layers)
        info = SampleInfo(
            class_names=self._class_names(class_logits(trial.logits, trial.examples).shape[1]),
            labelled=labels is not None,
            multilabel=labels is not None and labels.multilabel,
            metadata={name: values for name, (values, _) in self.sample.metadata.items()},
            affordable_groups=int(options.sums_mb * MEGABYTE / 4 / bytes_per_group),
            seed=options.seed,
        )
        plans = [self._grouping_plan(grouping, info) for grouping in self._groupings]
        return Plan(self._layer_plans(trial, layers), plans, options).within_budget()

    def _grouping_plan(self, grouping: Grouping, info: SampleInfo) -> GroupingPlan:
        values_only = getattr(grouping, "values_only", False) and grouping is not self._groupings[0]
        plan = GroupingPlan(grouping, groupings.as_axes(grouping.groups(info)), values_only)
        if not plan.size:
            raise NeurogramError(f"The grouping {grouping.name!r} has no groups in the held-out data.")
        return plan

    def _layer_plans(self, trial: probe.Trial, layers: list[Layer]) -> list[LayerPlan]:
        plans = [LayerPlan.of(layer, self.request.align, self.request.mask) for layer in layers]
        taps = self._taps(plans)

        def attempt() -> set[str]:
            with taps.attached():
                _, activity = self._observer.run(taps, trial.batch(), trial.examples)
            return {name for name, layer in activity.items() if layer.saliency is not None}

        reached, reason = probe.salient_layers(attempt) if taps.salient else (set(), "")
        missing = [layer.name for layer in plans if layer.needs_saliency and layer.name not in reached]
        if missing and self.ranks.rank == 0:
            warn(f"The profiles of {shortlist(missing)} are neither aligned nor masked, because {reason}")
        return [LayerPlan.of(plan.layer, False, False) if plan.name in missing else plan for plan in plans]

    def _class_names(self, classes: int) -> list[str]:
        given = self.request.class_names
        if given is not None and len(given) != classes:
            raise NeurogramError(f"class_names has {len(given)} names, but the model has {classes} classes.")
        dataset = self.sample.source.dataset if self.sample.trusts_dataset else None
        names = listed_class_names(dataset, self.runner.model, classes) if given is None else given
        return [str(name) for name in (range(classes) if names is None else names)]
