"""Finds a regression's predictions and targets in a trial: from its loss, or else from an output and a field."""

from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.data.labels import as_array, label_form
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.classification.reading import names_labels, read_classifier
from lightning_neurogram.tasks.label_fields import likely_labels
from lightning_neurogram.tasks.regression.task import Regression
from lightning_neurogram.tasks.regression_pairs import Pair, pairs_in
from lightning_neurogram.tasks.trial import OtherTrials, Trial, are_equal


class RegressionReading(NamedTuple):
    """A readout, and the predictions and targets that it finds in the trial."""

    readout: Readout
    predictions: Tensor
    targets: Tensor


def read_regression(trial: Trial, task: Regression | None, others: OtherTrials) -> RegressionReading | None:
    """None if the trial shows no regression. `task` is the user's, if they passed one."""
    classifier = read_classifier(trial, task, others, needs_logits=False).readout
    if task is None and (classifier.loss in ("classes", "binary") or classifier.targets is not None):
        return None
    base = replace(classifier, logits=None, position=0, targets=None, has_decisions=False, loss="regression")
    found = None if names_labels(task) else _from_pair(trial, base, task is not None)
    found = found or _from_output(trial, base, task, others)
    if found is None and task is not None and trial.route == "forward":
        raise NeurogramError(
            "Found no targets in the batch that are as many as the model's outputs. Name them, as in "
            "task=Regression(target=1)."
        )
    if found is not None and task is None and classifier.is_confirmed and label_form(as_array(found.targets)):
        return None  # A classifier that is trained by a squared error.
    return found


def _from_pair(trial: Trial, base: Readout, is_users_task: bool) -> RegressionReading | None:
    pair = _first_pair(trial, is_users_task)
    if pair is None:
        return None
    labels = _field_equal_to(trial, pair.targets)
    described = f"{trial.route}, with the targets of its {pair.function}" + (f" ({labels})" if labels else "")
    found = replace(base, logits=pair.location, targets=pair.location, target_side=pair.target_side, labels=labels)
    return RegressionReading(replace(found, is_confirmed=True, description=described), pair.predictions, pair.targets)


def _first_pair(trial: Trial, is_users_task: bool) -> Pair | None:
    """The first with targets for each example. Images, noise and the input count only if the user chose the task."""
    for pair in pairs_in(trial):
        is_per_example = pair.targets.shape[:1] == (trial.examples,) or pair.targets.ndim == 1
        is_image = pair.targets.ndim > 3 and pair.targets.shape[2:].numel() > 1
        is_suitable = is_users_task or not (
            is_image or trial.seen.provenance[pair.targets].noisy or trial.is_like_the_input(pair.targets)
        )
        if is_per_example and is_suitable and not pair.targets.numel() % trial.examples:
            return pair
    return None


def _from_output(trial: Trial, base: Readout, task: Any, others: OtherTrials) -> RegressionReading | None:
    """For code that computes no error: the last output that has as many numbers as the targets."""
    labels: Any = base.labels if trial.route == "forward" or names_labels(task) else None
    training = others.training_step() if labels is None and trial.route != "training_step" else None
    training_pair = training and _first_pair(training, task is not None)
    is_confirmed = task is not None
    if training and training_pair:
        labels = _field_equal_to(training, training_pair.targets)
        is_confirmed |= any(are_equal(output.tensor, training_pair.predictions) for output in training.outputs())
    elif labels is None and task is not None:
        labels = likely_labels(trial)
    values = None if labels is None else labels(trial.content)
    if not isinstance(values, Tensor):
        return None
    if task is None and not training_pair and not _look_like_regression_targets(trial, values):
        return None
    for location, position, output in reversed(trial.outputs()):
        if output.numel() == values.numel():
            is_field = isinstance(labels, Field)
            described = f"{trial.route}, with the targets of {labels}" if is_field else base.description
            found = replace(base, logits=location, position=position, labels=labels, description=described)
            return RegressionReading(replace(found, is_confirmed=is_confirmed), output, values)
    return None


def _look_like_regression_targets(trial: Trial, values: Tensor) -> bool:
    """Whether they are floats that are no class labels, no images and no copy of the input."""
    # For a model with one output, whole numbers above 1 are counts and not classes.
    are_classes = label_form(as_array(values)) and not (values.numel() == trial.examples and values.max() > 1)
    return not (are_classes or values.ndim > 3 or trial.is_like_the_input(values)) and values.is_floating_point()


def _field_equal_to(trial: Trial, targets: Tensor) -> Field | None:
    tensors = ((field, values) for field, values in trial.fields.items() if isinstance(values, Tensor))
    return next((field for field, values in tensors if are_equal(values, targets)), None)
