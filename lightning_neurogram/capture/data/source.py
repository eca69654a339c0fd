"""Reads held-out batches through a private loader, so that the user's own is never iterated."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from lightning_neurogram.capture.data.batches import arrays_in
from lightning_neurogram.capture.data.datasets import population
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.errors import NeurogramError

_BATCH_SIZE = 256

Part = tuple[np.ndarray, Any]  # Dataset indices, and the batch made of them.


class Source:
    """Held-out data: a map-style dataset read by index, or else a stream of batches."""

    def __init__(self, data: Any, seed: int) -> None:
        if isinstance(data, str | Tensor | np.ndarray | Mapping) or (
            isinstance(data, tuple) and all(isinstance(part, Tensor | np.ndarray) for part in data)
        ):
            raise NeurogramError(
                f"data must be a DataLoader or a Dataset, not a {type(data).__name__}. "
                "Wrap tensors as TensorDataset(inputs, labels)."
            )
        if isinstance(data, Dataset) or (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
            data = DataLoader(data, batch_size=_BATCH_SIZE)
        self.loader, self.seed = data, seed
        self.dataset: Any = getattr(data, "dataset", data)
        if isinstance(self.dataset, Iterator) and not isinstance(self.dataset, Dataset):
            raise NeurogramError("data is an iterator, which reading would use up. Pass a DataLoader or a Dataset.")
        if not isinstance(self.loader, Iterable):
            raise NeurogramError(f"data must be a DataLoader or a Dataset, not a {type(data).__name__}.")
        self.indices: np.ndarray | None = None
        self.batch_size = 1
        self.fills_batches = False  # Short batches are made up with repeats, whose index is -1.
        self._is_plain = isinstance(data, DataLoader) and type(data).__iter__ is DataLoader.__iter__
        if self._is_plain and not isinstance(self.dataset, IterableDataset) and data.batch_sampler is not None:
            self.indices = population(data)
            self.batch_size = data.batch_size or len(next(iter(data.batch_sampler)))

    def read(self, chunks: Sequence[np.ndarray]) -> Iterator[list[Part]]:
        """For each chunk of indices its batch, or several where its examples differ in shape and nothing pads them."""
        if self.fills_batches:
            chunks = [np.pad(chunk, (0, self.batch_size - len(chunk)), constant_values=-1) for chunk in chunks]
        chunked = _Chunks(self.dataset, chunks, self.loader.collate_fn, self.seed)
        return iter(self.private_loader(chunked, batch_size=None, collate_fn=as_is))

    def stream(self) -> Iterator[Any]:
        seed_host_generators(self.seed)
        if not self._is_plain:  # Its own `__iter__` may do anything to the batches.
            own = copy.copy(self.loader)
            if isinstance(own, DataLoader):
                own._iterator = None  # Persistent workers stay the user's.
            return iter(own)
        loader = self.loader
        dataset = copy.copy(self.dataset)
        sampler = None if isinstance(dataset, IterableDataset) else loader.sampler
        settings = {
            "batch_size": loader.batch_size,
            "collate_fn": loader.collate_fn,
            "sampler": sampler,
            "drop_last": loader.drop_last,
        }
        return iter(self.private_loader(dataset, **settings))

    def first_batch(self, size: int) -> tuple[int | None, Any]:
        """A small batch, and its number of examples where that is known."""
        if self.indices is None:
            for batch in self.stream():
                return None, batch
        elif len(self.indices):
            indices, batch = next(self.read([self.indices[: min(size, self.batch_size)]]))[0]
            return len(indices), batch
        raise NeurogramError("The held-out data is empty.")

    def private_loader(self, dataset: Dataset, **settings: Any) -> DataLoader:
        # A dataset written for workers may open files on first use, which must not happen in the parent.
        if self.loader.num_workers:
            for name in ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout"):
                settings[name] = getattr(self.loader, name)
        return DataLoader(dataset, **settings)


class _Chunks(Dataset):
    def __init__(self, dataset: Any, chunks: Sequence[np.ndarray], collate: Callable, seed: int) -> None:
        self.dataset, self.chunks, self.collate, self.seed = dataset, chunks, collate, seed

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, number: int) -> list[Part]:
        indices = self.chunks[number]
        seed_host_generators(self.seed + int(indices[0]))
        wanted = np.where(indices < 0, indices[0], indices).tolist()
        fetch = getattr(self.dataset, "__getitems__", None)
        examples = fetch(wanted) if fetch else [self.dataset[index] for index in wanted]
        if self.collate is not default_collate:
            batch = self._collated(examples)
            return [(indices[self._order(examples, batch)], batch)]
        with suppress(RuntimeError):
            return [(indices, default_collate(examples))]
        alike: dict[tuple, list[int]] = {}
        for row, example in enumerate(examples):
            alike.setdefault(tuple(array.shape for array in arrays_in(example)), []).append(row)
        return [(indices[rows], default_collate([examples[row] for row in rows])) for rows in alike.values()]

    def _collated(self, examples: Any) -> Any:
        """Collate functions sort their list, and take keys out of its dicts."""
        return self.collate(
            [copy.copy(one) if isinstance(one, dict) else one for one in examples]
            if isinstance(examples, list)
            else examples
        )

    def _order(self, examples: Any, batch: Any) -> np.ndarray | slice:
        """Which example each row of the batch is, where collating sorts them, as for packed sequences."""
        if not isinstance(examples, list):
            return slice(None)
        rows = _marks(batch, len(examples))
        if rows[::-1] == _marks(self._collated(examples[::-1]), len(examples)):
            return slice(None)
        alone = [mark for one in examples for mark in _marks(self._collated([one]), 1)]
        if sorted(alone) != sorted(rows):
            return slice(None)
        order = np.empty(len(rows), int)
        order[sorted(range(len(rows)), key=rows.__getitem__)] = sorted(range(len(rows)), key=alone.__getitem__)
        return order


def _marks(batch: Any, examples: int) -> list[tuple]:
    """What tells the rows of a batch apart, whatever their padding: their labels, lengths and the like."""
    return list(zip(*(array.tolist() for array in arrays_in(batch) if array.shape == (examples,)), strict=True))


def as_is(value: Any) -> Any:
    return value
