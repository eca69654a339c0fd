"""Takes a snapshot from the user's own validation, through hooks. It reads no data and runs no pass of its own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import checksum
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.datasets import reading_order, share_number, unpadded_length
from lightning_neurogram.capture.data.labels import encoded
from lightning_neurogram.capture.hashing import hashed
from lightning_neurogram.capture.model.isolation import same_generators_afterwards
from lightning_neurogram.capture.model.tracing import ModuleTree, Needs
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.accumulator import Accumulator, Result
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.profiles import LayerProfile, Profiles

_HALVES_SEED = 104_729  # Far from the seeds of random groupings, whose groups must not coincide with the halves.


class Watch:
    """Sums the activations of one validation over `loader`.

    For each batch, call `observe` or `begin`, and then `add`. An error of ours must not break the validation, so they
    keep the first one, and `result` raises it.
    """

    def __init__(self, set_up: SetUp, loader: Any, wanted: Wanted) -> None:
        plan = set_up.plan.without_maps()
        self._ranks, self._focus = set_up.sample.ranks, set_up.focus(set_up.task, plan)
        self._tree = ModuleTree(set_up.runner.model)
        self._order, self._unpadded = reading_order(loader), unpadded_length(loader)
        self._share, self._is_sharded = share_number(loader), set_up.runner.is_sharded
        self._seen = 0
        self._needs: Needs | None = None
        self._runs: int | None = None
        self._observer: Observer | None = None
        self._failure: Exception | None = None
        self._first_batch: Tensor | None = None
        with torch.inference_mode():
            self._accumulator = Accumulator(set_up, set_up.task, plan, self._ranks, wanted)

    @property
    def knows_order(self) -> bool:
        """Whether it is known in which order the loader gives the examples of its dataset."""
        return self._order is not None

    def observe(self, batch: Any, step: Callable[[], Any]) -> Any:
        """Runs `step` under an observer, and returns its result."""
        observer = self.begin(batch)
        if observer is None:
            return step()
        output = observer.observe(step)
        self._needs = self._needs or observer.needs_like_this()  # Later batches get only the hooks that this one used.
        return output

    def begin(self, batch: Any, is_whole: bool = True) -> Observer | None:
        """Makes the batch's observer, for a caller that drives it itself. None after a failure.

        If not `is_whole`, the batch has only the model's inputs so far, and `add` must be given all of it.
        """
        try:
            if self._failure is None:
                self._observer = Observer(self._tree, self._focus, batch, is_whole=is_whole, needs=self._needs)
            if self._ranks.size > 1 and self._first_batch is None:
                self._first_batch = checksum(batch)
        except Exception as error:
            self._failure = error
        return self._observer

    def add(self, whole_batch: Any = None) -> None:
        """Adds what the observer saw of the current batch to the sums."""
        observer, self._observer = self._observer, None
        if observer is None:
            return
        try:
            if observer.failure is not None:
                raise observer.failure
            if whole_batch is not None:
                observer.complete(whole_batch)
            rows = self._rows(observer.examples)
            if observer.input is None:  # The step skipped this batch.
                return
            self._runs = observer.runs if self._runs is None else self._runs
            if observer.runs != self._runs:
                raise NeurogramError("the step runs the model more often for some batches than for others")
            with torch.inference_mode(), same_generators_afterwards():
                self._accumulator.add(observer, rows)
        except Exception as error:
            self._failure = error

    def result(self) -> Result:
        """The snapshot, from all ranks' sums. All ranks call it together."""

        def check() -> tuple[int | None, float | None]:
            if self._failure is not None:
                raise self._failure
            return self._share, None if self._first_batch is None else self._first_batch.item()

        marks, seen = zip(*self._ranks.gather((self._ranks.together(check), self._seen)), strict=True)
        if not any(seen):
            raise NeurogramError("The validation had no batch")
        with torch.inference_mode():
            # Ranks that saw the same data, as under tensor parallelism, must count only once.
            same_data = [rank for rank, mark in enumerate(marks) if mark == marks[self._ranks.rank]]
            if self._is_sharded:
                self._accumulator.leave_out_split_layers(same_data)
            if same_data[0] != self._ranks.rank:
                self._accumulator.forget()
            return self._accumulator.result(is_whole=True, has_indices=self.knows_order)

    def _rows(self, count: int) -> Rows:
        """For the next `count` examples. Those that a distributed sampler repeats to fill up get no weight."""
        positions = np.arange(self._seen, self._seen + count)
        self._seen += count
        indices = positions * self._ranks.size + self._ranks.rank
        with suppress(IndexError):  # A collate function may make more examples than it is given.
            indices = indices if self._order is None else self._order[positions]
        return Rows(indices, 1.0 * (positions < self._unpadded), np.where(hashed(indices, _HALVES_SEED) < 0.5, 1, -1))


def with_maps_of(replayed: Profiles, watched: Profiles) -> Profiles:
    """The watched profiles, with the aligned feature maps of a replay, which watching cannot give.

    A group that the replay lacks gets constant maps of its values.
    """
    by_grouping = []
    for grouping in watched.groupings:
        own = watched.by(grouping)
        other = replayed.by(grouping) if grouping in replayed.groupings else None
        mapped = {name: layer.maps for name, layer in (other or {}).items() if layer.maps is not None}
        if other is None or not mapped:
            by_grouping.append(own.layers)
            continue
        rows = np.arange(len(own.groups)) if own.groups == other.groups else encoded(own.groups, other.groups)
        counts = np.where(rows >= 0, other.counts[rows], 0) * own.table.filled
        table = replace(own.table, map_counts=None if np.array_equal(counts, own.counts) else counts)
        by_grouping.append(
            {
                name: replace(
                    layer,
                    table=table,
                    maps=_filled_in(mapped.get(name), rows, counts, layer),
                    aligned=name in mapped and other[name].aligned,
                    map_error=None if name not in mapped or (error := other[name].map_error) is None else error[rows],
                )
                for name, layer in own.items()
            }
        )
    return watched.with_layers(by_grouping)


def _filled_in(maps: np.ndarray | None, rows: np.ndarray, counts: np.ndarray, layer: LayerProfile) -> np.ndarray | None:
    """The replay's `maps` for the watched groups, which are its `rows`. `counts` is 0 for those that it lacks."""
    if maps is None or maps.shape[1] != layer.units:
        return None
    maps = maps if np.array_equal(rows, np.arange(len(maps))) else maps[rows]
    maps[counts == 0] = layer.values[counts == 0].reshape(-1, layer.units, *[1] * (maps.ndim - 2))
    return maps
