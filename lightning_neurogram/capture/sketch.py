"""Sketches: each example's mean activations, randomly projected to a bounded number of dimensions per layer."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.capture.groups.examples import Examples

_WIDEST, _NARROWEST, _ALL_LAYERS = 512, 64, 8192  # Dimensions: the most and the fewest per layer, and the total.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 10_000, 1000, 2**23
_TOP_CLASSES = 16  # The likeliest classes that are kept for each example.


class Sketch:
    """Makes the rows of a `RowStore` from a batch: each example's sketch, label, weight and likeliest classes.

    Args:
        columns: By layer, its slice of all layers' units.
        is_narrow: Use the fewest dimensions, to have room for the most rows.

    Attributes:
        room: The number of rows that should be kept at most.
    """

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
            means = torch.cat([_projected(means[:, at], self._most) for at in self._columns.values()], 1)
        labels = torch.full_like(examples.labels, NO_GROUP) if examples.multilabel else examples.named(examples.labels)
        columns = {"sketch": means, "label": labels, "weight": examples.weights, "half": examples.halves}
        if examples.decisions is not None:
            columns["top_classes"] = examples.decisions[:, None]
        elif examples.probabilities is not None:
            probabilities, classes = examples.probabilities.topk(min(_TOP_CLASSES, examples.probabilities.shape[1]))
            columns |= {"top_classes": examples.named(classes), "top_probabilities": probabilities}
        return columns

    def by_layer(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Splits the "sketch" column into one array per layer."""
        return dict(zip(self._columns, np.split(rows, np.cumsum(self._widths[:-1], dtype=int), 1), strict=True))


def _projected(means: Tensor, width: int) -> Tensor:
    """A count sketch: each unit is added to one dimension with a random sign, which roughly preserves distances."""
    units = means.shape[1]
    if units <= width:
        return means
    return F.pad(means * _signs(units, means.device), (0, -units % width)).unflatten(1, (-1, width)).sum(1)


@lru_cache(maxsize=32)
def _signs(units: int, device: torch.device) -> Tensor:
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), units)
    with torch.inference_mode(False):
        return torch.from_numpy(signs).to(device, non_blocking=True)
