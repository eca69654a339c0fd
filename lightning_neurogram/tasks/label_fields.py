"""Finds the field of a batch that holds the labels, so that they can be read without running the model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.data.labels import as_array
from lightning_neurogram.capture.padding import names_lengths
from lightning_neurogram.tasks.guessing import TARGET_NAMES
from lightning_neurogram.tasks.trial import Trial

_MOST_COLUMNS = 64  # The columns of a wider field are not searched for labels.


def field_behind(trial: Trial, targets: Tensor, offset: int = 0) -> Field | None:
    """The field from which the step made `targets`: as it is, plus a constant, or as one-hot rows. None if none fits.

    `offset` is added to the targets first.
    """
    wanted = as_array(targets.reshape(trial.examples, -1)).astype(float) + offset
    order = trial.seen.rows.of(targets)
    rows = slice(None) if order is None else order.tolist()
    matches = [
        field
        for candidate, values in _candidates(trial)
        if len(values[rows]) == len(wanted) and (field := _match(candidate, values[rows], wanted)) is not None
    ]

    def is_unused(field: Field) -> bool:
        return not trial.was_used(Field(field.path))

    best = min(matches, key=lambda one: (bool(one.offset), is_unused(one), one.column is not None), default=None)
    # A field that the step never used, and that fits only after a shift, fits by coincidence.
    return None if best is None or (best.offset and is_unused(best)) else best


def likely_labels(trial: Trial) -> Field | None:
    """A guess for when no loss shows the labels: a field named like them, or else a tuple's first of whole numbers."""
    fields = {field: values for field, values in _candidates(trial) if field.column is None}
    for name in TARGET_NAMES:
        if named := next((field for field in fields if field.name == name), None):
            return named
    padding = trial.padding()[0]
    for field, values in fields.items():
        is_whole = values.ndim == 1 and (values == values.round()).all()
        if is_whole and field != padding and field.path and isinstance(field.path[-1], int):
            return field
    return None


def _candidates(trial: Trial) -> Iterator[tuple[Field, np.ndarray]]:
    """Each field with a number or a row of numbers per example, and each column of such rows, with its values."""
    for field, values in trial.fields.items():
        if isinstance(values, Tensor | np.ndarray) and (values.ndim > 2 or getattr(values, "is_sparse", False)):
            continue
        if not isinstance(values, Tensor | np.ndarray | list) or names_lengths(field.name):
            continue
        array = as_array(values)
        if array.dtype.kind in "biuf" and len(array) == len(trial.batch.indices):
            yield field, array.astype(float)
            for column in range(array.shape[1] if array.ndim == 2 and array.shape[1] <= _MOST_COLUMNS else 0):
                yield replace(field, column=column), array[:, column].astype(float)


def _match(field: Field, values: np.ndarray, wanted: np.ndarray) -> Field | None:
    """`field`, with an offset if it needs one, if its `values` stand for the same labels as `wanted`."""
    if wanted.ndim == 2 and values.shape == wanted.shape:
        known = (wanted >= 0) & (values >= 0)
        is_same = np.array_equal(values[known] > 0.5, wanted[known] > 0.5) and np.isin(values[known], (0, 1)).all()
        return field if is_same or np.allclose(values, wanted, equal_nan=True) else None
    if wanted.ndim == 2:  # The step turned class numbers into one-hot rows.
        if ((wanted == wanted.max(1, keepdims=True)).sum(1) > 1).any():
            return None
        wanted = wanted.argmax(1)
    if values.ndim == 2:  # The step turned one-hot or soft rows into class numbers.
        is_distribution = (values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.02)
        return field if is_distribution and np.array_equal(values.argmax(1), wanted) else None
    offsets = np.unique((wanted - values)[wanted >= 0])
    return replace(field, offset=int(offsets[0])) if len(offsets) == 1 and offsets[0].is_integer() else None
