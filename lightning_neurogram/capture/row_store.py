"""A bounded table that grows batch by batch, on the model's device, and is joined over the ranks at the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.hashing import hashed

_SEED = 7919  # Not that of any random grouping.
_THINNING = 0.8

Columns = Mapping[str, Any]  # Tensors or arrays, each with the same number of rows.


@dataclass(frozen=True)
class KeptRows:
    """One rank's rows, on the host. They are those of the `share` of all examples with the lowest hashes."""

    share: float
    columns: dict[str, np.ndarray]


class RowStore:
    """Of more rows than it has room for, it keeps those of a share of the examples, which their indices decide.

    The column "index" is on the host, and tells each row's example. A negative one is never kept.
    """

    def __init__(self, room: int) -> None:
        self._room, self._share = room, 1.0
        self._parts: list[Columns] = []
        self._count = 0

    def wanted(self, indices: np.ndarray) -> np.ndarray:
        return _is_kept(indices, self._share)

    def add(self, columns: Columns) -> None:
        self._parts.append(_below(columns, self._share))
        self._count += len(self._parts[-1]["index"])
        while self._count > self._room:
            self._share *= _THINNING
            self._parts = [_below(_joined(self._parts), self._share)]
            self._count = len(self._parts[0]["index"])

    def on_host(self) -> KeptRows | None:
        if not self._count:
            return None
        columns = _joined(self._parts).items()
        return KeptRows(
            self._share, {name: one.cpu().numpy() if isinstance(one, Tensor) else one for name, one in columns}
        )


def merged(of_ranks: Sequence[KeptRows | None]) -> dict[str, np.ndarray]:
    """By rising index; empty if no rank has a row."""
    if not (found := [own for own in of_ranks if own is not None]):
        return {}
    columns = _below(_joined([own.columns for own in found]), min(own.share for own in found))
    if (np.diff(columns["index"]) >= 0).all():
        return dict(columns)
    return dict(taken(columns, np.argsort(columns["index"], kind="stable")))


def taken(columns: Columns, rows: np.ndarray) -> Columns:
    device = next((column.device for column in columns.values() if isinstance(column, Tensor)), None)
    on_device = rows if device is None else torch.from_numpy(rows).to(device, non_blocking=True)
    return {name: column[on_device if isinstance(column, Tensor) else rows] for name, column in columns.items()}


def _is_kept(indices: np.ndarray, share: float) -> np.ndarray:
    return indices >= 0 if share == 1 else (indices >= 0) & (hashed(indices, _SEED) < share)


def _below(columns: Columns, share: float) -> Columns:
    kept = _is_kept(columns["index"], share)
    return columns if kept.all() else taken(columns, np.flatnonzero(kept))


def _joined(parts: Sequence[Columns]) -> Columns:
    """A column that some batch lacks is dropped."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    if len(parts) == 1:
        return parts[0]
    return {
        name: (torch.cat if isinstance(parts[0][name], Tensor) else np.concatenate)([part[name] for part in parts])
        for name in names
    }
