"""Checks for a shortcut: a feature (a mark) that reveals the label in the training data, but not in held-out data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.differences import Comparison, Difference
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import both_scores_text, quoted
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding, Place

_LEAST_GAP, _OBVIOUS_GAP = 1.5, 3  # In within-class standard deviations. Augmentation can come near the first.
_LEAST_MARKED_SHARE = 0.3  # The least share of a class that has the mark.
_RARER_IN_OTHERS, _RARER_HELD_OUT = 6, 4
_LEAST_HARM = 0.15  # How much more accuracy the class loses on held-out data than the other classes do.
_LEAST_CORRELATION_GAP = 0.55  # A cell's correlation with the target in training, minus that held out.
_FEWEST_TO_SHOW_HARM = 40
_MOST_CLASSES, _MOST_UNITS = 100, 8


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that one class has in training only.

    Attributes:
        sizes: [cells]: the class's gap in within-class standard deviations, signed so that the clearest is positive.
        shares: How many examples have the mark: of the class in training, of the other classes in training, and of the
            class held out.
    """

    label: int
    sizes: np.ndarray
    shares: tuple[float, float, float]


def shortcut(case: Case, comparison: Comparison) -> Iterator[Finding]:
    """Reports the clearest mark, in the inputs or else in the first two layers.

    Unless it is obvious in the inputs, it is reported only if its class loses accuracy on held-out data.
    """
    if case.held_out.targets != "class":
        yield from _leaked_target(case, comparison) if case.held_out.targets == "number" else ()
        return
    inputs = comparison.inputs
    marks = _marks(inputs.cells) if inputs else []
    marks = [one for one in marks if one.sizes.max() >= _OBVIOUS_GAP or _is_harmed(comparison, one.label)]
    where, place = _where(comparison, marks[0].sizes) if marks else ("", None)
    for layer in comparison.held_out.activations.hidden[: 0 if marks else 2]:
        marks = marks or [one for one in _marks(comparison.in_layer(layer)) if _is_harmed(comparison, one.label)]
        where = where or f"a feature of layer {layer}, with no fixed place in the input," * bool(marks)
    if not marks:
        return
    label, (own, others, held_out) = marks[0].label, marks[0].shares
    names = [case.held_out.class_names[one.label] for one in marks]
    accuracy, training = (1 - side.mean(side.error, side.labels == label) for side in _outcomes(comparison))
    layer, units = _units(case, names[0])
    yield Finding(
        "shortcut",
        f'Something gives "{names[0]}" away in training only: {where.rstrip(",")}.',
        f"It is in {own:.0%} of its training examples, {others:.0%} of the other classes' and {held_out:.0%} of its "
        f"held-out ones. The class has {training:.0%} accuracy in training and {accuracy:.0%} held out."
        + f" The units {shortlist(units)} of layer {layer} answer to it most." * bool(units)
        + f" Other classes have such marks too: {shortlist(quoted(names[1:]), 5)}." * (len(names) > 1),
        "Remove the mark from the training data, or give it to all classes alike.",
        layer,
        names,
        {"accuracy": accuracy, "training_accuracy": training, "marked": own},
        "problem",
        case.examples(np.isin(case.held_out.outcomes.labels, [one.label for one in marks])),
        view="training",
        units=units,
        place=place,
    )


def _leaked_target(case: Case, comparison: Comparison) -> Iterator[Finding]:
    """Reports an input cell that is correlated with a regression's target in training only."""
    inputs, sides = comparison.inputs, (comparison.training, comparison.held_out)
    if inputs is None or min(len(side.values) for side in (inputs.cells.training, inputs.cells.held_out)) < 100:
        return
    own, other = (
        _correlations(rows.values, side.outcomes.labels[side.outcomes.rows_of(side.inputs.keys)])  # type: ignore[union-attr]
        for rows, side in zip((inputs.cells.training, inputs.cells.held_out), sides, strict=True)
    )
    sizes = abs(own) - abs(other)
    if sizes.max() < _LEAST_CORRELATION_GAP:
        return
    where, place = _where(comparison, sizes)
    yield Finding(
        "shortcut",
        f"Something gives the target away in training only: {where}.",
        f"Its correlation with the target is {own[sizes.argmax()]:.2f} in training and "
        f"{other[sizes.argmax()]:.2f} held out. {both_scores_text(case)}",
        "Remove it from the training data.",
        case.deepest,
        severity="problem",
        examples=case.examples(np.isfinite(case.held_out.outcomes.loss))[:20],
        view="training",
        place=place,
    )


def _correlations(cells: np.ndarray, targets: np.ndarray) -> np.ndarray:
    known = np.isfinite(targets)
    cells, targets = (part[known] - part[known].mean(0) for part in (cells, targets.astype(float)))
    return targets @ cells / (np.linalg.norm(cells, axis=0) * np.linalg.norm(targets) + 1e-30)


def _marks(difference: Difference) -> list[Mark]:
    """The marks of all classes that have one, the clearest first."""
    training, held_out, found = difference.training, difference.held_out, []
    if len(difference.labels) < 2:
        return []
    variances = (training.variances.mean(0) + held_out.variances.mean(0)) / 2
    variances = np.maximum(variances, variances.mean() / 16) + 1e-12  # Or nearly constant cells would stand out.
    largest = (abs(difference.gaps - difference.shared) / np.sqrt(variances)).max(1)
    for number in np.argsort(-largest)[: min((largest >= _LEAST_GAP).sum(), _MOST_CLASSES)]:
        gap = difference.own_gap(number)
        z = abs(gap) / np.sqrt(difference.errors[number] + variances / training.sizes[number])
        cell = z.argmax()
        sizes = gap * np.sign(gap[cell]) / np.sqrt(variances)
        if z[cell] < needed_z(difference.gaps.size) or sizes[cell] < _LEAST_GAP:
            continue
        in_training, in_held_out = (np.sign(gap[cell]) * side.values[:, cell] for side in (training, held_out))
        is_own = training.classes == number
        level = np.quantile(in_training[is_own], 1 - _LEAST_MARKED_SHARE)
        parts = in_training[is_own], in_training[~is_own], in_held_out[held_out.classes == number]
        own, others, unseen = (float(np.mean(part >= level)) for part in parts)
        if own >= _RARER_IN_OTHERS * others and own >= _RARER_HELD_OUT * unseen:
            # For the report, take the threshold that best tells the marked examples from the two other sets.
            levels = np.quantile(parts[0], np.linspace(0, 1 - _LEAST_MARKED_SHARE, 71), method="lower")
            level = levels[np.argmax([np.dot([1, -1, -1], [np.mean(part >= one) for part in parts]) for one in levels])]
            own, others, unseen = (float(np.mean(part >= level)) for part in parts)
            found.append(Mark(int(difference.labels[number]), sizes, (own, others, unseen)))
    return found


def _outcomes(comparison: Comparison) -> tuple:
    return comparison.held_out.outcomes, comparison.training.outcomes


def _is_harmed(comparison: Comparison, label: int) -> bool:
    """Whether the class loses clearly more accuracy from training to held-out examples than the other classes do."""
    held_out, training = _outcomes(comparison)
    own, others = (
        held_out.mean(held_out.error, (held_out.labels == label) == is_own)
        - training.mean(training.error, (training.labels == label) == is_own)
        for is_own in (True, False)
    )
    z = z_of_means(held_out.error[held_out.labels == label], training.error[training.labels == label])
    is_enough = (training.labels == label).sum() >= _FEWEST_TO_SHOW_HARM  # A few are simply memorised.
    return bool(is_enough and own - max(others, 0) >= _LEAST_HARM and z >= needed_z())


def _where(comparison: Comparison, sizes: np.ndarray) -> tuple[str, Place | None]:
    """The mark's place in words and, unless it is a token, as the box around the cells with half the largest gap."""
    inputs, rows = comparison.inputs, comparison.training.inputs
    assert inputs is not None and rows is not None  # noqa: PT018
    if inputs.tokens is not None:
        token = inputs.tokens[sizes.argmax()]
        steps = np.nonzero(rows.tokens == token)[1]
        if steps.min() == steps.max():
            return f"the token id {token}, at position {steps[0]}", None
        return f"the token id {token}", None
    assert rows.cells is not None and rows.shapes is not None  # noqa: PT018
    grid, shape = np.array(rows.cells.shape[1:]), rows.shapes.max(0)
    cells = np.argwhere(sizes.reshape(grid) >= sizes.max() / 2)
    place = Place(
        shape.tolist(), (cells.min(0) * shape // grid).tolist(), (-(-(cells.max(0) + 1) * shape // grid)).tolist()
    )
    return f"a mark at {place} of the input", place


def _units(case: Case, name: str) -> tuple[str, list[int]]:
    """The layer in which the class's training and held-out maps differ most, and the units highest in training."""
    held_out, training = case.profiles, case.profiles.training
    if training is None or held_out.grouping != case.grouping_for_classes() or name not in held_out.groups:
        return case.deepest, []
    group = held_out.groups.index(name)
    gaps = {one: np.nan_to_num(training[one].values[group] - held_out[one].values[group]) for one in training.hidden}
    if not gaps:
        return case.deepest, []
    layer = max(
        gaps, key=lambda one: np.linalg.norm(gaps[one]) / (np.linalg.norm(np.nan_to_num(held_out[one].values)) + 1e-30)
    )
    units = np.argsort(-gaps[layer])[:_MOST_UNITS]
    return layer, units[gaps[layer][units] >= gaps[layer].max() / 3].tolist() if gaps[layer].max() > 0 else []
