"""The sample that is replayed: the same examples each time, in batches that the ranks run side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lightning_neurogram.capture.data.batches import Batch, arrays_in, bytes_in, checksum
from lightning_neurogram.capture.data.choice import Choice
from lightning_neurogram.capture.data.sizes import SnapshotSize, tiers_of
from lightning_neurogram.capture.data.source import Source, detached
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.progress import with_progress

T = TypeVar("T")

_BYTES_READ_AT_ONCE = 64 * MEGABYTE  # Beyond the cache.


@dataclass(frozen=True)
class Round:
    """A batch on each rank, all of one size, since a model may gather over the ranks.

    Attributes:
        indices: This rank's.
        lowest_rank: The lowest rank in class of any of its examples.
    """

    indices: np.ndarray
    lowest_rank: float


class Sample:
    """Batches are read when they are first needed, and kept while the cache has room. All ranks call together.

    Attributes:
        source: None if the batches came from a stream, and are all kept.
        tiers: The numbers of examples per class at which a replay can stop.
        scale: The classes that one stratum stands for, where labels could not be read for sampling.
    """

    def __init__(
        self,
        choice: Choice,
        data: Source | list[Batch],
        batch_size: int,
        options: Options,
        ranks: Ranks,
        scale: int = 1,
    ) -> None:
        self.choice, self.batch_size, self.options, self.ranks, self.scale = choice, batch_size, options, ranks, scale
        self.source = data if isinstance(data, Source) else None
        self.tiers = tiers_of(choice.rank_in_class, batch_size * ranks.size, scale)
        self._room = options.cache_mb * MEGABYTE
        self._kept = {} if isinstance(data, Source) else {number: [batch] for number, batch in enumerate(data)}
        self._rounds = self._dealt() if isinstance(data, Source) else self._as_kept(data)
        self._largest: dict[float, list[int]] = {}

    def __len__(self) -> int:
        return len(self.choice.indices)

    @property
    def read(self) -> int:
        """The examples in this rank's batches."""
        return sum(len(one.indices) for one in self._rounds)

    @property
    def kept_batches(self) -> list[Batch]:
        return [batch for batches in self._kept.values() for batch in batches]

    def map(self, work: Callable[[Batch], T], per_class: float = np.inf, after: float = 0) -> list[T]:
        """`work` on this rank's batches that hold any of the first `per_class` examples of a class.

        Args:
            after: Leave out those that this smaller number would take.
        """
        return self._map(work, [n for n in self._numbers(per_class) if self._rounds[n].lowest_rank >= after])

    def map_shuffled(self, work: Callable[[Batch], T], epochs: int, what: str) -> list[T]:
        """`work` on all of this rank's batches, so many times over, each time in another order."""
        rng = np.random.default_rng(self.options.seed)
        return self._map(work, [n for _ in range(epochs) for n in rng.permutation(len(self._rounds)).tolist()], what)

    def first(self, work: Callable[[Batch], T]) -> T:
        """`work` on this rank's batch with the lowest indices."""
        lowest = self.ranks.broadcast(min(self._numbers(np.inf), key=lambda number: self._rounds[number].indices[0]))
        return self._map(work, [lowest])[0]

    def map_largest(self, work: Callable[[Batch], T], per_class: float = np.inf) -> list[T]:
        """As `map`, but only for the batches that are the largest along some axis; all ranks' results."""
        if per_class not in self._largest:
            found = self.ranks.together(lambda: self._largest_among(self._numbers(per_class)))
            self._largest[per_class] = sorted({number for own in self.ranks.gather(found) for number in own})
        return [one for own in self.ranks.gather(self._map(work, self._largest[per_class])) for one in own]

    def passes(self, size: SnapshotSize, backwards: bool) -> int:
        """The work on each rank, in forward passes of one example. A backward pass counts as two."""
        rounds = [self._rounds[number] for number in self._numbers(size.per_class)]
        return sum(len(one.indices) * (1 + 2 * (backwards and one.lowest_rank < size.mapped)) for one in rounds)

    def halves(self, ranks: Ranks) -> tuple["Sample", "Sample"]:
        """Two samples without an example in common. Each rank gets all of both, and `ranks` to run them with."""
        if self.source is not None:
            parts: list[tuple[Choice, Source | list[Batch]]] = [(self.choice.half(n), self.source) for n in (0, 1)]
        else:
            batches = self.ranks.broadcast([self._kept[number][0] for number in self._numbers(np.inf)])
            parts = [(self.choice, batches[side::2]) for side in (0, 1)]
        if not all(len(choice.indices) and data for choice, data in parts):
            raise NeurogramError(
                "Measuring the cost of pruning takes two examples of a class, or two batches of a stream."
            )
        first, second = (Sample(*part, self.batch_size, self.options, ranks, self.scale) for part in parts)
        return first, second

    def fewer(self, most: float) -> "Sample":
        """Of about so many examples at most. Only for a sample that each rank has all of."""
        if most >= self.read:
            return self
        if self.source is not None:
            return Sample(self.choice.fewer(most), self.source, self.batch_size, self.options, self.ranks, self.scale)
        batches = _first_few(self.kept_batches, most)
        return Sample(self.choice, batches, self.batch_size, self.options, self.ranks, self.scale)

    def in_batches_of(self, size: int) -> "Sample":
        """Of at most so many examples, where the batches are ours to make."""
        if self.source is None or self.source.fills_batches or size >= self.batch_size:
            return self
        return Sample(self.choice, self.source, size, self.options, self.ranks, self.scale)

    def _numbers(self, per_class: float) -> list[int]:
        return [number for number, one in enumerate(self._rounds) if one.lowest_rank < per_class]

    def _map(self, work: Callable[[Batch], T], numbers: Sequence[int], what: str = "running the sample") -> list[T]:
        def seeded(batch: Batch) -> T:
            seed_host_generators(self.options.seed + max(int(batch.indices.max()), 0))
            return work(batch)

        reader, results = self._read(numbers), []
        for _ in with_progress(numbers, what, self.ranks.rank == 0):
            batches = self.ranks.together(lambda: next(reader))
            results += self.ranks.together(lambda batches=batches: list(map(seeded, batches)))  # type: ignore[misc]
        return results

    def _read(self, numbers: Sequence[int]) -> Iterator[list[Batch]]:
        ahead: dict[int, list[Batch]] = {}
        for place, number in enumerate(numbers):
            if number not in self._kept and number not in ahead:
                ahead = self._read_ahead([later for later in numbers[place:] if later not in self._kept])
            yield self._kept[number] if number in self._kept else ahead.pop(number)

    def _read_ahead(self, numbers: list[int]) -> dict[int, list[Batch]]:
        """Returns those that were read and found no room in the cache."""
        assert self.source is not None
        sizes: dict[int, int] = {}

        def is_enough(read: list[list[Batch]]) -> bool:
            sizes[len(read)] = sizes.get(len(read) - 1, 0) + _bytes(read[-1])
            return sizes[len(read)] > self._room + min(_BYTES_READ_AT_ONCE, self.options.cache_mb * MEGABYTE)

        read = self.source.read([self._rounds[number].indices for number in numbers], detached, is_enough)
        others = {}
        for number, batches in zip(numbers, read, strict=False):
            if (size := _bytes(batches)) <= self._room:
                self._kept[number], self._room = batches, self._room - size
            else:
                others[number] = batches
        return others

    def _largest_among(self, numbers: list[int]) -> set[int]:
        largest: dict[tuple[int, int], tuple[int, int]] = {}
        varies = False
        for number, batches in zip(numbers, self._read(numbers), strict=True):
            for batch in batches:
                for part, array in enumerate(arrays_in(batch.content)):
                    for axis, size in enumerate(array.shape):
                        if axis or size != len(batch.indices):
                            varies |= size != (known := largest.setdefault((part, axis), (size, number)))[0]
                            largest[part, axis] = (size, number) if size > known[0] else known
            if number not in self._kept and not varies and number != numbers[0]:
                break  # Examples of one size are not worth reading twice.
        return {number for _, number in largest.values()} or set(numbers[:1])

    def _dealt(self) -> list[Round]:
        """Of nearly equal sizes, so that no lone example is left for a model that squeezes its batch axis away."""
        choice, ranks, rounds = self.choice, self.ranks, []
        tiers = np.digitize(choice.rank_in_class, self.tiers)
        for tier in np.unique(tiers):
            indices = choice.indices[tiers == tier]
            for part in np.array_split(indices, -(-len(indices) // (self.batch_size * ranks.size))):
                filled = np.pad(part, (0, -len(part) % ranks.size), constant_values=-1)
                rounds.append(Round(filled[ranks.rank :: ranks.size], [0, *self.tiers][tier]))
        return rounds

    def _as_kept(self, batches: list[Batch]) -> list[Round]:
        located = (self.choice.locate(batch.indices) for batch in batches)
        own = [min(self.choice.rank_in_class[at[at >= 0]], default=np.inf) for at in located]
        lowest = np.min(self.ranks.gather(own), 0)
        return [Round(batch.indices, rank) for batch, rank in zip(batches, lowest.tolist(), strict=True)]


def share_of(batches: list[Batch], ranks: Ranks) -> list[Batch]:
    """This rank's, of batches that all ranks have. A round that lacks batches of its size repeats one."""
    by_size: dict[int, list[Batch]] = {}
    for batch in batches:
        by_size.setdefault(len(batch.indices), []).append(batch)
    rounds = [
        alike[start : start + ranks.size] for alike in by_size.values() for start in range(0, len(alike), ranks.size)
    ]
    return [one[ranks.rank] if ranks.rank < len(one) else _as_filler(one[0]) for one in rounds]


def numbered_over_ranks(batches: list[Batch], ranks: Ranks) -> list[Batch]:
    """Of batches that each rank has kept of its own validation: as many on each, with indices that differ."""
    counts, marks = zip(*ranks.gather((len(batches), batches and checksum(batches[0].content).item())), strict=True)
    if ranks.size > 1 and len(set(marks)) == 1:  # A stream that is not sharded.
        return share_of(ranks.broadcast(batches), ranks)
    return [replace(batch, indices=batch.indices * ranks.size + ranks.rank) for batch in batches[: min(counts)]]


def _first_few(batches: list[Batch], examples: float) -> list[Batch]:
    before = np.cumsum([0, *(len(batch.indices) for batch in batches)])
    return [batch for batch, count in zip(batches, before, strict=False) if count < examples]


def _as_filler(batch: Batch) -> Batch:
    return replace(batch, indices=np.full_like(batch.indices, -1))


def _bytes(batches: list[Batch]) -> int:
    return sum(bytes_in(batch.content) for batch in batches)
