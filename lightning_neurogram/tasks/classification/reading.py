"""Finds a classifier's logits and labels in a trial.

The best evidence is a loss. Without one, an `argmax`, a comparison with the labels or the training step's loss is used,
and last the shape of the model's output.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from lightning_neurogram.capture.data.batches import Field, check_keys
from lightning_neurogram.capture.model.scoring_calls import Location, ScoringCall
from lightning_neurogram.capture.readout import Readout, named_fields
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError
from lightning_neurogram.tasks.classification.task import Classification, optional_method
from lightning_neurogram.tasks.label_fields import field_behind, likely_labels
from lightning_neurogram.tasks.trial import OtherTrials, Trial, are_equal

_LIKE_THE_INPUT = 0.8  # Targets that correlate with the input by more than this are a reconstruction's.


@dataclass(frozen=True)
class Reading:
    """A readout, and the logits that it finds in the trial."""

    readout: Readout
    logits: Tensor | None


def read_classifier(trial: Trial, task: Any, others: OtherTrials, needs_logits: bool = True) -> Reading:
    """Reads the trial as a classifier's. Other tasks start from this too, for the padding and the metadata.

    Args:
        task: The user's, or None. What it names overrides what the trial shows.
        needs_logits: Raise if the user passed a task and no logits are found.
    """
    base = Readout(count=len, reorders=trial.seen.reorders)
    if trial.route == "forward":
        reading = _from_forward(trial, base, trial.task_with_keys(task))
    else:
        reading = _from_step(trial, base, others)
    readout = reading.readout
    lengths, axis = trial.padding()
    if isinstance(task, Classification):
        check_keys(trial.content, task.target, task.length)
    if names_labels(task):
        readout = replace(
            readout,
            labels=task.targets,
            targets=None,
            has_decisions=False,
            description=f"{trial.route}, with your task",
        )
    if says(task, "length", "lengths") and optional_method(task, "lengths")(trial.content) is not None:
        lengths = task.lengths
    if task is not None and reading.logits is None and needs_logits:
        raise NeurogramError(_no_logits(trial))
    if readout.labels is not None and readout.labels(trial.content) is None:
        readout = replace(readout, labels=None)
    metadata = named_fields if task is None else optional_method(task, "metadata")
    is_confirmed = readout.is_confirmed or task is not None
    readout = replace(readout, lengths=lengths, padded_axis=axis, metadata=metadata, is_confirmed=is_confirmed)
    return Reading(replace(readout, count=trial.example_counter(readout.labels)), reading.logits)


def width_of(logits: Tensor, examples: int) -> int | None:
    """The number of outputs per example, if the tensor has a classifier's shape; otherwise None."""
    if logits.numel() == examples or (examples == 1 and logits.ndim == 1):
        return logits.numel() // examples
    if logits.shape[:1] == (examples,) and sum(size > 1 for size in logits.shape[1:]) == 1:
        return logits.numel() // examples
    return None


def names_labels(task: Any) -> bool:
    """Whether the user's task says where the labels are."""
    return says(task, "target", "targets")


def says(task: Any, key: str, method: str) -> bool:
    """Whether the user's task sets the argument `key`, overrides `method`, or is a class of their own."""
    if not isinstance(task, Classification):
        return task is not None
    return getattr(task, key) is not None or getattr(type(task), method) is not getattr(Classification, method)


def _from_forward(trial: Trial, base: Readout, task: Any) -> Reading:
    labels: Any = task.targets
    source = ""
    if type(task) is Classification and task.target is not None:
        source = f", with the labels of batch[{task.target!r}]"
    return _from_outputs(trial, replace(base, labels=labels, description=f"forward{source}"))


def _from_outputs(trial: Trial, readout: Readout) -> Reading:
    """Takes the last output that has a classifier's shape. A softmax or a sigmoid confirms that it is logits."""
    fitting = [output for output in trial.outputs() if width_of(output.tensor, trial.examples)]
    if not fitting:
        return Reading(readout, None)
    location, position, logits = fitting[-1]
    is_squashed = trial.seen.provenance[logits].probabilities or any(
        are_equal(logits, one) for one in trial.seen.squashed
    )
    is_log_probability = (
        logits.ndim == 2 and logits.shape[1] > 1 and bool(logits.float().logsumexp(1).abs().max() < 1e-2)
    )
    is_confirmed = (is_squashed and not trial.has_the_inputs_size(logits)) or is_log_probability
    return Reading(replace(readout, logits=location, position=position, is_confirmed=is_confirmed), logits)


def _from_step(trial: Trial, base: Readout, others: OtherTrials) -> Reading:
    argmaxes = [call for call in trial.seen.calls if call.location.kind == "argmax" and _is_prediction(trial, call)]
    if losses := _class_losses(trial, others):
        reading = _from_loss(trial, base, losses, argmaxes)
        return _with_own_rule(trial, reading, reading.readout.labels)
    return _from_step_without_loss(trial, base, others, argmaxes)


def _from_step_without_loss(trial: Trial, base: Readout, others: OtherTrials, argmaxes: list[ScoringCall]) -> Reading:
    """The logits are what the step takes the `argmax` of, or else what the training step gives to its loss.

    The labels are what the step compares its predictions with, or else the field behind that loss's targets.
    """
    training = others.training_step() if trial.route != "training_step" else None
    training_loss = training and next(iter(_class_losses(training, OtherTrials())), None)
    logits: tuple[Location, Tensor] | None = None
    labels: Field | None = None
    if training and training_loss:
        labels = field_behind(training, training_loss.targets) if training_loss.targets is not None else None
        same_width = [call for call in argmaxes if call.predictions.numel() == training_loss.predictions.numel()]
        logits = _same_site(trial, training, training_loss.predictions)
        argmaxes = same_width or ([] if logits else argmaxes)
    if argmaxes:
        logits = argmaxes[0].location, argmaxes[0].predictions
    comparison, labels_of_loss = _comparison(trial) if logits else None, labels
    readout = replace(base, loss=training_loss.loss if training_loss else None)
    if comparison is not None:
        call, side = comparison
        labels = field_behind(trial, (call.predictions, call.targets)[side])  # type: ignore[arg-type]
        readout = replace(readout, targets=call.location, target_side=side)
    elif labels is None and not training_loss:
        labels = likely_labels(trial)
    source = "that it compares its predictions with" if comparison and not labels else f"of {labels}"
    described = f"{trial.route}, with the labels {source}" if comparison or labels else trial.route
    readout = replace(readout, labels=labels, description=described)
    if logits is not None:
        readout = replace(readout, logits=logits[0], is_confirmed=bool(training_loss or comparison))
        return _with_own_rule(trial, Reading(readout, logits[1]), labels_of_loss)
    reading = _from_outputs(trial, readout)
    has_other_loss = any(call.loss for one in (trial, training) if one for call in one.seen.calls)
    if has_other_loss and not reading.readout.is_confirmed:  # The step trains its output for something else.
        return replace(reading, readout=replace(reading.readout, loss="regression"))
    return reading


def _from_loss(trial: Trial, base: Readout, losses: list[ScoringCall], argmaxes: list[ScoringCall]) -> Reading:
    """Picks one of the step's losses: that of the tensor whose `argmax` the step takes, or else the deepest.

    If the step takes the `argmax` of another tensor of a loss's size, such as an ensemble's mean, that is the logits.
    """
    agreeing = (loss for loss in losses for argmax in argmaxes if are_equal(loss.predictions, argmax.predictions))
    loss = scored = next(agreeing, None)
    if loss is None or scored is None:
        pairs = ((a, b) for a in losses for b in argmaxes if a.predictions.numel() == b.predictions.numel())
        deepest = max(reversed(losses), key=lambda one: trial.seen.provenance[one.predictions].upstream.bit_count())
        loss, scored = next(pairs, (deepest, deepest))
    assert loss.targets is not None
    labels = field_behind(trial, loss.targets)
    description = f"{trial.route}, with the labels of its {loss.function}" + (f" ({labels})" if labels else "")
    if len(losses) > 1 and not argmaxes:
        description += f", on the deepest of {len(losses)} outputs"
    found = replace(base, logits=scored.location, targets=loss.location, labels=labels, loss=loss.loss)
    return Reading(replace(found, is_confirmed=True, description=description), scored.predictions)


def _with_own_rule(trial: Trial, reading: Reading, labels_of_loss: Any) -> Reading:
    """Adapts the reading to a step that compares the labels with something other than the logits' `argmax`.

    If that is the `argmax` plus a constant, the labels are shifted to match. If it is anything else, such as a
    threshold's result, it is taken as the predictions. `labels_of_loss` reads the labels of the loss, if there is one.
    """
    readout, logits = reading.readout, reading.logits
    if (found := _comparison(trial)) is None or logits is None:
        return reading
    call, side = found
    assert call.targets is not None
    decided, wanted = (call.targets, call.predictions) if side == 0 else (call.predictions, call.targets)
    labels = field_behind(trial, wanted)
    if wanted.numel() != trial.examples or (
        labels and isinstance(labels_of_loss, Field) and labels.path != labels_of_loss.path
    ):
        return reading
    if trial.seen.provenance[decided].is_argmax:
        shifts = (decided.flatten().cpu() - logits.reshape(trial.examples, -1).argmax(1).cpu()).unique().tolist()
        if readout.targets != call.location or len(shifts) != 1:
            return reading
        offset = -int(shifts[0])
        readout = replace(readout, target_offset=offset, labels=field_behind(trial, wanted, offset))
        return replace(reading, readout=readout)
    description = f"{trial.route}, with the labels and the predictions that it compares"
    own = replace(readout, targets=call.location, target_side=side, labels=labels, description=description)
    is_loss_of_these = logits.numel() == trial.examples or (labels is not None and labels == labels_of_loss)
    return replace(reading, readout=replace(own, has_decisions=True, loss=own.loss if is_loss_of_these else None))


def _class_losses(trial: Trial, others: OtherTrials) -> list[ScoringCall]:
    """The step's classification losses that have one prediction per example, and labels from the batch."""
    found = []
    for call in trial.seen.calls:
        if call.loss not in ("classes", "binary") or call.targets is None or not _is_prediction(trial, call):
            continue
        facts = trial.seen.provenance[call.targets]
        if facts.learned or facts.made_up or call.targets.numel() not in (trial.examples, call.predictions.numel()):
            continue
        if not trial.is_like_the_input(call.targets, _LIKE_THE_INPUT) and not _is_contrastive(trial, call, others):
            found.append(call)
    return found


def _is_prediction(trial: Trial, call: ScoringCall) -> bool:
    """Whether the call's first argument was computed by the model, and has a classifier's shape."""
    facts = trial.seen.provenance
    is_given = any(call.predictions is values for values in trial.seen.batch.values())
    # A tensor that is neither traced nor part of the batch may come from compiled code.
    is_learned = facts[call.predictions].learned or not (call.predictions in facts or is_given)
    return is_learned and width_of(call.predictions, trial.examples) is not None


def _is_contrastive(trial: Trial, call: ScoringCall, others: OtherTrials) -> bool:
    """Whether the loss's classes are the batch's own examples. Their number then changes with the batch size."""
    assert call.targets is not None
    if call.predictions.numel() // trial.examples % trial.examples or call.loss != "classes" or trial.examples == 1:
        return False
    if (smaller := others.smaller_batch()) is None:
        return call.targets.flatten().tolist() == list(range(trial.examples))
    again = next((other for other in smaller.seen.calls if other.location == call.location), call)
    return again.predictions.shape[1:] != call.predictions.shape[1:]


def _same_site(trial: Trial, training: Trial, logits: Tensor) -> tuple[Location, Tensor] | None:
    """Finds in `trial` the module or output that gave `logits` to the loss in the `training` trial."""
    own = {seen.site.name: seen.tensor for seen in trial.seen.sightings}
    for seen in training.seen.sightings:
        name = seen.site.name
        if name in own and own[name].numel() == logits.numel() and are_equal(seen.tensor, logits):
            return Location("site", name), own[name]
    if trial.outputs() and training.outputs() and are_equal(training.outputs()[-1].tensor, logits):
        location, position, output = trial.outputs()[-1]
        return (location, output) if not position and output.numel() == logits.numel() else None
    return None


def _comparison(trial: Trial) -> tuple[ScoringCall, int] | None:
    """The step's first `==` of predictions with values from the batch, and which side the batch's are on: 0 or 1."""
    for call in trial.seen.calls:
        if call.location.kind == "comparison" and call.targets is not None and len(call.targets) == trial.examples:
            sides = [trial.seen.provenance[side] for side in (call.predictions, call.targets)]
            if sides[0].learned != sides[1].learned and not any(side.made_up for side in sides):
                return call, int(sides[0].learned)
    return None


def _no_logits(trial: Trial) -> str:
    if not (outputs := trial.outputs()):
        return f"Found no logits in the model's output, a {type(trial.returned).__name__}. {ADAPTER_HELP}"
    return (
        f"The model's output for {trial.examples} examples has the shape {list(outputs[-1].tensor.shape)}, not "
        f"[examples, classes]. For one prediction per pixel or token, pass task=Positions(); per frame, Frames(). "
        f"{ADAPTER_HELP}"
    )
