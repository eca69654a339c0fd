"""What targets and metadata mean, in whichever form a batch holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.model.guessing import ADAPTER_HELP
from lightning_neurogram.errors import NeurogramError

NO_GROUP = -1


@dataclass(frozen=True)
class Labels:
    """The sample's annotations. `numbers` is [examples]; `rows`, where targets came as rows, [examples, classes]."""

    numbers: np.ndarray
    rows: np.ndarray | None = None
    multilabel: bool = False


def as_array(values: Any) -> np.ndarray:
    """One entry per example, on the host; a column of one is flattened."""
    if isinstance(values, Tensor):
        values = (values.double() if values.is_floating_point() else values).detach().cpu()
    array = np.atleast_1d(np.asarray(values))
    return array[:, 0] if array.shape[1:] == (1,) else array


def read_labels(targets: np.ndarray | None, outputs: int, multilabel: bool | None = None) -> Labels | None:
    """Targets as classes, or None if they are something else, such as a regression's."""
    if targets is None:
        return None
    if targets.dtype.kind not in "biuf":
        raise NeurogramError(f"The targets are not class numbers; the first is {targets[0]!r}. {ADAPTER_HELP}")
    values = targets.astype(float)
    if values.ndim == 1:
        if not (values == np.round(values)).all() or (outputs == 1 and values.max() > 1):
            return None
        if outputs == 1 and (values == -1).any() and not (values == 0).any():  # The -1 and 1 of a margin loss.
            values = np.where(values == -1, 0, values)
        if values.max() >= max(outputs, 2):
            raise NeurogramError(
                f"The held-out data has the label {int(values.max())}, but the model has {outputs} outputs, "
                f"for the labels 0 to {outputs - 1}. {ADAPTER_HELP}"
            )
        return Labels(np.maximum(values, NO_GROUP).astype(int))
    values = np.where(values == -100, 0, values)
    if values.shape[1:] != (outputs,) or not ((values >= 0) & (values <= 1)).all():
        return None
    annotated = ~(targets == -100).all(1)
    distributions = np.allclose(values[annotated].sum(1), 1, atol=0.02)
    if multilabel is None:
        if not distributions and not np.isin(values, (0, 1)).all():
            return None
        multilabel = not distributions
    numbers = np.where(values.any(1), values.argmax(1), NO_GROUP)
    return Labels(numbers, values.astype(np.float32), multilabel)


class LabelStrata:
    """Gives each example, in dataset order, the one class that it is sampled under."""

    def __init__(self, outputs: int) -> None:
        self.seen = np.zeros(outputs)

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        if targets.ndim == 1:
            margin_loss = (targets == -1) & (len(self.seen) == 1)
            return np.maximum(np.where(margin_loss, 0, targets), NO_GROUP).astype(int)
        strata = np.full(len(targets), len(self.seen))  # Examples without any label form a stratum too.
        for number, row in enumerate(targets):
            if row.max() > 0:  # Of several labels, the rarest so far, so that rare labels keep their examples.
                top = np.flatnonzero(row == row.max())
                strata[number] = top[self.seen[top].argmin()]
                self.seen[top] += 1
        return strata


def as_names(field: str, values: Any) -> list[str | None]:
    """A metadata column as text, with None where a value is missing."""
    array = as_array(values if isinstance(values, Tensor) else np.asarray(values, dtype=object))
    if array.ndim != 1:
        raise NeurogramError(f"To group by {field!r} it needs one value per example, but its shape is {array.shape}.")
    return [_name(value.item() if hasattr(value, "item") else value) for value in array]


def encode(names: Sequence[str | None]) -> tuple[list[str], np.ndarray]:
    """The distinct names, numbers first and by size, and each example's place among them."""
    distinct = sorted({name for name in names if name is not None}, key=_sort_key)
    place: dict[str | None, int] = {name: number for number, name in enumerate(distinct)}
    return distinct, np.array([place.get(name, NO_GROUP) for name in names], dtype=int)


def _name(value: object) -> str | None:
    if value is None or value != value or value == "":
        return None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.7g}"
    return str(value)


def _sort_key(name: str) -> tuple[float, str]:
    return (float(name) if name.removeprefix("-").replace(".", "", 1).isdecimal() else np.inf, name)
