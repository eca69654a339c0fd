"""Works out from the trial what can be recorded of each example for the findings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.data.previews import InputField
from lightning_neurogram.capture.fingerprints import Fingerprints
from lightning_neurogram.capture.input_rows import InputRows
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.tracing import base_name
from lightning_neurogram.capture.padding import names_lengths
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.bound import BoundTask

_MOST_OTHER_FIELDS = 8


@dataclass(frozen=True)
class EvidencePlan:
    """Each of the first three is None if the batch has no input that it can read.

    Attributes:
        fingerprints: Hashes each example's input, so that duplicates can be found.
        input_rows: Reduces what the model is given, to compare training and held-out inputs.
        input_field: The part of the batch to show as a picture or as text.
        other_fields: By name, the batch's columns of whole numbers or text that neither the step nor a grouping reads.
        modules: The paths of the modules that the predictions depend on, in the order in which they run. Each has the
            name of the next profiled layer, if there is one.
    """

    fingerprints: Fingerprints | None
    input_rows: InputRows | None
    input_field: InputField | None
    other_fields: dict[str, Field]
    modules: dict[str, str | None]

    @classmethod
    def of(cls, task: BoundTask, layers: Sequence[Layer], grouped_by: Collection[str]) -> "EvidencePlan":
        trial, seen = task.trial, task.trial.seen
        logits = task.confirmed_logits
        everything = seen.layers(task.has_head, logits)[0]
        sources = reduce(or_, (layer.sources for layer in everything if layer.is_relevant), 0)
        given = next((layer for layer in everything if layer.name == INPUT and len(layer.axes) == 3), None)
        time_axis = -2 if given and given.axes[1] == 2 else task.readout.padded_axis
        modules: dict[str, str | None] = {}
        profiled, next_layer = {layer.name for layer in layers}, None
        for site in reversed(seen.sites_behind(logits)):
            next_layer = site.name if site.name in profiled else next_layer
            if site.module is not None:
                modules[base_name(site.name)] = next_layer
        rows = InputRows.of(seen.model_input, trial.examples, time_axis)
        padded = (rows.time_axis, rows.steps) if rows else (-1, 0)
        return cls(
            Fingerprints.of(trial.fields, sources, len(trial.batch.indices), task.readout.lengths, padded),
            None if seen.reorders else rows,
            InputField.of(trial.fields, sources, len(trial.batch.indices), time_axis),
            _other_fields(task, grouped_by),
            dict(reversed(modules.items())),
        )


def _other_fields(task: BoundTask, grouped_by: Collection[str]) -> dict[str, Field]:
    trial, found = task.trial, {}
    for field, values in trial.fields.items():
        if isinstance(values, Tensor):
            is_column = values.ndim == 1 and not values.is_floating_point() and not trial.was_used(field)
        else:
            is_column = not isinstance(values, np.ndarray) and all(isinstance(one, str | int) for one in values)
        is_labels = getattr(task.readout.labels, "path", None) == field.path
        is_taken = is_labels or field.is_late or field.name in grouped_by or names_lengths(field.name)
        if is_column and field.path and len(values) == len(trial.batch.indices) and not is_taken:
            found[field.name if isinstance(field.path[-1], str) else str(field)] = field
    return dict(list(found.items())[:_MOST_OTHER_FIELDS])
