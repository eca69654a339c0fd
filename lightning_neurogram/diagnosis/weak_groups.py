"""Checks for classes and metadata groups on which the model does far worse than on the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.calibration import wilson_upper
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import quoted, score_text
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

_FEWEST, _MOST_VALUES = 10, 64
_PROBLEM_GAP, _NOTE_GAP = 0.12, 0.05  # How much lower a metadata group's accuracy is than expected.
_PROBLEM_RATIO, _NOTE_RATIO = 2, 1.5  # For a regression, its error over the expected one.
_PROBLEM_SHARE, _NOTE_SHARE = 0.08, 0.5  # A class's accuracy over that of the median class.
_RARE = 0.5  # A class is rare below this share of the median class's examples.
_MISSING = 1 / 12  # A class is missing if its share in training, over its held-out share, is below this.


@dataclass(frozen=True, eq=False)
class WeakValue:
    """A value of a metadata field whose examples do worse than others.

    Attributes:
        members: Marks its examples among the held-out outcomes.
        error: Their mean error.
        expected: The mean error of other examples of the same classes.
    """

    field: str
    name: str
    members: np.ndarray
    error: float
    expected: float
    is_problem: bool


def weak_values(case: Case) -> list[WeakValue]:
    """The weak values of all metadata fields and other batch columns, the weakest first."""
    outcomes, names = case.held_out.outcomes, case.held_out.attribute_names
    fields = {name: np.unique(codes) for name, codes in (outcomes.attributes | outcomes.other_fields).items()}
    fields = {name: values for name, values in fields.items() if name in names or len(values) <= _MOST_VALUES}
    scored, z, found = ~np.isnan(outcomes.error), needed_z(sum(map(len, fields.values()))), []
    classes = outcomes.labels.clip(min=0) if case.held_out.targets == "class" else np.zeros(len(outcomes), int)
    errors = np.nan_to_num(outcomes.error)
    sizes, totals = np.bincount(classes, scored), np.bincount(classes, errors)
    for field, values in fields.items():
        codes = (outcomes.attributes | outcomes.other_fields)[field]
        for value in values[values >= 0] if field in names else values:
            members = scored & (codes == value)
            if min(members.sum(), (scored & ~members).sum()) < _FEWEST:
                continue
            # A group that merely has the hard classes is not weak, so examples are compared within their class.
            others = sizes - np.bincount(classes[members], minlength=len(sizes))
            theirs = totals - np.bincount(classes[members], errors[members], len(sizes))
            usual = np.where(others >= _FEWEST, theirs / others.clip(min=1), totals / sizes.clip(min=1))[classes]
            error, expected = float(errors[members].mean()), float(usual[members].mean())
            if case.held_out.targets == "number":
                is_notable, is_problem = (error >= ratio * expected for ratio in (_NOTE_RATIO, _PROBLEM_RATIO))
            else:
                is_notable, is_problem = (error - expected >= gap for gap in (_NOTE_GAP, _PROBLEM_GAP))
            if is_notable and z_of_means((errors - usual)[members], (errors - usual)[scored & ~members]) >= z:
                name = names[field][value] if field in names else _by_example(case, members)
                found.append(WeakValue(field, name, members, error, expected, is_problem))
    return sorted(found, key=lambda one: (not one.is_problem, one.expected - one.error))


def weak_metadata(case: Case) -> Iterator[Finding]:
    """Yields a finding for each field that has weak values."""
    found, outcomes = weak_values(case), case.held_out.outcomes
    for field in dict.fromkeys(one.field for one in found):
        worst, *others = own = [one for one in found if one.field == field]
        is_named, members = field in outcomes.attributes, np.any([one.members for one in own], 0)
        rest = outcomes.mean(outcomes.error, ~members)
        also = f" Also weak: {shortlist((f'{one.name} ({score_text(case, one.error)})' for one in others), 5)}."
        which = f'"{worst.name}"' if is_named else worst.name
        hint = (
            ""
            if is_named
            else f' For its name and its maps, add it to groups, as in groups=["label", {_grouping_code(field)}].'
        )
        yield Finding(
            "weak_group",
            f"Examples whose {field} is {which} do far worse than the rest: {score_text(case, worst.error)}.",
            f"There are {worst.members.sum()} of them, and the others have {score_text(case, rest)}."
            + also * bool(others),
            "Look at these examples for damaged inputs or wrong labels. If they are sound, train on more like them."
            + hint,
            case.deepest,
            [field, *(one.name for one in own[:20])],
            _figures(case, worst.error, rest),
            "problem" if worst.is_problem and case.is_past_first_steps else "note",
            case.examples(members),
            grouping=field if field in case.profiles.groupings else None,
        )


def weak_classes(case: Case) -> Iterator[Finding]:
    """Yields one finding for all weak classes. It is a note if they are merely hard, rare, or not learnt yet."""
    evidence, outcomes = case.held_out, case.held_out.outcomes
    if evidence.targets == "class":
        labelled = outcomes.labels >= 0
        counts, right = (np.bincount(outcomes.labels[labelled], part) for part in (None, 1 - outcomes.error[labelled]))
        accuracy, sizes = right / counts.clip(min=1), np.bincount(outcomes.labels[labelled], outcomes.weights[labelled])
    elif evidence.targets == "positions" and case.grouping_for_classes() == "label":
        table = case.profiles.by("label").table
        counts, accuracy, sizes = table.counts.clip(max=len(outcomes)), np.nan_to_num(table.accuracy), table.weights
    else:
        return
    known = np.flatnonzero(counts >= _FEWEST)
    if len(known) < 2 or (usual := float(np.quantile(accuracy[known], 0.5, method="higher"))) < 0.5:
        return
    bounds = wilson_upper(accuracy[known].clip(0, 1), counts[known], needed_z(len(known)) / 2)
    order = np.argsort(bounds)
    weak, bounds = known[order][bounds[order] < _NOTE_SHARE * usual], bounds[order]
    if not len(weak):
        return
    is_rare = sizes[weak] < _RARE * np.quantile(sizes[known], 0.5, method="higher")
    # A hard class may never be the prediction, yet it still gets a fair share of the probability.
    own_probability = np.array([np.exp(-outcomes.loss[outcomes.labels == label]).sum() for label in weak])
    is_close = own_probability > _PROBLEM_SHARE * counts[weak]
    is_seldom_right = bounds[: len(weak)] < _PROBLEM_SHARE * usual
    is_problem = (is_seldom_right & ~is_rare & ~is_close) | _are_missing(case, weak, sizes / sizes.sum())
    is_problem &= evidence.targets == "class" and case.has_plateaued
    weak = weak[is_problem] if is_problem.any() else weak
    names = [evidence.class_names[label] for label in weak]
    others = shortlist((f"{name} ({accuracy[label]:.0%})" for name, label in zip(quoted(names), weak, strict=True)), 6)
    yield Finding(
        "weak_group",
        f'The class "{names[0]}" does far worse than the rest: {accuracy[weak[0]]:.1%} accuracy.',
        f"The median class has {usual:.1%}.{_in_training(case, weak[0])}"
        + f" All weak ones: {others}." * (len(weak) > 1),
        "Check that training has enough of its examples, and that they look like the held-out ones.",
        case.deepest,
        names[:20],
        _figures(case, 1 - accuracy[weak[0]], 1 - usual),
        "problem" if is_problem.any() else "note",
        case.examples(np.isin(outcomes.labels, weak) & (outcomes.error > 0)),
        grouping=case.grouping_for_classes(),
    )


def _are_missing(case: Case, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Marks the labels that are nearly absent from training. `shares` has each class's share of the held-out data."""
    if case.training is None or case.held_out.targets != "class":
        return np.zeros(len(labels), bool)
    training_labels = case.training.outcomes.labels
    counts = np.bincount(training_labels[training_labels >= 0], minlength=len(shares))
    return counts[labels] + 1 < _MISSING * shares[labels] * len(training_labels)


def _in_training(case: Case, label: int) -> str:
    """A sentence on the class's share of the training examples; empty without any."""
    if case.training is None or case.held_out.targets != "class":
        return ""
    labels = case.training.outcomes.labels
    return f" It is {np.mean(labels == label):.1%} of a sample of {len(labels)} training examples."


def _figures(case: Case, error: float, rest: float) -> dict[str, float]:
    if case.held_out.targets == "number":
        return {"error": float(error), "others": float(rest)}
    return {"accuracy": float(1 - error), "others": float(1 - rest)}


def _by_example(case: Case, members: np.ndarray) -> str:
    """Names a value by an example that has it. The user did not ask for this field, so its values are not logged."""
    indices = case.held_out.outcomes.indices[members]
    return f"that of example {indices[indices >= 0].min()}" if (indices >= 0).any() else "one of its values"


def _grouping_code(field: str) -> str:
    """What the user would add to `groups` for this field."""
    return f"lambda batch: {field}" if field.startswith("batch[") else f'"{field}"'
