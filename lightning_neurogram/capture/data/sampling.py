"""Draws the sample: evenly over the labels, or over a field, with as little reading as that takes."""

import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.choice import Choice, choose, in_hash_order
from lightning_neurogram.capture.data.datasets import listed_labels
from lightning_neurogram.capture.data.labels import NO_GROUP, LabelStrata, as_array, as_names, distinct
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.source import Source
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.readout import Reader
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Options

_CLASSES_IF_UNKNOWN = 10


@dataclass(frozen=True)
class SamplingSpec:
    """What to sample evenly: the column `by_column`, or else the labels, or else nothing.

    Attributes:
        labels: Reads a prepared batch's labels.
        classes: How many there are, if the step has labels that `labels` cannot read.
        is_binary: The model has one output.
        columns: By name, what reads each metadata field that groupings need.
        for_watching: Snapshots will see all the data, so the columns' values are taken from all of it.
        scan_seconds: After this long, a scan for labels makes do with what it has read.
    """

    total: int
    batch_size: int
    per_group: int | None = None
    labels: Reader | None = None
    classes: int | None = None
    is_binary: bool = False
    columns: Mapping[str, Reader] = field(default_factory=dict)
    by_column: str | None = None
    for_watching: bool = False
    scan_seconds: float = np.inf


@dataclass(frozen=True)
class Notes:
    """What some examples hold, besides their inputs."""

    indices: np.ndarray
    targets: np.ndarray | None
    columns: dict[str, list[str | None]]


@dataclass(frozen=True)
class Drawn:
    """A sample, and what drawing it has shown.

    Attributes:
        targets: Those of some examples of every stratum.
        values: Of each column.
        trusts_dataset: Nothing suggests that the dataset's own list of labels, and so of names, is wrong.
        state: Tensors and text that spare a resumed run the scan.
        has_all_labels: No example of the data has a higher label than `targets` has.
        fixed: What the task fixed its groups by in an earlier set-up of this run.
    """

    sample: Sample
    targets: np.ndarray | None
    values: dict[str, list[str]]
    trusts_dataset: bool
    state: dict[str, Any]
    has_all_labels: bool = False
    fixed: Mapping[str, Any] = field(default_factory=dict)


def draw(
    data: Source | list[Batch], runner: Runner, spec: SamplingSpec, options: Options, ranks: Ranks, saved: dict | None
) -> Drawn:
    """`saved` is an earlier sample's `state`."""
    drawing = _Drawing(runner, spec, options, ranks)
    return drawing.from_source(data, saved) if isinstance(data, Source) else drawing.from_kept(data)


@dataclass(frozen=True)
class _Drawing:
    runner: Runner
    spec: SamplingSpec
    options: Options
    ranks: Ranks

    def from_kept(self, batches: list[Batch]) -> Drawn:
        notes = self._of_all_ranks(lambda: self.runner.privately(lambda own: [self._note(own, b) for b in batches]))
        strata = self._strata(notes)
        choice = self._choose(notes.indices, strata)
        at = np.argsort(notes.indices)[np.searchsorted(np.sort(notes.indices), choice.indices)]
        choice = choice.ranked_by_index(np.zeros(len(at), int) if strata is None else strata[at])
        return self._drawn(self._sample(choice, batches), notes, True, {})

    def from_source(self, source: Source, saved: dict | None) -> Drawn:
        spec, trusts_dataset = self.spec, True
        request = repr((zlib.crc32(source.indices.tobytes()), spec.by_column, spec.per_group, spec.total, source.seed))
        needs_all_values = spec.for_watching and bool(spec.columns)
        if saved and saved.get("spec") == request and not needs_all_values:
            choice = Choice(**{name: tensor.cpu().numpy() for name, tensor in saved["chosen"].items()})
            drawn = self._read(choice, source, request, saved["trusts_dataset"])
            if drawn.state["checksum"] == saved["checksum"]:
                return drawn
        if spec.by_column is None and not needs_all_values:
            if spec.labels is None:
                return self._read(self._choose(source.indices, None), source, request, spec.classes is None)
            listed = self.ranks.on_first(lambda: listed_labels(source.loader.dataset))
            if listed is not None and listed[source.indices].max() >= 0:
                choice = self._choose(source.indices, LabelStrata(spec.is_binary)(listed[source.indices]))
                sample = self._sample(choice, source)
                notes = self._notes_on(sample)
                if _agree(listed[notes.indices], notes.targets):
                    drawn = self._drawn(sample, notes, True, _state(sample, notes, request, True))
                    return replace(drawn, has_all_labels=listed[notes.indices].max() == listed[source.indices].max())
                trusts_dataset = False
        scanned = self._scan(source, np.inf if spec.columns else spec.scan_seconds)
        choice = self._choose(scanned.indices, self._strata(scanned))
        choice = replace(choice, weights=choice.weights * len(source.indices) / len(scanned.indices))
        drawn = self._read(choice, source, request, trusts_dataset)
        whole = self._drawn(drawn.sample, scanned, trusts_dataset, drawn.state)
        drawn = whole if needs_all_values else replace(drawn, targets=whole.targets)
        return replace(drawn, has_all_labels=len(scanned.indices) == len(source.indices))

    def _read(self, choice: Choice, source: Source, request: str, trusts_dataset: bool) -> Drawn:
        sample = self._sample(choice, source)
        notes = self._notes_on(sample)
        return self._drawn(sample, notes, trusts_dataset, _state(sample, notes, request, trusts_dataset))

    def _sample(self, choice: Choice, data: Source | list[Batch]) -> Sample:
        is_stratified = self.spec.labels is not None or self.spec.by_column is not None
        scale = 1 if is_stratified else self.spec.classes or _CLASSES_IF_UNKNOWN
        return Sample(choice, data, self.spec.batch_size, self.options, self.ranks, scale)

    def _notes_on(self, sample: Sample) -> Notes:
        """The smallest tier has every label; only columns need the whole sample."""
        per_class = np.inf if self.spec.columns else min(sample.tiers, default=np.inf)
        own = sample.map(lambda batch: self.runner.privately(partial(self._note, batch=batch)), per_class)
        return self._of_all_ranks(lambda: own)

    def _scan(self, source: Source, seconds: float) -> Notes:
        """In hash order, so that any beginning is a fair sample."""
        indices = source.indices if seconds == np.inf else in_hash_order(source.indices, source.seed)
        size = source.batch_size
        chunks = [indices[start : start + size] for start in range(0, len(indices), size)]
        deadline = time.perf_counter() + seconds

        def scan(private: PrivateModel) -> list[Notes]:
            parts = source.read(
                chunks[self.ranks.rank :: self.ranks.size],
                lambda batches: [self._note(private, batch) for batch in batches],
                lambda kept: time.perf_counter() > deadline or self.ranks.is_interrupted(),
            )
            return [notes for part in parts for notes in part]

        return self._of_all_ranks(lambda: self.runner.privately(scan))

    def _note(self, private: PrivateModel, batch: Batch) -> Notes:
        if self.spec.labels is None and not self.spec.columns:
            return Notes(batch.indices, None, {})
        content = private.prepare(batch)
        targets = None if self.spec.labels is None else as_array(self.spec.labels(content))
        columns = {name: as_names(name, read(content)) for name, read in self.spec.columns.items()}
        for what, values in [("targets", targets), *columns.items()]:
            if values is not None and len(values) != len(batch.indices):
                raise NeurogramError(f"A batch of {len(batch.indices)} examples has {len(values)} values for {what!r}.")
        return Notes(batch.indices, targets, columns)

    def _of_all_ranks(self, work: Callable[[], list[Notes]]) -> Notes:
        """By rising index, and without fillers."""
        parts = [notes for own in self.ranks.gather(self.ranks.together(work)) for notes in own]
        indices = np.concatenate([part.indices for part in parts])
        rows = np.argsort(indices)[(indices < 0).sum() :]
        targets = [part.targets for part in parts if part.targets is not None]
        columns = {name: [value for part in parts for value in part.columns[name]] for name in self.spec.columns}
        return Notes(
            indices[rows],
            np.concatenate(targets)[rows] if targets else None,
            {name: [values[row] for row in rows] for name, values in columns.items()},
        )

    def _strata(self, notes: Notes) -> np.ndarray | None:
        if self.spec.by_column is not None:
            codes: dict[str | None, int] = {None: NO_GROUP}
            return np.array([codes.setdefault(name, len(codes)) for name in notes.columns[self.spec.by_column]])
        return None if notes.targets is None else LabelStrata(self.spec.is_binary)(notes.targets)

    def _choose(self, indices: np.ndarray, strata: np.ndarray | None) -> Choice:
        spec = self.spec
        if strata is not None:
            return choose(indices, strata, spec.per_group, spec.total, self.options.seed)
        most = spec.per_group and spec.classes and spec.per_group * spec.classes
        return choose(indices, np.zeros(len(indices), int), most, spec.total, self.options.seed)

    def _drawn(self, sample: Sample, notes: Notes, trusts_dataset: bool, state: dict[str, Any]) -> Drawn:
        values = {name: distinct(column) for name, column in notes.columns.items()}
        return Drawn(sample, notes.targets, values, trusts_dataset, state)


def _agree(listed: np.ndarray, yielded: np.ndarray | None) -> bool:
    """But for an offset, as where the step counts from 0 and the dataset from 1."""
    assert yielded is not None
    return len(np.unique((yielded if yielded.ndim == 1 else yielded.argmax(1)) - listed)) == 1


def _state(sample: Sample, notes: Notes, request: str, trusts_dataset: bool) -> dict[str, Any]:
    content = b"" if notes.targets is None else notes.targets.tobytes()
    return {
        "spec": request,
        "chosen": {name: torch.from_numpy(array) for name, array in asdict(sample.choice).items()},
        "checksum": zlib.crc32(content + repr(notes.columns).encode()),
        "trusts_dataset": trusts_dataset,
    }
