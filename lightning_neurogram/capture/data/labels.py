"""Interprets a batch's targets and metadata: class numbers, one-hot, soft or multi-label rows, and text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError

NO_GROUP = -1
_IGNORED = -100  # The default `ignore_index` of torch's losses. NaN targets are read as this too.


@dataclass(frozen=True)
class LabelForm:
    """How the targets encode classes. With `signed`, -1 is a margin loss's negative class and not a missing label."""

    multilabel: bool = False
    signed: bool = False

    def read(self, targets: Tensor, classes: int) -> tuple[Tensor, Tensor | None]:
        """Returns the class numbers, [examples], and the targets as [examples, classes] if they have that form.

        In both, a missing label is negative.
        """
        values = targets.reshape(len(targets), -1)
        if values.is_floating_point() or values.shape[1] > 1:
            values = values.float().nan_to_num(NO_GROUP)
        if self.signed:
            values = values.masked_fill(values == -1, 0)
        if values.shape[1] > 1:
            highest, numbers = values.max(1)
            return numbers.masked_fill(highest <= 0, NO_GROUP), values
        numbers = (values.round() if values.is_floating_point() else values)[:, 0].long()
        return numbers.masked_fill((numbers < 0) | (numbers >= classes), NO_GROUP), None


def as_array(values: Any) -> np.ndarray:
    """The values as a NumPy array. The shape [examples, 1] becomes [examples]."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    array = np.atleast_1d(np.asarray(values))
    return array[:, 0] if array.shape[1:] == (1,) else array


def label_form(targets: np.ndarray | None, multilabel: bool | None = None, binary: bool = False) -> LabelForm | None:
    """Works out the targets' form. None if they are not classes, as in a regression.

    Args:
        targets: Those of some examples.
        multilabel: What the user said, if anything.
        binary: Each of the model's outputs is a yes-or-no decision of its own.
    """
    if targets is None:
        return None
    if targets.dtype.kind not in "biuf":
        raise NeurogramError(f"The targets are not class numbers; the first is {targets[0]!r}. {ADAPTER_HELP}")
    values = np.nan_to_num(targets.astype(float), nan=_IGNORED)
    signed = bool((binary or values.ndim > 1) and (values == -1).any() and np.isin(values, (-1, 1, _IGNORED)).all())
    if values.ndim == 1:
        is_soft = binary and ((values >= 0) & (values <= 1)).all()
        return LabelForm(signed=signed) if is_soft or (values == np.round(values)).all() else None
    known = ~np.isin(values, (-1, _IGNORED))
    values = np.where(known, values, 0)
    if values.ndim != 2 or not ((values >= 0) & (values <= 1)).all():
        return None
    if multilabel is None:
        multilabel = not np.allclose(values[known.any(1)].sum(1), 1, atol=0.02)
        if multilabel and not binary and not np.isin(values, (0, 1)).all():
            return None
    return LabelForm(multilabel, signed)


class LabelStrata:
    """Gives each example the one class that it is sampled under. For multi-label targets, call it in reading order."""

    def __init__(self, is_binary: bool = False) -> None:
        self._is_binary = is_binary
        self._seen: Counter[int] = Counter()

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        targets = np.nan_to_num(targets.astype(float), nan=_IGNORED)
        if targets.ndim == 1:  # With one output, -1 may be a class, so it gets a stratum beside 0 and 1.
            return np.maximum(np.where((targets == -1) & self._is_binary, 2, targets.round()), NO_GROUP).astype(int)
        strata = np.full(len(targets), targets.shape[1])  # Examples without any label form a stratum too.
        for number, row in enumerate(targets):
            if row.max() > 0:  # Of several labels, the rarest so far, so that rare labels keep their examples.
                top = np.flatnonzero(row == row.max()).tolist()
                strata[number] = min(top, key=self._seen.__getitem__)
                self._seen.update(top)
        return strata


def as_names(field: str, values: Any) -> list[str | None]:
    """A metadata column as text, with None where a value is missing."""
    array = as_array(values if isinstance(values, Tensor) else np.asarray(values, dtype=object))
    if array.ndim != 1:
        raise NeurogramError(f"To group by {field!r} it needs one value per example, but its shape is {array.shape}.")
    return [_name(value.item() if hasattr(value, "item") else value) for value in array]


def encoded(values: Iterable[str | None], names: Sequence[str]) -> np.ndarray:
    """Each value's index in `names`; `NO_GROUP` if it is not there."""
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(value, NO_GROUP) for value in values], int)


def distinct(names: Iterable[str | None]) -> list[str]:
    """The distinct names, sorted: numbers first, by size, and then text."""
    return sorted({name for name in names if name is not None}, key=_sort_key)


def _name(value: object) -> str | None:
    if value is None or value != value or value == "":
        return None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.7g}"
    return str(value)


def _sort_key(name: str) -> tuple[float, str]:
    return (float(name) if name.removeprefix("-").replace(".", "", 1).isdecimal() else np.inf, name)
