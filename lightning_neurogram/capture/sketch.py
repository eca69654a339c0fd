"""A short, fixed-size row of every layer's activations for each of some examples."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.capture.groups.examples import Examples

_WIDEST, _NARROWEST, _ALL_LAYERS = 512, 64, 8192  # Dimensions.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 10_000, 1000, 2**23
_TOP = 16


class Sketch:
    """`columns` says where each layer's units are among all. `is_narrow`: have as many rows as can be."""

    def __init__(self, columns: Mapping[str, slice], is_narrow: bool = False) -> None:
        self._columns = columns
        self._most = _NARROWEST if is_narrow else int(np.clip(_ALL_LAYERS // len(columns), _NARROWEST, _WIDEST))
        self._widths = [min(at.stop - at.start, self._most) for at in columns.values()]
        self.room = (
            _MOST_ROWS if is_narrow else int(np.clip(_MOST_VALUES // sum(self._widths), _FEWEST_ROWS, _MOST_ROWS))
        )

    def __call__(self, examples: Examples, means: Tensor) -> dict[str, Tensor]:
        """`means` is [examples, all units]."""
        if means.shape[1] > sum(self._widths):
            means = torch.cat([_folded(means[:, at], self._most) for at in self._columns.values()], 1)
        labels = torch.full_like(examples.labels, NO_GROUP) if examples.multilabel else examples.named(examples.labels)
        columns = {"sketch": means, "label": labels, "weight": examples.weights, "half": examples.halves}
        if examples.decisions is not None:
            columns["top_classes"] = examples.decisions[:, None]
        elif examples.probabilities is not None:
            probabilities, classes = examples.probabilities.topk(min(_TOP, examples.probabilities.shape[1]))
            columns |= {"top_classes": examples.named(classes), "top_probabilities": probabilities}
        return columns

    def by_layer(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._columns, np.split(rows, np.cumsum(self._widths[:-1], dtype=int), 1), strict=True))


def _folded(means: Tensor, width: int) -> Tensor:
    """Each unit is added to one dimension, with a random sign. That keeps distances, nearly, in one pass."""
    units = means.shape[1]
    if units <= width:
        return means
    return F.pad(means * _signs(units, means.device), (0, -units % width)).unflatten(1, (-1, width)).sum(1)


@lru_cache(maxsize=32)
def _signs(units: int, device: torch.device) -> Tensor:
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), units)
    with torch.inference_mode(False):
        return torch.from_numpy(signs).to(device, non_blocking=True)
