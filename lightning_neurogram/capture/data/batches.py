"""The parts of a batch, whatever holds them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from lightning_neurogram.errors import unknown

Key = int | str


def fields_of(batch: Any) -> dict[Key, Any]:
    """A batch's parts by position and by name, the names in its nested dicts included."""
    fields: dict[Key, Any]
    if isinstance(batch, Mapping):
        fields = dict(batch)
    elif hasattr(batch, "_asdict"):
        fields = batch._asdict()
    elif dataclasses.is_dataclass(batch):
        fields = {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    else:
        fields = dict(enumerate(batch)) if isinstance(batch, tuple | list) else {0: batch}
    nested = {name: value for part in fields.values() if isinstance(part, Mapping) for name, value in part.items()}
    return fields | {name: value for name, value in nested.items() if name not in fields}


def check_keys(batch: Any, *keys: Key | None) -> None:
    fields = fields_of(batch)
    for key in keys:
        if key is not None and key not in fields:
            raise unknown("batch key", key, map(str, fields))


def first_of(names: Sequence[str], fields: Mapping[Key, Any]) -> str | None:
    return next((name for name in names if name in fields), None)


def arrays_in(batch: Any) -> list[Tensor | np.ndarray]:
    found: list[Tensor | np.ndarray] = []

    def note(array: Tensor | np.ndarray) -> Tensor | np.ndarray:
        found.append(array)
        return array

    apply_to_collection(batch, (Tensor, np.ndarray), note, allow_frozen=True)
    return found


def map_tensors(batch: Any, function: Callable[[Tensor], Tensor]) -> Any:
    return apply_to_collection(batch, Tensor, function, allow_frozen=True)
