"""Computes a snapshot's profiles by watching or replaying, and sets up again when the model or the data changes."""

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
from lightning_neurogram.errors import check_choice, require
from lightning_neurogram.layouts.methods import check_layout
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.host import Host, HostData
from lightning_neurogram.monitor.remarks import Remarks
from lightning_neurogram.monitor.settings import Settings
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.dataset_indices import DatasetIndices
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.held_out import HeldOut
from lightning_neurogram.profiling.replay import replay
from lightning_neurogram.profiling.set_up import Purpose, SetUp, left_out_remark, set_up
from lightning_neurogram.profiling.watch import Watch
from lightning_neurogram.storage.run import load_run
from lightning_neurogram.views.side_by_side import shared_layers

_SCAN_SECONDS = 1  # For reading labels to choose the sample, if most snapshots will be watched anyway.
_FAILURES_BEFORE_REPLAYING = 2


class Snapshots:
    """All ranks call its methods together.

    Some data, such as a stream, cannot be read without disturbing the user's validation. Then the first batches of a
    validation are kept, and replays use those.

    Attributes:
        set_up: The task, the layers and the sample. None until there is data.
        sample_state: What a checkpoint needs in order to choose the same sample again.
    """

    def __init__(
        self, host: Host, settings: Settings, clock: Clock, remarks: Remarks, sample_state: dict[str, Any]
    ) -> None:
        self.host, self.settings, self.clock, self.sample_state = host, settings, clock, sample_state
        self.set_up: SetUp | None = None
        self._remarks = remarks
        self._wanted = Wanted(inputs=host.is_fit, members=True)
        self._held_out: HeldOut | None = None
        self._data: HostData | None = None
        self._indices: DatasetIndices | None = None
        self._structure: Any = None  # The model's modules and shapes at the set-up. None forces a new set-up.
        self._prefix: Prefix | None = None  # The first batches of the current validation, while they are being kept.
        self._uses_kept_batches = False
        self._has_whole_prefix = False  # The kept batches are from a real validation, and not from a sanity check.
        self._watch: Watch | None = None
        self._watch_failures = 0
        self._weights_in_training: Tensor | None = None
        self._weights_in_validation: Tensor | None = None
        self._initial_weights: dict[str, Any] | None = None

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
        return not obstacle and self._watch_failures < _FAILURES_BEFORE_REPLAYING

    def prepare(self, for_replay: bool = True) -> SetUp | None:
        """Returns the set-up, or None while there is no data.

        It is made again if the model's structure has changed. New data calls for that only `for_replay`, or if the task
        depends on the data.
        """
        runner, ranks = self.host.runner(), self.host.ranks
        structure = [(name, tensor.shape, tensor.device) for name, tensor in runner.model.named_parameters()]
        structure += [(name, type(module)) for name, module in runner.model.named_modules()]  # type: ignore[misc]
        follows_data = for_replay or bool(self.set_up and self.set_up.task.depends_on_data)
        has_fast_attention = torch.backends.mha.get_fastpath_enabled()  # As the user has it, outside `isolated`.
        is_new = self._data is None or (follows_data and self._data.identity != self.host.data_identity())
        is_new, has_changed = np.any(ranks.gather((is_new, structure != self._structure)), 0)
        if self.set_up is not None and not is_new and not has_changed:
            return self.set_up
        with isolated(runner.model):
            if is_new:
                self._use_data(ranks.together(self.host.data))
            if self._held_out is None or self._data is None:
                return None
            may_watch = self._data.is_validated and not self.host.obstacle
            scan_seconds = _SCAN_SECONDS if self.host.is_fit and self.settings.has_default_schedule else np.inf
            is_repeated = self.set_up is not None
            purpose = Purpose(may_watch, scan_seconds, self.sample_state, is_repeated, has_fast_attention)
            ready = set_up(runner, self._held_out, self.settings.task, self.settings.request, ranks, purpose)
        ranks.on_first(lambda: _check_views(self.settings, ready))
        self.set_up, self._structure = ready, structure
        self.sample_state.update(ready.state)
        self._remarks.report_set_up(ready, self._describe_examples(ready, self._data))
        return ready

    def replay(self, size: SnapshotSize, initial: bool = False, only_maps: bool = False) -> Result:
        """Runs a copy of the model on the sample.

        Args:
            size: How much of the sample.
            initial: Use the weights that `keep_initial_weights` saved, if it did.
            only_maps: Collect nothing for the diagnosis.
        """
        assert self.set_up is not None
        ready, start = self.set_up, self.clock.now()
        if initial and self._initial_weights is not None:
            ready = replace(ready, task=ready.task.with_runner(ready.runner.with_tensors(self._initial_weights)))
        try:
            result = self._report_left_out(replay(ready, size, None if only_maps else self._wanted))
        finally:  # A replay that fails, as on NaNs, tells its cost too.
            self.clock.per_pass = (self.clock.now() - start) / max(ready.passes(size), 1)
        return self._with_dataset_indices(result, is_watched=False)

    def keep_initial_weights(self) -> bool:
        """Copies the weights for a first snapshot that has to wait for data. Returns whether they fit the cache."""
        tensors = tensors_of(self.host.runner().model)
        fits = sum(tensor.nbytes for tensor in tensors.values()) <= self.settings.request.options.cache_mb * MEGABYTE
        self._initial_weights = (
            {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()} if fits else None
        )
        return fits

    def drop_initial_weights(self) -> None:
        self._initial_weights = None

    def note_weights(self) -> None:
        """Call it after a training step. It lets us tell if validation swaps other weights in, as EMA does."""
        self._weights_in_training, self._weights_in_validation = self.weight_sample(), None

    def forget_weights(self) -> None:
        self._weights_in_training = None

    def start_keeping(self) -> None:
        """Call it when a validation starts. Its first batches are kept if replays may need them."""
        options, is_new = self.settings.request.options, self._data and self._data.identity != self.host.data_identity()
        if self._data is None or (self._uses_kept_batches and (is_new or not self._has_whole_prefix)):
            self._prefix = Prefix(options.max_examples, options.cache_mb * MEGABYTE)

    def stop_keeping(self, is_whole: bool) -> None:
        """Call it when a validation ends. `is_whole` is false for a sanity check."""
        if self._prefix is not None and self._data is not None:
            self._use_kept_batches(self.host.data(), is_whole)

    def start_watching(self) -> None:
        assert self.set_up is not None
        self._watch = Watch(self.set_up, self.host.data().loader, self._wanted)

    @property
    def is_keeping(self) -> bool:
        return self._prefix is not None and not self._prefix.is_full

    def before_batch(self, batch: Any, size: int | None = None) -> None:
        if self._watch is not None and self._weights_in_training is not None and self._weights_in_validation is None:
            self._weights_in_validation = self.weight_sample()
        if self._prefix is not None and self.is_keeping:
            self._prefix.add(batch, is_prepared=True, size=size)

    def observe(self, batch: Any, step: Callable[[], Any]) -> Any:
        """Runs the validation step under the observer's hooks, and returns its result."""
        return step() if self._watch is None else self._watch.observe(batch, step)

    def begin(self, inputs: Any) -> Observer | None:
        """In place of `observe`, for a loop with no step to wrap. The caller feeds the observer that is returned."""
        return None if self._watch is None else self._watch.begin(inputs, is_whole=False)

    def after_batch(self, whole_batch: Any = None) -> None:
        if self._watch is not None:
            self._watch.add(whole_batch)

    def abandon_validation(self) -> None:
        self._watch = self._prefix = None

    def stop_watching(self) -> Result | None:
        """Returns the watched snapshot, or None if it has to be replayed instead."""
        watch, self._watch = self._watch, None
        assert watch is not None
        (trained, validated), self._weights_in_training = (self._weights_in_training, self._weights_in_validation), None
        is_swapped = trained is not None and validated is not None and not torch.equal(trained, validated)
        if any(self.host.ranks.gather(is_swapped)):
            self._remarks.report(
                "validation swaps other weights in, so the sample is replayed with the weights as trained"
            )
            self._watch_failures = _FAILURES_BEFORE_REPLAYING
            return None
        try:
            result = self._report_left_out(watch.result())
        except (NotFinite, Interrupted):
            raise
        except Exception as error:
            if not self.can_replay:
                raise
            self._remarks.report(f"the sample is replayed, because watching the validation failed with {error!r}")
            self._watch_failures, self._structure = self._watch_failures + 1, None
            return None
        return self._with_dataset_indices(result, is_watched=True, knows_order=watch.knows_order)

    def _with_dataset_indices(self, result: Result, is_watched: bool, knows_order: bool = True) -> Result:
        assert self.set_up is not None
        if self._indices is None or self._indices.set_up is not self.set_up:
            self._indices = DatasetIndices(self.set_up, self._data and self._data.loader)
        result = self.host.ranks.together(partial(self._indices.resolve, result, is_watched, knows_order))
        if result.evidence is not None and (result.evidence.outcomes.indices < 0).any():
            self._remarks.report(
                "the dataset indices of some held-out examples are not known, so they cannot be shown; "
                "an unshuffled loader gives them"
            )
        return result

    def weight_sample(self) -> Tensor:
        """Returns a few values of the last trainable weights: a cheap way to tell whether the model has changed."""
        if self.set_up is not None and self.set_up.runner.is_sharded:
            return torch.zeros(0)
        trained = [one for one in self.host.runner().model.parameters() if one.requires_grad and not is_lazy(one)]
        parts = [one.detach().flatten()[:8].float().to(trained[0].device) for one in trained[-2:]]
        return torch.cat(parts).nan_to_num() if parts else torch.zeros(0)

    def _use_data(self, data: HostData) -> None:
        options, ranks, is_first = self.settings.request.options, self.host.ranks, self._data is None
        if not data.is_validated:
            self._held_out = HeldOut.given(data.loader, options, ranks, data.most_batches)
        elif not self._uses_kept_batches:
            readable = None if data.is_recorded else data.loader
            self._held_out = HeldOut.validated(readable, options, ranks, data.most_batches)
            self._uses_kept_batches = self._held_out is None
        if self._uses_kept_batches and is_first:
            self._use_kept_batches(data, is_whole=data.is_recorded)
        elif is_first:
            self._prefix = None
        self._has_whole_prefix &= is_first
        self._data = data

    def _use_kept_batches(self, data: HostData, is_whole: bool) -> None:
        prefix, self._prefix = self._prefix, None
        if held_out := HeldOut.kept(prefix.batches if prefix else [], data.loader, self.host.ranks):
            self._held_out, self._has_whole_prefix, self._data, self._structure = held_out, is_whole, data, None

    def _report_left_out(self, result: Result) -> Result:
        if result.left_out:
            self._remarks.report(f"in some snapshots, {left_out_remark(result.left_out)}")
        return result

    def _describe_examples(self, ready: SetUp, data: HostData) -> str:
        if self.can_watch:
            return f"watching all of {data.description}"
        obstacle = self.host.obstacle or (ready.obstacle if data.is_validated else None)
        return f"replaying {len(ready.sample)} examples from {data.description}" + (
            f" ({obstacle})" if obstacle else ""
        )


def _check_views(settings: Settings, ready: SetUp) -> None:
    """Raises now for settings that would otherwise fail only when something is drawn."""
    views, plan = settings.views, ready.plan
    check_layout(settings.layout, max(layer.units for layer in plan.layers))
    if views.layout_from is not None:
        check_choice("layout_from", views.layout_from, [grouping.name for grouping in plan.groupings])
    if views.quality:
        require("cv2", "layouts")
    if views.beside is not None:
        other = load_run(views.beside).snapshot(maps=False)
        shared_layers(other, [layer.name for layer in plan.layers], plan.groupings[0].axes)
