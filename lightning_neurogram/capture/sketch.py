"""Gathers the evidence for findings while the sums run: a short, fixed-size row for each example."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.hashing import hashed

_MOST_EXAMPLES = 10_000
_DIMENSIONS = 64
_TOP = 16
_SEED = 7919  # Not that of any random grouping.


@dataclass(frozen=True)
class SketchRows:
    """`table` has, side by side: the label, the likeliest classes, their probabilities, and each layer's sketch."""

    indices: np.ndarray
    weights: np.ndarray
    columns: dict[str, np.ndarray]
    table: Tensor

    def below(self, share: float) -> "SketchRows":
        kept = np.flatnonzero((hashed(self.indices, _SEED) < share) & (self.weights > 0))
        if len(kept) == len(self.indices):
            return self
        table = self.table[torch.from_numpy(kept).to(self.table.device, non_blocking=True)]
        columns = {name: values[kept] for name, values in self.columns.items()}
        return SketchRows(self.indices[kept], self.weights[kept], columns, table)


class Sketch:
    """Of more examples than it has room for, it keeps a share that their indices decide."""

    def __init__(self, columns: Mapping[str, slice], device: torch.device, ranks: int) -> None:
        self._columns, self._room, self._share = columns, _MOST_EXAMPLES // ranks, 1.0
        self._projections = {name: _projection(at.stop - at.start, device) for name, at in columns.items()}
        self._parts: list[SketchRows] = []
        self._count = 0

    def add(self, rows: Rows, fields: Mapping[str, list[str | None]], examples: Examples, means: Tensor) -> None:
        facts = [torch.full_like(examples.labels, NO_GROUP) if examples.multilabel else examples.labels]
        if examples.probabilities is not None and examples.decisions is None:
            facts += examples.probabilities.topk(min(_TOP, examples.probabilities.shape[1]))[::-1]
        sketches = [
            means[:, self._columns[name]] if projection is None else means[:, self._columns[name]] @ projection
            for name, projection in self._projections.items()
        ]
        columns = {name: np.array(values, object) for name, values in fields.items()}
        table = torch.column_stack([*facts, *sketches])
        self._parts.append(SketchRows(rows.indices, rows.weights, columns, table).below(self._share))
        self._count += len(self._parts[-1].indices)
        while self._count > self._room:
            self._share *= 0.8
            self._parts = [_joined(self._parts).below(self._share)]
            self._count = len(self._parts[0].indices)

    def on_host(self) -> tuple[float, SketchRows] | None:
        """The share that is kept, and the rows."""
        if not self._parts:
            return None
        rows = _joined(self._parts)
        return self._share, SketchRows(rows.indices, rows.weights, rows.columns, rows.table.cpu())

    def evidence(
        self, of_ranks: list[tuple[float, SketchRows] | None], info: SampleInfo, layers: list[str]
    ) -> Evidence:
        found = [own for own in of_ranks if own is not None]
        if not found:
            none, no_columns = np.zeros(0, int), np.zeros((0, 0))
            return Evidence(info.class_names, none, none, none, no_columns, no_columns, {}, {})
        rows = _joined([rows for _, rows in found]).below(min(share for share, _ in found))
        order = np.argsort(rows.indices, kind="stable")
        widths = [min(at.stop - at.start, _DIMENSIONS) for at in self._columns.values()]
        top = (rows.table.shape[1] - 1 - sum(widths)) // 2
        bounds = np.cumsum([1, top, top, *widths[:-1]])
        labels, classes, probabilities, *sketches = np.split(rows.table.numpy()[order], bounds, 1)
        return Evidence(
            info.class_names,
            rows.indices[order],
            rows.weights[order].astype(float),
            labels[:, 0].astype(int),
            classes.astype(int),
            probabilities,
            {name: sketch for name, sketch in zip(self._columns, sketches, strict=True) if name in layers},
            {name: encoded(values[order], info.metadata[name]) for name, values in rows.columns.items()},
        )


def encoded(values: np.ndarray | list[str | None], names: list[str]) -> np.ndarray:
    """Each value's number among the names."""
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(value, NO_GROUP) for value in values], int)  # type: ignore[arg-type]


def _joined(parts: list[SketchRows]) -> SketchRows:
    return SketchRows(
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.weights for part in parts]),
        {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        torch.cat([part.table for part in parts]),
    )


@lru_cache(maxsize=32)
def _projection(units: int, device: torch.device) -> Tensor | None:
    """A random one keeps distances, nearly; a narrow layer needs none."""
    if units <= _DIMENSIONS:
        return None
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((units, _DIMENSIONS), np.float32))[0]
    with torch.inference_mode(False):
        return torch.from_numpy(basis).to(device)
