"""What goes into a task's `observe` for one batch, and what comes out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.capture.model.row_order import in_batch_order
from lightning_neurogram.capture.observer import Observer

Observation = tuple[Examples, dict[str, Activity]]  # Some examples, and by layer their activations.
POSITIONS_FOR_FINDINGS = 32  # How many frames, pixels or tokens of each example the checks get.


@dataclass(frozen=True)
class Columns:
    """What is known of a batch's examples before the model runs: their `Rows`, as tensors on the model's device.

    Attributes:
        metadata: By field, the number of each example's value.
        groups: The groups so far, which grow as new labels and values are met. None if the batch is only scored.
    """

    indices: Tensor
    weights: Tensor
    halves: Tensor
    metadata: Mapping[str, Tensor]
    groups: Groups | None = None

    @classmethod
    def of(cls, rows: Rows, metadata: Mapping[str, np.ndarray], device: torch.device) -> "Columns":
        def moved(array: np.ndarray, dtype: type) -> Tensor:
            return torch.from_numpy(array.astype(dtype)).to(device, non_blocking=True)

        codes = {name: moved(values, np.int64) for name, values in metadata.items()}
        return cls(
            moved(rows.indices, np.int64), moved(rows.weights, np.float32), moved(rows.halves, np.float32), codes
        )

    def for_positions(self, expand: Callable[[Tensor], Tensor]) -> "Columns":
        """With a row per position. `expand` turns a column with a value per example into one with a value per position.

        The positions of one example are correlated, so they all stay in its half of the split-half error.
        """
        metadata = {name: expand(codes) for name, codes in self.metadata.items()}
        return Columns(expand(self.indices), expand(self.weights), expand(self.halves), metadata, self.groups)

    def weights_of_those_run(self, observer: Observer) -> Tensor:
        """The weights, with 0 for the examples that the step dropped before it ran the model."""
        if observer.kept is None:
            return self.weights
        return in_batch_order(self.weights[observer.kept], observer.kept, len(self.weights))


@dataclass(frozen=True)
class Observed:
    """A task's result for one batch.

    Attributes:
        parts: What is added to the profiles. A large batch may come in several parts, to save memory.
        scores: Columns of the `ExampleTable`, with a value per example of the batch: whichever the task has of "label",
            "predicted", "confidence", "loss" and "error".
        positions: If labels are per position, a function that picks up to `POSITIONS_FOR_FINDINGS` positions, equally
            many of each example. It is called only if the snapshot is checked for findings.
    """

    parts: Iterable[Observation]
    scores: dict[str, Tensor]
    positions: Callable[[], Observation] | None = None


def mean_by_example(values: Tensor, is_counted: Tensor) -> Tensor:
    """The mean over each example's counted positions, or NaN if it has none. Both are [examples, positions]."""
    return values.where(is_counted, 0).sum(1) / is_counted.sum(1)
