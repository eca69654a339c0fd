"""Gathers the evidence for findings while the sums run: a short, fixed-size row for each example."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.plan import LayerPlan

_MOST_EXAMPLES = 5000
_DIMENSIONS = 64
_TOP = 16


class Sketch:
    """Each example has a row of its own, so adding up the ranks' tables joins them."""

    def __init__(self, layers: Sequence[LayerPlan], info: SampleInfo, device: torch.device) -> None:
        self.info, self._stride = info, -(-info.size // _MOST_EXAMPLES)
        self._fields = list(info.metadata) if info.independent else []
        self._top = min(_TOP, len(info.class_names))
        self._projections = {layer.name: _projection(layer.units).to(device) for layer in layers}
        sketch_widths = (projection.shape[1] for projection in self._projections.values())
        self._widths = [1, 1, self._top, self._top, len(self._fields), *sketch_widths]
        self.table = torch.zeros(
            -(-info.size // self._stride) + 1, sum(self._widths), dtype=torch.float32, device=device
        )

    def add(self, examples: Examples, means: Mapping[str, Tensor]) -> None:
        probabilities, classes = examples.probabilities.topk(self._top)
        labels = (
            examples.labels if self.info.independent and not examples.multilabel else -torch.ones_like(classes[:, 0])
        )
        facts = [examples.weights, labels, classes, probabilities, *(examples.metadata[name] for name in self._fields)]
        sketches = [means[name] @ projection for name, projection in self._projections.items()]
        left_out = (examples.places % self._stride > 0) | (examples.weights == 0)
        rows = (examples.places // self._stride).masked_fill(left_out, len(self.table) - 1)
        self.table.index_add_(0, rows, torch.column_stack([*facts, *sketches]))

    def evidence(self) -> Evidence:
        table = self.table[:-1].cpu().numpy()
        rows = np.flatnonzero(table[:, 0])
        weights, labels, classes, probabilities, codes, *sketches = np.split(
            table[rows], np.cumsum(self._widths)[:-1], 1
        )
        return Evidence(
            self.info.class_names,
            rows * self._stride,
            weights[:, 0].astype(float),
            labels[:, 0].astype(int),
            classes.astype(int),
            probabilities,
            dict(zip(self._projections, sketches, strict=True)),
            {field: codes[:, number].astype(int) for number, field in enumerate(self._fields)},
        )


@lru_cache(maxsize=32)
def _projection(units: int) -> Tensor:
    """A random one keeps distances, nearly; a narrow layer needs none."""
    if units <= _DIMENSIONS:
        return torch.eye(units, dtype=torch.float32)
    return torch.from_numpy(np.linalg.qr(np.random.default_rng(0).standard_normal((units, _DIMENSIONS), np.float32))[0])
