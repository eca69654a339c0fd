"""Recognises in a trial a model that predicts no classes, and finds its labels and its reconstruction, if any."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.data.labels import as_array, label_form
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.tasks.classification.reading import Reading, names_labels, read_classifier
from lightning_neurogram.tasks.label_fields import likely_labels
from lightning_neurogram.tasks.regression_pairs import pairs_in
from lightning_neurogram.tasks.trial import OtherTrials, Trial

_MOST_LABEL_COLUMNS = 64  # A wider field is taken for a second input.


def read_features(trial: Trial, task: Any, others: OtherTrials) -> Readout | None:
    """A readout without logits. None if the user passed no `task` and the model may be a classifier."""
    reading = read_classifier(trial, task, others, needs_logits=False)
    if task is None and not _predicts_no_classes(trial, reading, others):
        return None
    labels = task.targets if names_labels(task) else _label_field(trial)
    source = "" if labels is None else f", with the labels of {'your task' if names_labels(task) else labels}"
    return replace(
        reading.readout, logits=None, targets=None, has_decisions=False, loss=None, labels=labels,
        is_confirmed=False, description=trial.route + source,
    )  # fmt: skip


def read_reconstruction(trial: Trial, base: Readout) -> Readout | None:
    """A readout of an autoencoder's output and what it should equal. If that has no `targets`, they are the input."""
    base = replace(base, labels=None, loss="regression")
    for pair in pairs_in(trial):
        if pair.targets.shape[:1] == (trial.examples,) and pair.targets.numel() == pair.predictions.numel():
            return replace(base, logits=pair.location, targets=pair.location, target_side=pair.target_side)
    for location, position, output in trial.outputs()[-1:]:
        if trial.is_like_the_input(output):
            return replace(base, logits=location, position=position)
    return None


def _predicts_no_classes(trial: Trial, reading: Reading, others: OtherTrials) -> bool:
    readout = reading.readout
    if readout.targets is not None or readout.loss in ("classes", "binary"):
        return False
    if reading.logits is None or readout.loss == "regression" or trial.is_like_the_input(reading.logits):
        return True
    field = _label_field(trial)
    labels = field if trial.route != "forward" or readout.labels is None else readout.labels
    if labels is None or label_form(as_array(labels(trial.content))) is None:
        return not others.wants_predictions or bool(pairs_in(trial))
    # The output could be logits and the batch has labels. It is no classifier only if neither step uses them.
    training = trial if trial.route == "training_step" else others.training_step()
    return bool(
        training and training.seen.ran_model and field and not training.was_used(field) and not trial.was_used(field)
    )


def _label_field(trial: Trial) -> Field | None:
    """The likeliest field of labels, unless it holds dataset indices, only negative placeholders, or another input."""
    if (found := likely_labels(trial)) is None:
        return None
    values = as_array(found(trial.content))
    is_index = len(values) > 2 and np.array_equal(values, trial.batch.indices) and values.max() >= len(values)
    is_wide = values.ndim > 1 and values.shape[1] > _MOST_LABEL_COLUMNS
    return None if is_index or is_wide or values.max() < 0 or label_form(values) is None else found
