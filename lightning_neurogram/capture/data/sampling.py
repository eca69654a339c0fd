"""Draws the sample, stratified by label or by a metadata field, with as little reading of the data as possible."""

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
    """How to draw the sample. It is stratified by the column `by_column`, or else by the labels, or else not at all.

    Attributes:
        total: The most examples in the sample.
        per_group: The most examples in one stratum; None for no limit.
        labels: Reads a prepared batch's labels.
        classes: The number of classes, if the step has labels that cannot be read from the batch.
        is_binary: The model has one output.
        columns: By name, a reader for each metadata field that the groupings need.
        for_watching: Snapshots will watch whole validations, so the columns' values are collected from all the data.
        scan_seconds: A scan for labels stops after this long, and the sample is drawn from what it has read.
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
class _Contents:
    """The targets and the metadata columns of some examples."""

    indices: np.ndarray
    targets: np.ndarray | None
    columns: dict[str, list[str | None]]


@dataclass(frozen=True)
class Drawn:
    """A sample, and what was learned about the data while it was drawn.

    Attributes:
        targets: The targets of some examples of every stratum.
        values: Each metadata column's distinct values.
        trusts_dataset: The labels that the dataset lists agree with those that it yields, as far as is known. Its
            class names can then be used.
        state: Goes into the checkpoint, so that a resumed run need not scan the data again.
        has_all_labels: No example of the data has a higher label than those in `targets`.
        fixed: What `BoundTask.fixed` returned in an earlier set-up of this run, so that the groups stay the same.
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
    """Draws a sample from a dataset, or from a stream's kept batches. `saved` is an earlier `Drawn.state`."""
    sampling = _Sampling(runner, spec, options, ranks)
    return sampling.from_source(data, saved) if isinstance(data, Source) else sampling.from_kept(data)


@dataclass(frozen=True)
class _Sampling:
    """The steps of `draw`, with the arguments that they share."""

    runner: Runner
    spec: SamplingSpec
    options: Options
    ranks: Ranks

    def from_kept(self, batches: list[Batch]) -> Drawn:
        def inspect_all(private: PrivateModel) -> list[_Contents]:
            return [self._inspect(private, batch) for batch in batches]

        contents = self._of_all_ranks(lambda: self.runner.privately(inspect_all))
        strata = self._strata(contents)
        choice = self._choose(contents.indices, strata)
        at = np.argsort(contents.indices)[np.searchsorted(np.sort(contents.indices), choice.indices)]
        choice = choice.ranked_by_index(np.zeros(len(at), int) if strata is None else strata[at])
        return self._drawn(self._sample(choice, batches), contents, True, {})

    def from_source(self, source: Source, saved: dict | None) -> Drawn:
        """Tries the cheapest way first: the saved sample, then the labels that the dataset lists, and last a scan."""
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
                contents = self._inspect_sample(sample)
                if _agree(listed[contents.indices], contents.targets):
                    drawn = self._drawn(sample, contents, True, _state(sample, contents, request, True))
                    return replace(drawn, has_all_labels=listed[contents.indices].max() == listed[source.indices].max())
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
        contents = self._inspect_sample(sample)
        return self._drawn(sample, contents, trusts_dataset, _state(sample, contents, request, trusts_dataset))

    def _sample(self, choice: Choice, data: Source | list[Batch]) -> Sample:
        is_stratified = self.spec.labels is not None or self.spec.by_column is not None
        scale = 1 if is_stratified else self.spec.classes or _CLASSES_IF_UNKNOWN
        return Sample(choice, data, self.spec.batch_size, self.options, self.ranks, scale)

    def _inspect_sample(self, sample: Sample) -> _Contents:
        """The smallest tier has every label, so the whole sample is read only if there are metadata columns."""
        per_class = np.inf if self.spec.columns else min(sample.tiers, default=np.inf)
        own = sample.map(lambda batch: self.runner.privately(partial(self._inspect, batch=batch)), per_class)
        return self._of_all_ranks(lambda: own)

    def _scan(self, source: Source, seconds: float) -> _Contents:
        """Reads the data for at most this long. With a limit the order is random, so a partial scan is unbiased."""
        indices = source.indices if seconds == np.inf else in_hash_order(source.indices, source.seed)
        size = source.batch_size
        chunks = [indices[start : start + size] for start in range(0, len(indices), size)]
        deadline = time.perf_counter() + seconds

        def scan(private: PrivateModel) -> list[_Contents]:
            parts = source.read(
                chunks[self.ranks.rank :: self.ranks.size],
                lambda batches: [self._inspect(private, batch) for batch in batches],
                lambda kept: time.perf_counter() > deadline or self.ranks.is_interrupted(),
            )
            return [contents for part in parts for contents in part]

        return self._of_all_ranks(lambda: self.runner.privately(scan))

    def _inspect(self, private: PrivateModel, batch: Batch) -> _Contents:
        if self.spec.labels is None and not self.spec.columns:
            return _Contents(batch.indices, None, {})
        content = private.prepare(batch)
        targets = None if self.spec.labels is None else as_array(self.spec.labels(content))
        columns = {name: as_names(name, read(content)) for name, read in self.spec.columns.items()}
        for what, values in [("targets", targets), *columns.items()]:
            if values is not None and len(values) != len(batch.indices):
                raise NeurogramError(f"A batch of {len(batch.indices)} examples has {len(values)} values for {what!r}.")
        return _Contents(batch.indices, targets, columns)

    def _of_all_ranks(self, work: Callable[[], list[_Contents]]) -> _Contents:
        """Joins all ranks' results of `work`, sorted by index and without fillers."""
        parts = [contents for own in self.ranks.gather(self.ranks.together(work)) for contents in own]
        indices = np.concatenate([part.indices for part in parts])
        rows = np.argsort(indices)[(indices < 0).sum() :]
        targets = [part.targets for part in parts if part.targets is not None]
        columns = {name: [value for part in parts for value in part.columns[name]] for name in self.spec.columns}
        return _Contents(
            indices[rows],
            np.concatenate(targets)[rows] if targets else None,
            {name: [values[row] for row in rows] for name, values in columns.items()},
        )

    def _strata(self, contents: _Contents) -> np.ndarray | None:
        if self.spec.by_column is not None:
            codes: dict[str | None, int] = {None: NO_GROUP}
            return np.array([codes.setdefault(name, len(codes)) for name in contents.columns[self.spec.by_column]])
        return None if contents.targets is None else LabelStrata(self.spec.is_binary)(contents.targets)

    def _choose(self, indices: np.ndarray, strata: np.ndarray | None) -> Choice:
        spec = self.spec
        if strata is not None:
            return choose(indices, strata, spec.per_group, spec.total, self.options.seed)
        most = spec.per_group and spec.classes and spec.per_group * spec.classes
        return choose(indices, np.zeros(len(indices), int), most, spec.total, self.options.seed)

    def _drawn(self, sample: Sample, contents: _Contents, trusts_dataset: bool, state: dict[str, Any]) -> Drawn:
        values = {name: distinct(column) for name, column in contents.columns.items()}
        return Drawn(sample, contents.targets, values, trusts_dataset, state)


def _agree(listed: np.ndarray, yielded: np.ndarray | None) -> bool:
    """Whether the labels are equal up to a constant offset, as when the step counts from 0 and the dataset from 1."""
    assert yielded is not None
    return len(np.unique((yielded if yielded.ndim == 1 else yielded.argmax(1)) - listed)) == 1


def _state(sample: Sample, contents: _Contents, request: str, trusts_dataset: bool) -> dict[str, Any]:
    """`Drawn.state`. Its checksum shows a resumed run whether the chosen examples still have the same labels."""
    targets = b"" if contents.targets is None else contents.targets.tobytes()
    return {
        "spec": request,
        "chosen": {name: torch.from_numpy(array) for name, array in asdict(sample.choice).items()},
        "checksum": zlib.crc32(targets + repr(contents.columns).encode()),
        "trusts_dataset": trusts_dataset,
    }
