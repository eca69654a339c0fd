"""The driver that looks on while the user's own validation runs. It reads no data and makes no pass."""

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

_HALVES_SEED = 104_729  # Not that of any random grouping.


class Watch:
    """One validation over `loader`. For each batch call `observe` or `begin`, then `add`; they raise nothing."""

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
        """Whether the loader tells which examples of its dataset it gives."""
        return self._order is not None

    def observe(self, batch: Any, step: Callable[[], Any]) -> Any:
        """Returns what `step` does."""
        observer = self.begin(batch)
        if observer is None:
            return step()
        output = observer.observe(step)
        self._needs = self._needs or observer.needs_like_this()
        return output

    def begin(self, batch: Any, is_whole: bool = True) -> Observer | None:
        """For a driver that feeds the observer by itself. If the batch is not whole yet, `add` has to be given it."""
        try:
            if self._failure is None:
                self._observer = Observer(self._tree, self._focus, batch, is_whole=is_whole, needs=self._needs)
            if self._ranks.size > 1 and self._first_batch is None:
                self._first_batch = checksum(batch)
        except Exception as error:
            self._failure = error
        return self._observer

    def add(self, whole_batch: Any = None) -> None:
        observer, self._observer = self._observer, None
        if observer is None:
            return
        try:
            if observer.failure is not None:
                raise observer.failure
            if whole_batch is not None:
                observer.complete(whole_batch)
            rows = self._rows(observer.examples)
            if observer.input is None:  # The step passed this batch over.
                return
            self._runs = observer.runs if self._runs is None else self._runs
            if observer.runs != self._runs:
                raise NeurogramError("the step runs the model more often for some batches than for others")
            with torch.inference_mode(), same_generators_afterwards():
                self._accumulator.add(observer, rows)
        except Exception as error:
            self._failure = error

    def result(self) -> Result:
        """On all ranks together."""

        def check() -> tuple[int | None, float | None]:
            if self._failure is not None:
                raise self._failure
            return self._share, None if self._first_batch is None else self._first_batch.item()

        marks, seen = zip(*self._ranks.gather((self._ranks.together(check), self._seen)), strict=True)
        if not any(seen):
            raise NeurogramError("The validation had no batch")
        with torch.inference_mode():
            twins = [rank for rank, mark in enumerate(marks) if mark == marks[self._ranks.rank]]
            if self._is_sharded:
                self._accumulator.leave_out_split_layers(twins)
            if twins[0] != self._ranks.rank:
                self._accumulator.forget()
            return self._accumulator.result(is_whole=True, has_indices=self.knows_order)

    def _rows(self, count: int) -> Rows:
        positions = np.arange(self._seen, self._seen + count)
        self._seen += count
        indices = positions * self._ranks.size + self._ranks.rank
        with suppress(IndexError):  # A collate function may make more examples than it is given.
            indices = indices if self._order is None else self._order[positions]
        return Rows(indices, 1.0 * (positions < self._unpadded), np.where(hashed(indices, _HALVES_SEED) < 0.5, 1, -1))


def with_maps_of(replayed: Profiles, watched: Profiles) -> Profiles:
    """The watched profiles, with the aligned feature maps of a replay. A group that the replay lacks gets flat ones."""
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
    if maps is None or maps.shape[1] != layer.units:
        return None
    maps = maps if np.array_equal(rows, np.arange(len(maps))) else maps[rows]
    maps[counts == 0] = layer.values[counts == 0].reshape(-1, layer.units, *[1] * (maps.ndim - 2))
    return maps
