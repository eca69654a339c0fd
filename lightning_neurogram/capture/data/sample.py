"""The held-out sample: the same examples at every snapshot, shared out among the ranks."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from lightning_neurogram.capture.data.batches import arrays_in, map_tensors
from lightning_neurogram.capture.data.choice import Choice, choose
from lightning_neurogram.capture.data.datasets import listed_labels
from lightning_neurogram.capture.data.labels import LabelStrata, as_array, as_names, encode
from lightning_neurogram.capture.data.sizes import tiers_of
from lightning_neurogram.capture.data.source import Part, Source
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.tasks.classification import optional


@dataclass(frozen=True)
class Design:
    """What to note about each example, and what to sample evenly: a column, or else the label, or else nothing."""

    columns: Mapping[str, Callable[[Any], Any]]
    by_column: str | None
    classes: int | None  # The model's outputs, if the targets are classes.
    per_group: int | None
    total: int
    batch_size: int
    tiered: bool = False  # Whether a snapshot may stop after the first few of each stratum.


@dataclass
class _Notes:
    """What one batch holds, besides its inputs."""

    indices: np.ndarray
    targets: np.ndarray | None
    columns: dict[str, list[str | None]]


class Sample:
    """`targets` and `metadata` (names, and a number per example) cover the sample; `batches` this rank's share."""

    def __init__(
        self, source: Source, runner: Runner, design: Design, options: Options, ranks: Ranks, saved: dict | None = None
    ) -> None:
        self.source, self.runner, self.design, self.options, self.ranks = source, runner, design, options, ranks
        self.prefix: int | None = None
        self.trusts_dataset = True
        self.tiers: list[int] = []  # Turns that no batch straddles.
        self._cached: list[Part] = []
        self._uncached: list[np.ndarray] = []
        self._extremes: dict[tuple, tuple[int, np.ndarray]] = {}
        if source.indices is None:
            self._take_prefix()
        elif not (saved and self._take_saved(saved)) and not self._take_listed(source.indices):
            self._take(ranks.on_first(self._scan))

    def __len__(self) -> int:
        return len(self.choice.indices)

    def batches(self, turns: float = np.inf) -> Iterator[Part]:
        """Each batch with its examples' places in the sample; -1 for those of a stream that were not chosen.

        With `turns`, only the batches that hold any of the first so many of a stratum.
        """
        cached = (part for part in self._cached if self.has_turn_below(self._places(part[0]), turns))
        chunks = [chunk for chunk in self._uncached if self.has_turn_below(self._places(chunk), turns)]
        for indices, batch in itertools.chain(cached, self._read_again(chunks)):
            yield self._places(indices), batch

    def has_turn_below(self, places: np.ndarray, turns: float) -> bool:
        return bool((self.choice.turns[places[places >= 0]] < turns).any())

    def extreme_batches(self) -> Iterator[Part]:
        """This rank's batches that are the largest or the smallest along some axis."""
        marks = {int(indices.max()) for _, indices in self._extremes.values()}
        yield from (part for part in self._cached if int(part[0].max()) in marks)
        yield from self._read_again([chunk for chunk in self._uncached if np.isin(chunk, list(marks)).any()])

    def state(self) -> dict[str, Any]:
        """Tensors and numbers that spare a resumed run the scan."""
        choice = {name: torch.from_numpy(array) for name, array in asdict(self.choice).items()}
        return {"choice": choice, "request": self._request(), "checksum": self._checksum()}

    def _places(self, indices: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.choice.indices, indices).clip(max=len(self) - 1)
        return np.where(self.choice.indices[places] == indices, places, -1)

    def _read_again(self, chunks: list[np.ndarray]) -> Iterator[Part]:
        for parts in self.source.read(chunks) if chunks else ():
            yield from parts

    def _take_saved(self, saved: dict[str, Any]) -> bool:
        if saved["request"] != self._request():
            return False
        self._take(Choice(**{name: tensor.cpu().numpy() for name, tensor in saved["choice"].items()}))
        return bool(saved["checksum"] == self._checksum())

    def _take_listed(self, indices: np.ndarray) -> bool:
        if self.design.by_column is not None:
            return False
        if self.design.classes is None:
            self._take(self._choose(indices, None))
            return True
        labels = self.ranks.on_first(lambda: listed_labels(self.source.dataset))
        if labels is None or labels[indices].max() < 0:
            return False
        self._take(self._choose(indices, LabelStrata(self.design.classes)(labels[indices])))
        assert self.targets is not None
        yielded = self.targets if self.targets.ndim == 1 else self.targets.argmax(1)
        self.trusts_dataset = np.array_equal(yielded, labels[self.choice.indices])
        return self.trusts_dataset

    def _scan(self) -> Choice:
        assert self.source.indices is not None
        return self._choose_from(map(self._note, self._read_again(self._chunks(self.source.indices))))

    def _take(self, choice: Choice) -> None:
        self.choice = choice
        self.tiers = tiers_of(choice.turns, self.design.batch_size) if self.design.tiered else []
        tiers = np.digitize(choice.turns, self.tiers)
        chunks = [chunk for tier in np.unique(tiers) for chunk in self._chunks(choice.indices[tiers == tier])]
        share = chunks[self.ranks.rank :: self.ranks.size]
        notes = self.ranks.together(lambda: self._read(share))
        self._keep_notes([note for notes in self.ranks.gather(notes) for note in notes])

    def _read(self, chunks: list[np.ndarray]) -> list[_Notes]:
        self._cached, self._uncached, self._extremes = [], [], {}
        room, notes = self.options.cache_mb * MEGABYTE, []
        for chunk, parts in zip(chunks, self.source.read(chunks), strict=True):
            notes += [self._note(part, measure=True) for part in parts]
            room -= sum(_bytes(batch) for _, batch in parts)
            if room >= 0:  # The copy frees a worker's shared memory, which holds a file open for each tensor.
                self._cached += [(indices, map_tensors(batch, torch.clone)) for indices, batch in parts]
            else:
                self._uncached.append(chunk)
        return notes

    def _take_prefix(self) -> None:
        parts, notes = self.ranks.on_first(self._read_prefix)
        self.prefix = sum(len(note.indices) for note in notes)
        self.choice = self._choose_from(notes)
        self._keep_notes(notes)
        wanted = [part for part in parts if np.isin(part[0], self.choice.indices).any()]
        self._cached = wanted[self.ranks.rank :: self.ranks.size]
        self.ranks.together(lambda: [self._note(part, measure=True) for part in self._cached])

    def _read_prefix(self) -> tuple[list[Part], list[_Notes]]:
        parts: list[Part] = []
        notes, seen, room = [], 0, self.options.cache_mb * MEGABYTE
        for batch in self.source.stream():
            room -= _bytes(batch)
            if parts and room < 0:
                break
            size = examples_in(self.runner, self.runner.prepare(batch))
            parts.append((np.arange(seen, seen + size), map_tensors(batch, torch.clone)))
            notes.append(self._note(parts[-1]))
            seen += size
            if seen >= self.design.total:
                break
        return parts, notes

    def _note(self, part: Part, measure: bool = False) -> _Notes:
        indices, batch = part[0], self.runner.prepare(part[1])
        targets = None if self.design.classes is None else as_array(self.runner.task.targets(batch))
        columns = {name: as_names(name, read(batch)) for name, read in self.design.columns.items()}
        for what, values in [("targets", targets), *columns.items()]:
            if values is not None and len(values) != len(indices):
                raise NeurogramError(f"A batch of {len(indices)} examples has {len(values)} values for {what!r}.")
        for number, array in enumerate(arrays_in(batch) if measure else ()):
            for axis, size in enumerate(array.shape):
                if axis or size != len(indices):
                    for sign in (1, -1):
                        if sign * size > self._extremes.get((number, axis, sign), (-np.inf,))[0]:
                            self._extremes[number, axis, sign] = (sign * size, indices)
        return _Notes(indices, targets, columns)

    def _keep_notes(self, notes: list[_Notes]) -> None:
        indices = np.concatenate([note.indices for note in notes])
        rows = np.flatnonzero(np.isin(indices, self.choice.indices))
        rows = rows[np.argsort(indices[rows])]
        targets = [note.targets for note in notes if note.targets is not None]
        self.targets = np.concatenate(targets)[rows] if targets else None
        self.metadata = {}
        for name in self.design.columns:
            values = [value for note in notes for value in note.columns[name]]
            self.metadata[name] = encode([values[row] for row in rows])

    def _choose_from(self, notes: Iterable[_Notes]) -> Choice:
        by_label = LabelStrata(self.design.classes or 0)
        codes: dict[str | None, int] = {None: -1}
        indices, strata = [], []
        for note in notes:
            indices.append(note.indices)
            if self.design.by_column is not None:
                strata.append([codes.setdefault(name, len(codes)) for name in note.columns[self.design.by_column]])
            elif note.targets is not None:
                strata.append(by_label(note.targets).tolist())
        return self._choose(np.concatenate(indices), np.concatenate(strata) if strata else None)

    def _choose(self, indices: np.ndarray, strata: np.ndarray | None) -> Choice:
        per_group = None if strata is None else self.design.per_group
        strata = np.zeros(len(indices), int) if strata is None else strata
        return choose(indices, strata, per_group, self.design.total, self.options.seed)

    def _chunks(self, indices: np.ndarray) -> list[np.ndarray]:
        """Of nearly equal sizes, so that no lone example is left for a model that squeezes its batch axis away."""
        return np.array_split(indices, -(-len(indices) // self.design.batch_size)) if len(indices) else []

    def _request(self) -> str:
        population = None if self.source.indices is None else zlib.crc32(self.source.indices.tobytes())
        design, options = self.design, self.options
        return repr((population, design.by_column, design.per_group, design.total, options.seed))

    def _checksum(self) -> int:
        arrays = [self.targets, *(codes for _, codes in self.metadata.values())]
        return zlib.crc32(b"".join(array.tobytes() for array in arrays if array is not None))


def examples_in(runner: Runner, batch: Any) -> int:
    counted = (optional(runner.task, "lengths")(batch), runner.task.targets(batch), *arrays_in(batch))
    return len(next(column for column in counted if column is not None))


def _bytes(batch: Any) -> int:
    return sum(array.nbytes for array in arrays_in(batch))
