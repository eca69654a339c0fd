"""Reads held-out batches from a copy of the user's loader, so that the original's state does not change."""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from lightning_neurogram.capture.data.batches import Batch, arrays_in, bytes_in, likely_size, map_tensors
from lightning_neurogram.capture.data.choice import in_hash_order
from lightning_neurogram.capture.data.datasets import is_indexed, listed_labels, population
from lightning_neurogram.capture.model.copying import Copier, on_private_copies
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.write_guard import SharedWrite
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.progress import with_progress

T = TypeVar("T")

_BATCH_SIZE = 256
_WORKER_SETTINGS = ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout")


def as_loader(data: Any) -> Any:
    """Checks the user's `data` argument, and wraps a dataset in a `DataLoader`."""
    if isinstance(data, str | Tensor | np.ndarray | Mapping) or (
        isinstance(data, tuple) and all(isinstance(part, Tensor | np.ndarray) for part in data)
    ):
        raise NeurogramError(
            f"data must be a DataLoader or a Dataset, not a {type(data).__name__}. "
            "Wrap tensors as TensorDataset(inputs, labels)."
        )
    if isinstance(data, Dataset) or (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
        return DataLoader(data, batch_size=_BATCH_SIZE)
    if isinstance(data, Iterator):
        raise NeurogramError("data is an iterator, which reading would use up. Pass a DataLoader or a Dataset.")
    if not isinstance(data, Iterable):
        raise NeurogramError(f"data must be a DataLoader or a Dataset, not a {type(data).__name__}.")
    return data


@dataclass(frozen=True, eq=False)
class Source:
    """A loader whose dataset can be read by index.

    Attributes:
        indices: The dataset indices that the loader draws from.
        keeps_connections: Copies may use the original's sockets and queues, because nothing else reads this data.
        fills_batches: Short batches are filled to `batch_size` with repeated examples, whose index is -1.
    """

    loader: DataLoader
    indices: np.ndarray
    batch_size: int
    seed: int
    keeps_connections: bool
    fills_batches: bool = False

    @classmethod
    def of(cls, loader: DataLoader, seed: int, keeps_connections: bool, most_batches: int | None = None) -> "Source":
        assert is_indexed(loader)

        def measure(copier: Copier) -> tuple[np.ndarray, int]:
            seed_host_generators(seed)
            twin = copier.copy(loader)
            return population(twin, most_batches), twin.batch_size or len(next(iter(twin.batch_sampler), ()))

        indices, batch_size = on_private_copies(measure, keeps_connections)
        if not len(indices):
            raise NeurogramError("The held-out data is empty.")
        return cls(loader, indices, batch_size, seed, keeps_connections)

    def read(
        self,
        chunks: Sequence[np.ndarray],
        keep: Callable[[list[Batch]], T],
        is_enough: Callable[[list[T]], bool] = lambda kept: False,
    ) -> list[T]:
        """Reads the examples of each chunk, and returns the results of `keep`.

        Args:
            chunks: The dataset indices of each batch.
            keep: Is given a chunk's batches: one, or one per shape if the examples differ and nothing pads them.
            is_enough: Is given the results so far, and returns true to stop reading.
        """
        if self.fills_batches:
            chunks = [np.pad(chunk, (0, self.batch_size - len(chunk)), constant_values=-1) for chunk in chunks]

        def from_a_copy(copier: Copier) -> list[T]:
            loader, kept = self.loader, []
            chunked = _Chunks(copier.copy(loader.dataset), chunks, copier.copy(loader.collate_fn), self)
            # A dataset written for workers may open files on first use, which must not happen in the parent.
            workers = {name: copier.copy(getattr(loader, name)) for name in _WORKER_SETTINGS if loader.num_workers}
            if workers:
                workers.update(num_workers=min(loader.num_workers, len(chunks)))
                workers.update(multiprocessing_context=loader.multiprocessing_context)
            for batches in with_progress(DataLoader(chunked, batch_size=None, collate_fn=_as_is, **workers), "reading"):
                kept.append(keep(batches))
                if is_enough(kept):
                    break
            return kept

        return on_private_copies(from_a_copy, self.keeps_connections) if len(chunks) else []

    def trial_batch(self, size: int) -> Batch:
        """A batch of examples from random places in the data, so that it is likely to have several labels."""
        indices = np.sort(in_hash_order(self.indices, self.seed)[: min(size, self.batch_size)])
        return self.read([indices], detached)[0][0]

    def fingerprint(self) -> int:
        """A checksum that tells datasets apart, from the length and the labels, which augmentation leaves alone."""
        whole_numbers = (
            np.asarray(array.cpu() if isinstance(array, Tensor) else array)
            for array in arrays_in(self.trial_batch(_BATCH_SIZE // 16).content)
            if array.ndim == 1 and "int" in str(array.dtype)
        )
        parts = [np.array(len(self.loader.dataset)), listed_labels(self.loader.dataset), *whole_numbers]  # type: ignore[arg-type]
        return zlib.crc32(b"".join(part.tobytes() for part in parts if part is not None))


def detached(batches: list[Batch]) -> list[Batch]:
    """Copies the batches out of a worker's shared memory, where each tensor holds a file descriptor open."""
    return [Batch(batch.indices, map_tensors(batch.content, torch.clone)) for batch in batches]


def on_host(content: Any) -> Any:
    """A copy of a batch on the CPU, which stays as it is if the loop changes the original."""
    with torch.inference_mode(False):
        return map_tensors(content, lambda tensor: tensor.detach().to("cpu", copy=True))


class Prefix:
    """Keeps a stream's first batches on the CPU, up to a number of examples and of bytes. It keeps at least one."""

    def __init__(self, most_examples: int, most_bytes: float) -> None:
        self.batches: list[Batch] = []
        self._examples_left, self._bytes_left, self._seen = most_examples, most_bytes, 0

    @property
    def is_full(self) -> bool:
        return bool(self.batches) and (self._examples_left <= 0 or self._bytes_left < 0)

    def add(self, content: Any, is_prepared: bool, size: int | None = None) -> None:
        self._bytes_left -= bytes_in(content)
        if not self.is_full:
            size = size or likely_size(content)
            self.batches.append(Batch(np.arange(self._seen, self._seen + size), on_host(content), is_prepared))
            self._seen += size
            self._examples_left -= size


def read_prefix(loader: Any, seed: int, most_examples: int, most_bytes: float) -> list[Batch]:
    """Reads a stream's first batches. Only for a stream that nothing else reads, since this may consume it."""

    def from_a_copy(copier: Copier) -> list[Batch]:
        seed_host_generators(seed)
        prefix = Prefix(most_examples, most_bytes)
        for content in copier.copy(loader):
            prefix.add(content, is_prepared=False)
            if prefix.is_full:
                break
        return prefix.batches

    if not (batches := on_private_copies(from_a_copy, keeps_connections=True)):
        raise NeurogramError("The held-out data is empty.")
    return batches


class _Chunks(Dataset):
    """A dataset whose items are whole collated chunks, so that a `DataLoader`'s workers can read them."""

    def __init__(self, dataset: Any, chunks: Sequence[np.ndarray], collate: Callable, source: Source) -> None:
        self.dataset, self.chunks, self.collate = dataset, chunks, collate
        self.seed, self.spare = source.seed, source.indices[0]

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, number: int) -> list[Batch]:
        try:
            return self._batches(self.chunks[number])
        except SharedWrite:  # A worker passes on only an `Exception`. `on_private_copies` retries on this one.
            raise ValueError("The dataset's copy is read-only") from None

    def _batches(self, indices: np.ndarray) -> list[Batch]:
        """Reads and collates these examples. If `default_collate` cannot stack them, there is one batch per shape."""
        seed_host_generators(self.seed + max(int(indices[0]), 0))
        wanted = np.where(indices < 0, indices[0] if indices[0] >= 0 else self.spare, indices).tolist()
        fetch = getattr(self.dataset, "__getitems__", None)
        examples = fetch(wanted) if fetch else [self.dataset[index] for index in wanted]
        if self.collate is not default_collate:
            batch = self._collated(examples)
            return [Batch(indices[self._order(examples, batch)], batch)]
        with suppress(RuntimeError):
            return [Batch(indices, default_collate(examples))]
        alike: dict[tuple, list[int]] = {}
        for row, example in enumerate(examples):
            alike.setdefault(tuple(array.shape for array in arrays_in(example)), []).append(row)
        try:
            return [Batch(indices[rows], default_collate([examples[row] for row in rows])) for rows in alike.values()]
        except RuntimeError as error:
            raise NeurogramError(
                f"The examples cannot be put into a batch as they are ({error}). "
                "Pass your DataLoader, with its collate_fn."
            ) from error

    def _collated(self, examples: Any) -> Any:
        """Collates shallow copies, since a collate function may sort its list or take keys out of its dicts."""
        return self.collate(
            [copy.copy(one) if isinstance(one, dict) else one for one in examples]
            if isinstance(examples, list)
            else examples
        )

    def _order(self, examples: Any, batch: Any) -> np.ndarray | slice:
        """The example in each row of the batch. It detects a collate function that sorts, as for packed sequences."""
        if not isinstance(examples, list):
            return slice(None)
        rows = _row_keys(batch, len(examples))
        if rows[::-1] == _row_keys(self._collated(examples[::-1]), len(examples)):
            return slice(None)
        alone = [mark for one in examples for mark in _row_keys(self._collated([one]), 1)]
        if sorted(alone) != sorted(rows):
            return slice(None)
        order = np.empty(len(rows), int)
        order[sorted(range(len(rows)), key=rows.__getitem__)] = sorted(range(len(rows)), key=alone.__getitem__)
        return order


def _row_keys(batch: Any, examples: int) -> list[tuple]:
    """For each row, the batch's scalar fields, such as label and length. They identify it whatever the padding."""
    return list(zip(*(array.tolist() for array in arrays_in(batch) if array.shape == (examples,)), strict=True))


def _as_is(value: Any) -> Any:
    return value
