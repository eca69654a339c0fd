"""Takes a run's snapshots by either driver, and keeps the set-up true to the model and the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from lightning_neurogram.capture.averaging import NotFinite
from lightning_neurogram.capture.data.sizes import SnapshotSize
from lightning_neurogram.capture.data.source import Prefix
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import tensors_of
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.ranks import Interrupted
from lightning_neurogram.errors import check_choice, log, require, shortlist
from lightning_neurogram.layouts.methods import check_layout
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.description import describe
from lightning_neurogram.monitor.host import Host, HostData
from lightning_neurogram.monitor.settings import Settings
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.dataset_indices import DatasetIndices
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.held_out import HeldOut
from lightning_neurogram.profiling.replay import replay
from lightning_neurogram.profiling.set_up import Purpose, SetUp, left_out_remark, set_up
from lightning_neurogram.profiling.watch import Watch
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.storage.run import load_run
from lightning_neurogram.views.side_by_side import shared_layers

_SCAN_SECONDS = 1
_FAILURES_BEFORE_REPLAYING = 2


class Snapshots:
    """All ranks call its methods together.

    Data that cannot be read from a copy, such as a stream, is kept as validation reads it.

    Attributes:
        set_up: None until there is data.
        sample_state: What a checkpoint keeps of the sample.
        remarks: What has been left out so far, in words.
    """

    def __init__(self, host: Host, settings: Settings, clock: Clock, sample_state: dict[str, Any]) -> None:
        self.host, self.settings, self.clock, self.sample_state = host, settings, clock, sample_state
        self.set_up: SetUp | None = None
        self._held_out: HeldOut | None = None
        self._data: HostData | None = None
        self._structure: Any = None
        self._prefix: Prefix | None = None
        self._is_kept = self._has_whole_prefix = False
        self._watch: Watch | None = None
        self._failures = 0
        self._trained: Tensor | None = None
        self._validated: Tensor | None = None
        self._said: set[str] = set()
        self._reading: list[str] = []
        self.remarks: dict[str, None] = {}
        self._initial: dict[str, Any] | None = None
        self._indices: DatasetIndices | None = None
        self.wanted = Wanted(inputs=host.trains, members=True)

    @property
    def is_watching(self) -> bool:
        return self._watch is not None

    @property
    def waits_for_data(self) -> bool:
        return self._data is not None and self._held_out is None

    @property
    def can_replay(self) -> bool:
        return not self.waits_for_data and not (self.set_up and self.set_up.runner.is_sharded)

    @property
    def can_watch(self) -> bool:
        obstacle = self.set_up is None or self.set_up.obstacle or self.host.obstacle
        return not obstacle and self._failures < _FAILURES_BEFORE_REPLAYING

    def prepare(self, for_replay: bool = True) -> SetUp | None:
        """Set up, or set up again if the model's structure or, for a replay, the data has changed."""
        runner, ranks = self.host.runner(), self.host.ranks
        structure = [(name, tensor.shape, tensor.device) for name, tensor in runner.model.named_parameters()]
        structure += [(name, type(module)) for name, module in runner.model.named_modules()]  # type: ignore[misc]
        follows_data = for_replay or bool(self.set_up and self.set_up.task.depends_on_data)
        has_fast_attention = torch.backends.mha.get_fastpath_enabled()
        is_new = self._data is None or (follows_data and self._data.identity != self.host.data_identity())
        is_new, has_changed = np.any(ranks.gather((is_new, structure != self._structure)), 0)
        if self.set_up is not None and not is_new and not has_changed:
            return self.set_up
        with isolated(runner.model):
            if is_new:
                self._take_data(ranks.together(self.host.data))
            if self._held_out is None or self._data is None:
                return None
            may_hurry = self.host.trains and self.settings.every_n_epochs is self.settings.every_n_steps is None
            may_watch = self._data.is_validated and not self.host.obstacle
            purpose = Purpose(
                may_watch,
                _SCAN_SECONDS if may_hurry else np.inf,
                self.sample_state,
                bool(self._said),
                has_fast_attention,
            )
            ready = set_up(runner, self._held_out, self.settings.task, self.settings.request, ranks, purpose)
        ranks.on_first(lambda: _check_views(self.settings, ready))
        self.set_up, self._structure = ready, structure
        self.sample_state.update(ready.state)
        self._announce(ready, self._data)
        return ready

    def replay(self, size: SnapshotSize, initial: bool = False, only_maps: bool = False) -> Result:
        """`initial`: with the weights that `keep_initial_weights` saw."""
        assert self.set_up is not None
        ready, start = self.set_up, self.clock.now()
        if initial and self._initial is not None:
            ready = replace(ready, task=ready.task.with_runner(ready.runner.with_tensors(self._initial)))
        try:
            result = self._noted(replay(ready, size, None if only_maps else self.wanted))
        finally:  # One that fails, as on NaNs, has cost its time too.
            self.clock.per_pass = (self.clock.now() - start) / max(ready.passes(size), 1)
        return self._with_dataset_indices(result, is_watched=False)

    def keep_initial_weights(self) -> bool:
        """For a first snapshot that has to wait for data. Returns whether they fit the cache."""
        tensors = tensors_of(self.host.runner().model)
        fits = sum(tensor.nbytes for tensor in tensors.values()) <= self.settings.request.options.cache_mb * MEGABYTE
        self._initial = (
            {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()} if fits else None
        )
        return fits

    def drop_initial_weights(self) -> None:
        self._initial = None

    def note_weights(self) -> None:
        """After a training step, to tell whether the next validation has other weights swapped in, as EMA does."""
        self._trained, self._validated = self.some_weights(), None

    def forget_weights(self) -> None:
        self._trained = None

    def start_keeping(self) -> None:
        """At the start of a validation: its batches are kept, if they may be needed."""
        options, is_new = self.settings.request.options, self._data and self._data.identity != self.host.data_identity()
        if self._data is None or (self._is_kept and (is_new or not self._has_whole_prefix)):
            self._prefix = Prefix(options.max_examples, options.cache_mb * MEGABYTE)

    def stop_keeping(self, is_whole: bool) -> None:
        """`is_whole`: it was a real validation, and not a check of its first batches."""
        if self._prefix is not None and self._data is not None:
            self._take_prefix(self.host.data(), is_whole)

    def start_watching(self) -> None:
        assert self.set_up is not None
        self._watch = Watch(self.set_up, self.host.data().loader, self.wanted)

    @property
    def is_keeping(self) -> bool:
        return self._prefix is not None and not self._prefix.is_full

    def before_batch(self, batch: Any, size: int | None = None) -> None:
        if self._watch is not None and self._trained is not None and self._validated is None:
            self._validated = self.some_weights()
        if self._prefix is not None and self.is_keeping:
            self._prefix.add(batch, is_prepared=True, size=size)

    def observe(self, batch: Any, step: Callable[[], Any]) -> Any:
        return step() if self._watch is None else self._watch.observe(batch, step)

    def begin(self, inputs: Any) -> Observer | None:
        """For a host that has no step to wrap, and knows only the model's inputs so far."""
        return None if self._watch is None else self._watch.begin(inputs, is_whole=False)

    def after_batch(self, whole_batch: Any = None) -> None:
        if self._watch is not None:
            self._watch.add(whole_batch)

    def abandon_validation(self) -> None:
        self._watch = self._prefix = None

    def stop_watching(self) -> Result | None:
        """None if it did not work. Then the next snapshot starts with a new set-up."""
        watch, self._watch = self._watch, None
        assert watch is not None
        (trained, validated), self._trained = (self._trained, self._validated), None
        is_swapped = trained is not None and validated is not None and not torch.equal(trained, validated)
        if any(self.host.ranks.gather(is_swapped)):
            self.say("validation swaps other weights in, so the sample is replayed with the weights as trained")
            self._failures = _FAILURES_BEFORE_REPLAYING
            return None
        try:
            result = self._noted(watch.result())
        except (NotFinite, Interrupted):
            raise
        except Exception as error:
            if not self.can_replay:
                raise
            self.say(f"the sample is replayed, because watching the validation failed with {error!r}")
            self._failures, self._structure = self._failures + 1, None
            return None
        return self._with_dataset_indices(result, True, watch.knows_order)

    def _with_dataset_indices(self, result: Result, is_watched: bool, knows_order: bool = True) -> Result:
        assert self.set_up is not None
        if self._indices is None or self._indices.set_up is not self.set_up:
            self._indices = DatasetIndices(self.set_up, self._data and self._data.loader)
        result = self.host.ranks.together(partial(self._indices.resolve, result, is_watched, knows_order))
        if result.evidence is not None and (result.evidence.outcomes.indices < 0).any():
            self.say(
                "the dataset indices of some held-out examples are not known, so they cannot be shown; "
                "an unshuffled loader gives them"
            )
        return result

    def some_weights(self) -> Tensor:
        if self.set_up is not None and self.set_up.runner.is_sharded:
            return torch.zeros(0)
        trained = [one for one in self.host.runner().model.parameters() if one.requires_grad and not is_lazy(one)]
        parts = [one.detach().flatten()[:8].float().to(trained[0].device) for one in trained[-2:]]
        return torch.cat(parts).nan_to_num() if parts else torch.zeros(0)

    def _take_data(self, data: HostData) -> None:
        options, ranks, is_first = self.settings.request.options, self.host.ranks, self._data is None
        if not data.is_validated:
            self._held_out = HeldOut.given(data.loader, options, ranks, data.most_batches)
        elif not self._is_kept:
            readable = None if data.is_recorded else data.loader
            self._held_out = HeldOut.validated(readable, options, ranks, data.most_batches)
            self._is_kept = self._held_out is None
        if self._is_kept and is_first:
            self._take_prefix(data, is_whole=data.is_recorded)
        elif is_first:
            self._prefix = None
        self._has_whole_prefix &= is_first
        self._data = data

    def _take_prefix(self, data: HostData, is_whole: bool) -> None:
        prefix, self._prefix = self._prefix, None
        if held_out := HeldOut.kept(prefix.batches if prefix else [], data.loader, self.host.ranks):
            self._held_out, self._has_whole_prefix, self._data, self._structure = held_out, is_whole, data, None

    def _noted(self, result: Result) -> Result:
        if result.left_out:
            self.say(f"in some snapshots, {left_out_remark(result.left_out)}")
        return result

    def _announce(self, ready: SetUp, data: HostData) -> None:
        layers = f"layers {shortlist(layer.name for layer in ready.layers)}"
        if self._said:
            if not any(layers in line for line in self._said):
                self.say("; ".join([f"the model has changed: {layers}", *ready.remarks()]))
            return
        obstacle = self.host.obstacle or (ready.obstacle if data.is_validated else None)
        if self.can_watch:
            examples = f"watching all of {data.description}"
        else:
            examples = f"replaying {len(ready.sample)} examples from {data.description}"
            examples += f" ({obstacle})" if obstacle else ""
        read = f"read from {ready.task.readout.description}"
        self._reading, remarks = [examples, read], ready.remarks()
        self.remarks |= dict.fromkeys(remarks)
        self._log("; ".join([layers, f"grouped by {', '.join(ready.asked)}", *self._reading, *remarks]))

    def info(self) -> RunInfo:
        assert self.set_up is not None
        return describe(self.set_up, self.settings.task, self._reading, self.remarks)

    def say(self, remark: str) -> None:
        self.remarks[remark] = None
        self._log(remark)

    def _log(self, line: str) -> None:
        if line not in self._said and self.host.ranks.rank == 0:
            log.info(f"Neurogram: {line}.")
        self._said.add(line)


def _check_views(settings: Settings, ready: SetUp) -> None:
    views, plan = settings.views, ready.plan
    check_layout(settings.layout, max(layer.units for layer in plan.layers))
    if views.layout_from is not None:
        check_choice("layout_from", views.layout_from, [grouping.name for grouping in plan.groupings])
    if views.quality:
        require("cv2", "layouts")
    if views.beside is not None:
        other = load_run(views.beside).snapshot(maps=False)
        shared_layers(other, [layer.name for layer in plan.layers], plan.groupings[0].axes)
