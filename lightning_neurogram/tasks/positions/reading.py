"""Finds per-position logits and labels in a trial: from a loss, or else from an output and a field that fits it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.model.scoring_calls import ScoringCall
from lightning_neurogram.capture.readout import Reader, Readout
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.classification.reading import names_labels, read_classifier, width_of
from lightning_neurogram.tasks.guessing import TARGET_NAMES
from lightning_neurogram.tasks.positions.grids import starts_of
from lightning_neurogram.tasks.positions.predictions import LogitsFormat, unflattened
from lightning_neurogram.tasks.positions.task import Positions
from lightning_neurogram.tasks.regression_pairs import pairs_in
from lightning_neurogram.tasks.trial import OtherTrials, Trial, are_equal

_CAUSAL_CLASS = re.compile(r"CausalLM|LMHeadModel")
_MASK_NAMES = ("mask", "masks", "seg", "segmentation", "tags", "ner_tags")


@dataclass(frozen=True, eq=False)
class PositionReading:
    """A readout, and what it finds in the trial.

    Attributes:
        logits: As the step has them.
        arranged: The logits as [examples, outputs, *positions].
        labels: In the same order, with or without the axis of outputs.
    """

    readout: Readout
    form: LogitsFormat
    logits: Tensor
    arranged: Tensor
    labels: Tensor


@dataclass(frozen=True)
class NextTokens:
    """Reads a language model's labels: for each token, the next. The last gets -1 if `keeps_length`, or is dropped."""

    tokens: Reader
    keeps_length: bool = True

    def __call__(self, batch: Any) -> Tensor:
        return self.shifted(self.tokens(batch))

    def shifted(self, tokens: Tensor) -> Tensor:
        return F.pad(tokens[:, 1:], (0, int(self.keeps_length)), value=-1)

    def __str__(self) -> str:
        return f"the next tokens of {self.tokens}"


def read_positions(trial: Trial, task: Positions | None, others: OtherTrials) -> PositionReading | None:
    """None if the trial shows no labels per position. `task` is the user's, if they passed one."""
    base = read_classifier(trial, task, OtherTrials(smaller_batch=others.smaller_batch), needs_logits=False).readout
    if task is None and base.targets is not None and base.loss in ("classes", "binary"):
        return None
    named = task.targets if task is not None and names_labels(task) else None
    base = replace(base, position=0, targets=None, labels=None, loss=None, has_decisions=False, is_confirmed=True)
    base = replace(base, target_side=1, target_offset=0)
    found = None if named else _from_a_loss(trial, base, others)
    if found is None and (task is not None or not pairs_in(trial)):
        found = _from_an_output(trial, base, named)
    elif found is not None and found.form.outputs == 1:  # A focal loss may take the classes one by one.
        whole = _from_an_output(trial, base, None)
        found = whole if whole and whole.form.outputs > 1 else found
    if found is None and task is not None and trial.route == "forward":
        raise NeurogramError(
            "Positions needs logits for each pixel or token, and labels of that shape in the batch. Name those, "
            'as in task=Positions(target="mask").'
        )
    if found is None or task is None or task.ignore is None:
        return found
    return replace(found, form=replace(found.form, ignored=(*found.form.ignored, task.ignore)))


def _from_a_loss(trial: Trial, base: Readout, others: OtherTrials) -> PositionReading | None:
    """From a class loss at each position. Of several, the one on the deepest output counts, and then the largest."""
    facts = trial.seen.provenance
    found = [(call, form) for call in trial.seen.calls if (form := _form_of_loss(trial, call, others))]
    if not found:
        return None
    call, form = max(
        found, key=lambda one: (facts[one[0].predictions].upstream.bit_count(), one[0].predictions.numel())
    )
    assert call.targets is not None
    described = f"{trial.route}, with the labels of its {call.function} at each position"
    readout = replace(base, logits=call.location, targets=call.location, loss=call.loss, description=described)
    return PositionReading(readout, form, call.predictions, *form.arranged(call.predictions, call.targets, call.grid))


def _from_an_output(trial: Trial, base: Readout, named: Reader | None) -> PositionReading | None:
    """From an output and a field that fit, as under a Dice loss. `named` reads the labels, if the user said where."""
    for location, position, logits in reversed(trial.outputs()):
        if logits.ndim < 3 or width_of(logits, trial.examples) or len(logits) != trial.examples:
            continue
        axis = _class_axis(trial, logits)
        form = LogitsFormat(1 if axis is None else logits.shape[axis], axis)
        for read in [named] if named else _label_fields(trial, logits):
            if (fitting := _as_labels(trial, form, logits, read, is_named=named is not None)) is not None:
                form, read = fitting
                source = "your task" if named else read
                described = f"{trial.route}, with a label at each position from {source}"
                readout = replace(base, logits=location, position=position, labels=read, description=described)
                raw = PositionReading(
                    readout, form, logits, *form.arranged(logits, torch.as_tensor(read(trial.content)), None)
                )
                return raw if named else _as_the_step_has_them(trial, raw)
    return None


def margins_of(trial: Trial, found: PositionReading) -> tuple[int, int]:
    """How many steps of the model's output the step cut off before and after those that it scores.

    A language model's step, for one, drops the last. The cut is found by comparing the first four classes' logits.
    """
    scored = found.arranged[:, :4].mT if found.arranged.ndim == 3 else None
    for seen in reversed(trial.seen.sightings) if scored is not None else ():
        axes = trial.seen.axes_of(seen.tensor) if seen.tensor.ndim == 3 else None
        if scored is not None and axes and seen.tensor.shape[axes[1]] == found.form.outputs:
            whole, steps = seen.tensor.permute(axes)[:, :4].mT, scored.shape[1]
            for start in range(whole.shape[1] - steps + 1):
                if are_equal(whole[:, start : start + steps], scored):
                    return start, whole.shape[1] - steps - start
    return 0, 0


def crop_of(trial: Trial, found: PositionReading) -> float | None:
    """For a step that pads its images and crops the output: the share of the padding that lies before the labels.

    That is 0, 0.5 or 1. It is NaN if the step crops in some other way, and None if it does not crop.
    """
    grid, given = found.arranged.shape[2:], trial.seen.input
    for _, _, output in trial.outputs()[:1] if len(grid) > 1 and given is not None else ():
        span = output.shape[-len(grid) :]
        is_larger = span != grid and all(whole >= part for whole, part in zip(span, grid, strict=True))
        if is_larger and output.shape[:2] == found.arranged.shape[:2]:
            for share in (0, 0.5, 1):
                starts = starts_of(tuple(span), tuple(grid), share)
                window = output
                for axis, (start, size) in enumerate(zip(starts, grid, strict=True), 2):
                    window = window.narrow(axis, start, size)
                if are_equal(window, found.arranged):
                    return share if given is not None and given.shape[-len(grid) :] == span else torch.nan
            if output.untyped_storage().data_ptr() == found.arranged.untyped_storage().data_ptr():
                return torch.nan
    return None


def token_field(trial: Trial, found: PositionReading) -> tuple[Field, NextTokens | None, list[int]] | None:
    """How to read the labels without running the model: the field, its shift if any, and the padding token if any."""
    labels = found.form.labels(found.labels)
    for field, values in trial.fields.items():
        if not isinstance(values, Tensor) or values.ndim != 2 or values.is_floating_point():
            continue
        for shift in (None, NextTokens(field), NextTokens(field, keeps_length=False)):
            own = found.form.labels(shift.shifted(values) if shift else values).to(labels.device)
            if own.shape == labels.shape and bool(((own == labels) | (labels < 0)).all()):
                ignored = own[(labels < 0) & (own >= 0)].unique().tolist()
                if not any(token in labels for token in ignored) and len(ignored) <= 1:  # Padding is one token.
                    return field, shift, ignored
    return None


def predicts_tokens(trial: Trial, found: PositionReading) -> bool:
    """Whether it is a language model: it has a softmax over as many outputs as one of its embeddings has tokens."""
    tables = (module for module in trial.seen.tree.paths if isinstance(module, nn.Embedding))
    reads_tokens = trial.seen.input is not None and found.arranged.ndim == 3 and found.form.outputs > 2
    has_vocabulary = any(table.num_embeddings == found.form.outputs for table in tables)
    return reads_tokens and has_vocabulary and not found.form.multilabel


def decoder_inputs(trial: Trial, found: PositionReading) -> int:
    """A bit mask over `trial.fields` of an encoder-decoder's decoder tokens; 0 for any other model.

    They are the tokens, about as many as the labels, that the logits depend on and the first activation does not.
    """
    facts, steps = trial.seen.provenance, found.arranged.shape[2:]
    early = next((seen.facts.sources for seen in trial.seen.sightings if seen.site.activation), -1)
    late, bits = facts[found.logits].sources & ~early, 0
    for bit, values in enumerate(trial.fields.values()):
        is_tokens = isinstance(values, Tensor) and values.ndim == 2 and not values.is_floating_point()
        if late >> bit & 1 and is_tokens and len(steps) == 1 and values.max() > 1:
            bits |= any(abs(size - steps[0]) <= 1 for size in values.shape) << bit
    return bits


def _as_the_step_has_them(trial: Trial, raw: PositionReading) -> PositionReading | None:
    """Prefers the labels that the step passes to `one_hot`, or multiplies its output by, to the batch's `raw` ones.

    The two differ if the step rescales or shifts its masks, as from 0 and 255 to 0 and 1.
    """
    facts, form, found = trial.seen.provenance, raw.form, []
    for call in trial.seen.calls:
        side = int(facts[call.predictions].learned)
        labels = (call.predictions, call.targets)[side]
        if call.location.kind not in ("one_hot", "product") or labels is None or facts[labels].learned:
            continue
        if call.location.kind == "one_hot":
            fits = labels.numel() * form.outputs == raw.logits.numel()
        else:
            fits = _is_weighed_by(trial, call, labels, raw)
        if fits and facts[labels].sources:
            readout = replace(raw.readout, targets=call.location, target_side=side, labels=None)
            readout = replace(
                readout, description=f"{trial.route}, with a label at each position from its {call.location.kind}"
            )
            found.append(replace(raw, readout=readout, labels=form.arranged(raw.logits, labels, None)[1]))
    given = form.labels(raw.labels)
    # A loss without an `ignore_index` sets ignored labels to 0 and masks them out. The raw labels are then the truth.
    if not found or any(are_equal(one.labels, given.clamp(min=0)) for one in found):
        return None if form.outputs == 1 and not found and raw.labels.max() > 1 and 1 not in given else raw
    return found[-1]


def _is_weighed_by(trial: Trial, call: ScoringCall, labels: Tensor, raw: PositionReading) -> bool:
    """Whether the call multiplies a single output by a mask of 0 and 1, as a Dice loss of one class does."""
    has_output = any(
        trial.seen.provenance[side].learned for side in (call.predictions, call.targets) if side is not None
    )
    is_binary = bool(((labels == 0) | (labels == 1)).all())
    return raw.form.outputs == 1 and has_output and labels.numel() == raw.logits.numel() and is_binary


def _form_of_loss(trial: Trial, call: ScoringCall, others: OtherTrials) -> LogitsFormat | None:
    """The format of the call's logits, if it is a class loss at each position with labels from the batch."""
    facts, targets = trial.seen.provenance, call.targets
    if call.loss not in ("classes", "binary") or targets is None or not facts[call.predictions].learned:
        return None
    logits, is_binary = unflattened(call.predictions, call.grid), call.loss == "binary"
    if facts[targets].learned or facts[targets].made_up or logits.ndim < 3 or width_of(logits, trial.examples):
        return None
    if is_binary and not _is_a_mask(trial, targets):
        return None
    axis = _class_axis(trial, logits) if is_binary else -1 if call.grid or call.classes_last else 1
    is_time_first = _is_time_first(trial, call, logits if axis is None else logits.select(axis, 0), others)
    if is_time_first is None:
        return None
    was_squashed = any(one.data_ptr() == logits.data_ptr() for one in trial.seen.squashed)
    are_probabilities = call.function == "binary_cross_entropy" and not was_squashed
    outputs = 1 if axis is None else logits.shape[axis]
    return LogitsFormat(
        outputs, axis, is_time_first, is_binary, are_probabilities, (call.ignored,) * (call.ignored >= 0)
    )


def _is_time_first(trial: Trial, call: ScoringCall, positions: Tensor, others: OtherTrials) -> bool | None:
    """Whether the examples are on the second axis; None if on neither. If both fit, a smaller batch decides."""
    fits = [size == trial.examples for size in positions.shape[: 2 if positions.ndim == 2 else 1]]
    if fits == [True, True] and (smaller := others.smaller_batch()) is not None:
        again = next((other for other in smaller.seen.calls if other.location == call.location), call)
        return len(unflattened(again.predictions, again.grid)) != smaller.examples
    return fits.index(True) == 1 if any(fits) else None


def _class_axis(trial: Trial, logits: Tensor) -> int | None:
    """None if the logits have the input's positions and no further axis."""
    given, axis = trial.seen.input, trial.seen.provenance[logits].unit_axis
    if given is not None and given.is_floating_point() and logits.shape[1:] == given.shape[2:]:
        return None
    return axis or (1 if logits.ndim > 3 else -1)


def _is_a_mask(trial: Trial, targets: Tensor) -> bool:
    """Whether the targets take at most three values, and are not made from the input as an autoencoder's are."""
    facts, given = trial.seen.provenance, trial.seen.input
    if given is not None and (facts[targets].sources & facts[given].sources or are_equal(targets, given)):
        return False
    return len(targets.unique()) <= 3


def _label_fields(trial: Trial, logits: Tensor) -> Iterator[Reader]:
    """The fields that may be the labels, those named like them first. Of inputs, only a language model's."""
    read = 0
    for seen in trial.seen.sightings:
        read |= seen.facts.sources
    tensors = [(bit, field) for bit, (field, values) in enumerate(trial.fields.items()) if isinstance(values, Tensor)]

    def is_named(field: Field) -> bool:
        return field.name in (*TARGET_NAMES, *_MASK_NAMES)

    def is_encoded(field: Field) -> bool:
        return field.is_late and trial.fields[field].numel() == logits.numel()

    for bit, field in sorted(tensors, key=lambda one: not (is_named(one[1]) or is_encoded(one[1]))):
        is_meant = (
            is_named(field)
            or field.is_late
            or trial.was_used(field)
            or (trial.route == "forward" and field.name.isdecimal())
        )
        if is_meant and not read >> bit & 1:
            yield field
    if any(_CAUSAL_CLASS.search(type(module).__name__) for module in trial.seen.tree.paths):
        yield from (field for _, field in tensors if field.name == "input_ids")


def _as_labels(
    trial: Trial, form: LogitsFormat, logits: Tensor, read: Reader, is_named: bool
) -> tuple[LogitsFormat, Reader] | None:
    """If what `read` gives can be the labels of these logits: the format and the reader to use for them."""
    targets, given = read(trial.content), trial.seen.input
    if not isinstance(targets, Tensor) or targets.ndim < 2 or len(targets) != trial.examples:
        return None
    is_whole = not targets.is_floating_point() or bool((targets == targets.round()).all())
    if targets.numel() == logits.numel() and (is_named or (is_whole and _is_a_mask(trial, targets))):
        counts = form.arranged(logits, targets, None)[1].sum(1)
        is_one_hot = form.outputs > 1 and bool(counts.max() == 1 and counts.float().mean() > 0.5)
        return replace(form, has_sigmoids=not is_one_hot), read
    if targets.numel() * form.outputs != logits.numel() or form.outputs == 1 or not is_whole:
        return None
    has_tokens = given is not None and given.shape == targets.shape and not given.is_floating_point()
    is_unshifted = has_tokens and bool(((targets == given) | (targets < 0)).all())  # As Hugging Face's labels are.
    return form, NextTokens(read) if is_unshifted else read
