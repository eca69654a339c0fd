"""Access to the parts of a batch, whether it is a tensor, a tuple, a dict, a dataclass or another object."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_neurogram.capture.model.copying import Copier
from lightning_neurogram.errors import unknown

Key = int | str
# A key in a batch that was recorded from a plain loop: the tensors, such as labels, first seen after the model's call.
LATER = "later"
_DEEPEST = 3  # The levels of nesting that are searched.


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch that is kept for replaying.

    Attributes:
        indices: Each example's index in the dataset, or its position in a stream; -1 for a filler that does not count.
        is_prepared: The content has been through the transfer hooks already.
    """

    indices: np.ndarray
    content: Any
    is_prepared: bool = False


@dataclass(frozen=True)
class Field:
    """Reads one part of a batch, by the keys in `path`. `column` indexes its second axis, and `offset` is added."""

    path: tuple[Key, ...]
    column: int | None = None
    offset: int = 0

    def __call__(self, batch: Any) -> Any:
        for key in self.path:
            batch = _parts_of(batch)[key]
        batch = batch if self.column is None else batch[:, self.column]
        return batch + self.offset if self.offset else batch

    @property
    def name(self) -> str:
        return str(self.path[-1]) if self.path else ""

    @property
    def is_late(self) -> bool:
        """Whether it is under `LATER`, and so is not available when the model is called."""
        return self.path[:1] == (LATER,)

    def __str__(self) -> str:
        if self.is_late:
            return "a tensor that the loop uses after calling the model"
        column = "" if self.column is None else f"[:, {self.column}]"
        offset = f" {'+' if self.offset > 0 else '-'} {abs(self.offset)}" if self.offset else ""
        return f"batch{''.join(f'[{key!r}]' for key in self.path)}{column}{offset}"


def fields_of(batch: Any) -> dict[Key, Any]:
    """A batch's parts by position and by name, the names in its nested dicts included."""
    fields = _parts_of(batch)
    if not fields or not (isinstance(batch, Mapping | tuple | list) or dataclasses.is_dataclass(batch)):
        fields = {0: batch} | fields  # The model takes such a batch whole.
    nested = {name: value for part in fields.values() if isinstance(part, Mapping) for name, value in part.items()}
    return fields | {name: value for name, value in nested.items() if name not in fields}


def leaves_of(batch: Any, path: tuple[Key, ...] = ()) -> Iterator[tuple[Field, Any]]:
    """Yields each tensor, array and list of plain values in the batch, with the `Field` that reads it."""
    is_column = isinstance(batch, list | tuple) and all(isinstance(item, str | int | float) for item in batch)
    if is_column or isinstance(batch, Tensor | np.ndarray | PackedSequence):
        yield Field(path), batch
    elif len(path) < _DEEPEST:
        for key, part in _parts_of(batch).items():
            yield from leaves_of(part, (*path, key))


def arrays_in(batch: Any) -> list[Tensor | np.ndarray]:
    leaves = (leaf.data if isinstance(leaf, PackedSequence) else leaf for _, leaf in leaves_of(batch))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor | np.ndarray)]


def bytes_in(batch: Any) -> int:
    return sum(array.nbytes for array in arrays_in(batch) if not getattr(array, "is_sparse", False))


def has_same_shapes(one: Batch, other: Batch) -> bool:
    """Whether their arrays have the same shapes, apart from the number of examples."""
    first, second = (
        [array.shape[array.shape[:1] == (len(batch.indices),) :] for array in arrays_in(batch.content)]
        for batch in (one, other)
    )
    return first == second


def checksum(batch: Any) -> Tensor:
    """A scalar on the batch's device, to tell whether two ranks were given the same batch."""
    tensors = [array for array in arrays_in(batch) if isinstance(array, Tensor) and not array.is_sparse]
    rows = [tensor.detach().float().nan_to_num().flatten() for tensor in tensors] or [torch.zeros(1)]
    return sum(((row * torch.linspace(1, 2, len(row), device=row.device)).sum() for row in rows), torch.zeros(()))


def likely_size(batch: Any) -> int:
    """Guesses the batch size, as the length of the part with the fewest axes. That is usually the labels."""
    leaves = [leaf for _, leaf in leaves_of(batch) if getattr(leaf, "ndim", 1)]
    if packed := next((leaf for leaf in leaves if isinstance(leaf, PackedSequence)), None):
        return int(packed.batch_sizes[0])
    return min(((getattr(leaf, "ndim", 1), len(leaf)) for leaf in leaves if len(leaf)), default=(0, 1))[1]


def check_keys(batch: Any, *keys: Key | None) -> None:
    fields = fields_of(batch)
    for key in keys:
        if key is not None and key not in fields:
            raise unknown("batch key", key, map(str, fields))


def first_of(names: Sequence[str], fields: Mapping[Key, Any]) -> str | None:
    return next((name for name in names if name in fields), None)


def map_tensors(batch: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A copy of the batch with `function` applied to each tensor."""
    return _TensorMapper(function).copy(batch)


class _TensorMapper(Copier):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__(keeps_connections=True)
        self._function_of_tensors = function

    def copy(self, value: Any) -> Any:
        if isinstance(value, PackedSequence):  # Its batch sizes must stay on the host.
            return PackedSequence(self.copy(value.data), value.batch_sizes, *map(self.copy, value[2:]))
        return self._function_of_tensors(value) if isinstance(value, Tensor) else super().copy(value)


def _parts_of(batch: Any) -> dict[Key, Any]:
    if isinstance(batch, Tensor | np.ndarray | PackedSequence | str):
        return {}
    if hasattr(batch, "_asdict"):
        return batch._asdict()
    if isinstance(batch, tuple | list):
        return dict(enumerate(batch))
    if hasattr(batch, "keys") and hasattr(batch, "__getitem__"):
        return dict(batch.items()) if isinstance(batch, Mapping) else {key: batch[key] for key in batch.keys()}  # noqa: SIM118
    if dataclasses.is_dataclass(batch):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return {name: value for name, value in getattr(batch, "__dict__", {}).items() if not name.startswith("_")}
