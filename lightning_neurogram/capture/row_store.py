"""A table of per-example rows with a size limit. It grows on the model's device, and is merged over the ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.hashing import hashed

_SEED = 7919  # Differs from the usual `Options.seed`, or the kept rows would all be in the first random groups.
_THINNING = 0.8  # The share of examples that is kept each time the table overflows.

Columns = Mapping[str, Any]  # Tensors or arrays, each with the same number of rows.


@dataclass(frozen=True)
class KeptRows:
    """One rank's rows, on the CPU: those of the examples whose hash is below `share`."""

    share: float
    columns: dict[str, np.ndarray]


class RowStore:
    """Keeps at most `room` rows. If there are more, it subsamples the examples by a hash of their indices.

    The column "index" is a NumPy array with each row's example. Rows with a negative index are dropped.
    """

    def __init__(self, room: int) -> None:
        self._room, self._share = room, 1.0
        self._parts: list[Columns] = []
        self._count = 0

    def wanted(self, indices: np.ndarray) -> np.ndarray:
        """A mask of the examples whose rows would be kept now."""
        return _is_kept(indices, self._share)

    def add(self, columns: Columns) -> None:
        self._parts.append(_subsampled(columns, self._share))
        self._count += len(self._parts[-1]["index"])
        while self._count > self._room:
            self._share *= _THINNING
            self._parts = [_subsampled(_joined(self._parts), self._share)]
            self._count = len(self._parts[0]["index"])

    def on_host(self) -> KeptRows | None:
        if not self._count:
            return None
        columns = _joined(self._parts).items()
        return KeptRows(
            self._share, {name: one.cpu().numpy() if isinstance(one, Tensor) else one for name, one in columns}
        )


def merged(of_ranks: Sequence[KeptRows | None]) -> dict[str, np.ndarray]:
    """All ranks' rows, subsampled alike and sorted by index. Empty if no rank has a row."""
    if not (found := [own for own in of_ranks if own is not None]):
        return {}
    columns = _subsampled(_joined([own.columns for own in found]), min(own.share for own in found))
    if (np.diff(columns["index"]) >= 0).all():
        return dict(columns)
    return dict(taken(columns, np.argsort(columns["index"], kind="stable")))


def taken(columns: Columns, rows: np.ndarray) -> Columns:
    device = next((column.device for column in columns.values() if isinstance(column, Tensor)), None)
    on_device = rows if device is None else torch.from_numpy(rows).to(device, non_blocking=True)
    return {name: column[on_device if isinstance(column, Tensor) else rows] for name, column in columns.items()}


def _is_kept(indices: np.ndarray, share: float) -> np.ndarray:
    return indices >= 0 if share == 1 else (indices >= 0) & (hashed(indices, _SEED) < share)


def _subsampled(columns: Columns, share: float) -> Columns:
    kept = _is_kept(columns["index"], share)
    return columns if kept.all() else taken(columns, np.flatnonzero(kept))


def _joined(parts: Sequence[Columns]) -> Columns:
    """Concatenates the parts. A column that any of them lacks is dropped."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    if len(parts) == 1:
        return parts[0]
    return {
        name: (torch.cat if isinstance(parts[0][name], Tensor) else np.concatenate)([part[name] for part in parts])
        for name in names
    }
