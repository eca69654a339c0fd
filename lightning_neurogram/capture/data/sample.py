"""The sample that snapshots replay: the same examples each time, split into batches for all ranks."""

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

_BYTES_READ_AT_ONCE = 64 * MEGABYTE  # How far reading may run ahead once the cache is full.


@dataclass(frozen=True)
class Round:
    """One batch on each rank. They have equal sizes, because the model may call `all_gather` on its outputs.

    Attributes:
        indices: The dataset indices of this rank's batch.
        lowest_rank: The lowest `Choice.rank_in_class` in the round. A subsample with a higher limit needs this round.
    """

    indices: np.ndarray
    lowest_rank: float


class Sample:
    """Runs functions on the sample's batches. All ranks must call its methods together.

    A batch is read when it is first needed, and is kept if the cache has room.

    Attributes:
        source: Where the batches are read from. None if they came from a stream; all of them are then kept.
        tiers: The sizes of the subsamples, in examples per class. Each subsample is a whole number of batches.
        scale: 1 for a stratified sample. Otherwise there is one stratum, and this is the number of classes in it.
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
        self._rounds = self._rounds_by_tier() if isinstance(data, Source) else self._rounds_of_kept(data)
        self._largest: dict[float, list[int]] = {}

    def __len__(self) -> int:
        return len(self.choice.indices)

    @property
    def read(self) -> int:
        """The number of examples in this rank's batches."""
        return sum(len(one.indices) for one in self._rounds)

    @property
    def kept_batches(self) -> list[Batch]:
        return [batch for batches in self._kept.values() for batch in batches]

    def map(self, work: Callable[[Batch], T], per_class: float = np.inf, after: float = 0) -> list[T]:
        """Runs `work` on this rank's batches, and returns the results.

        Args:
            work: A function of one batch.
            per_class: Take only the batches of the subsample with this many examples per class.
            after: Skip the batches of the smaller subsample with this many.
        """
        return self._map(work, [n for n in self._round_numbers(per_class) if self._rounds[n].lowest_rank >= after])

    def map_shuffled(self, work: Callable[[Batch], T], epochs: int, what: str) -> list[T]:
        """Runs `work` on this rank's batches for some epochs, shuffled each time. `what` labels the progress bar."""
        rng = np.random.default_rng(self.options.seed)
        return self._map(work, [n for _ in range(epochs) for n in rng.permutation(len(self._rounds)).tolist()], what)

    def first(self, work: Callable[[Batch], T]) -> T:
        """Runs `work` on this rank's batch with the lowest indices."""
        lowest = self.ranks.broadcast(
            min(self._round_numbers(np.inf), key=lambda number: self._rounds[number].indices[0])
        )
        return self._map(work, [lowest])[0]

    def map_largest(self, work: Callable[[Batch], T], per_class: float = np.inf) -> list[T]:
        """As `map`, but only on the batches that are the largest along some axis. Returns the results of all ranks."""
        if per_class not in self._largest:
            found = self.ranks.together(lambda: self._largest_among(self._round_numbers(per_class)))
            self._largest[per_class] = sorted({number for own in self.ranks.gather(found) for number in own})
        return [one for own in self.ranks.gather(self._map(work, self._largest[per_class])) for one in own]

    def passes(self, size: SnapshotSize, backwards: bool) -> int:
        """The cost of a snapshot on each rank, in forward passes of one example. A backward pass counts as two."""
        rounds = [self._rounds[number] for number in self._round_numbers(size.per_class)]
        return sum(len(one.indices) * (1 + 2 * (backwards and one.lowest_rank < size.mapped)) for one in rounds)

    def halves(self, ranks: Ranks) -> tuple["Sample", "Sample"]:
        """Splits it into two disjoint samples. Each rank gets all of both, and they run with the given `ranks`."""
        if self.source is not None:
            parts: list[tuple[Choice, Source | list[Batch]]] = [(self.choice.half(n), self.source) for n in (0, 1)]
        else:
            batches = self.ranks.broadcast([self._kept[number][0] for number in self._round_numbers(np.inf)])
            parts = [(self.choice, batches[side::2]) for side in (0, 1)]
        if not all(len(choice.indices) and data for choice, data in parts):
            raise NeurogramError(
                "Measuring the cost of pruning takes two examples of a class, or two batches of a stream."
            )
        first, second = (self._derived(*part, ranks=ranks) for part in parts)
        return first, second

    def fewer(self, most: float) -> "Sample":
        """A subsample of about `most` examples or fewer. Only for a sample that each rank has all of."""
        if most >= self.read:
            return self
        if self.source is not None:
            return self._derived(self.choice.fewer(most), self.source)
        return self._derived(self.choice, _first_few(self.kept_batches, most))

    def in_batches_of(self, size: int) -> "Sample":
        """The same sample in batches of at most `size`, unless they come from a stream or have a fixed size."""
        if self.source is None or self.source.fills_batches or size >= self.batch_size:
            return self
        return self._derived(self.choice, self.source, batch_size=size)

    def _derived(
        self, choice: Choice, data: Source | list[Batch], batch_size: int | None = None, ranks: Ranks | None = None
    ) -> "Sample":
        """Another sample, with this one's settings unless others are given."""
        return Sample(choice, data, batch_size or self.batch_size, self.options, ranks or self.ranks, self.scale)

    def _round_numbers(self, per_class: float) -> list[int]:
        return [number for number, one in enumerate(self._rounds) if one.lowest_rank < per_class]

    def _map(self, work: Callable[[Batch], T], numbers: Sequence[int], what: str = "running the sample") -> list[T]:
        """Runs `work` on these rounds, seeded per batch, so that random code gives the same result at each snapshot."""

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
        """Reads some of these rounds into the cache. Returns those that were read and did not fit."""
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
        """The rounds in which some array of this rank's batch is largest along an axis other than the batch axis."""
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
                break  # The shapes have not varied so far, so reading the uncached batches is not worth it.
        return {number for _, number in largest.values()} or set(numbers[:1])

    def _rounds_by_tier(self) -> list[Round]:
        """Splits each tier evenly. A last batch of one example would break a model that calls `squeeze()`."""
        choice, ranks, rounds = self.choice, self.ranks, []
        tiers = np.digitize(choice.rank_in_class, self.tiers)
        for tier in np.unique(tiers):
            indices = choice.indices[tiers == tier]
            for part in np.array_split(indices, -(-len(indices) // (self.batch_size * ranks.size))):
                filled = np.pad(part, (0, -len(part) % ranks.size), constant_values=-1)
                rounds.append(Round(filled[ranks.rank :: ranks.size], [0, *self.tiers][tier]))
        return rounds

    def _rounds_of_kept(self, batches: list[Batch]) -> list[Round]:
        located = (self.choice.locate(batch.indices) for batch in batches)
        own = [min(self.choice.rank_in_class[at[at >= 0]], default=np.inf) for at in located]
        lowest = np.min(self.ranks.gather(own), 0)
        return [Round(batch.indices, rank) for batch, rank in zip(batches, lowest.tolist(), strict=True)]


def share_of(batches: list[Batch], ranks: Ranks) -> list[Batch]:
    """This rank's share of batches that all ranks have. A round that is short of equal-sized batches gets fillers."""
    by_size: dict[int, list[Batch]] = {}
    for batch in batches:
        by_size.setdefault(len(batch.indices), []).append(batch)
    rounds = [
        alike[start : start + ranks.size] for alike in by_size.values() for start in range(0, len(alike), ranks.size)
    ]
    return [one[ranks.rank] if ranks.rank < len(one) else _as_filler(one[0]) for one in rounds]


def numbered_over_ranks(batches: list[Batch], ranks: Ranks) -> list[Batch]:
    """For batches that each rank kept from its own validation: makes their number equal and their indices unique."""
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
