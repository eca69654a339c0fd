"""Runs the checks, and makes one finding of each cause. Every check would sooner say nothing than guess."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lightning_neurogram.diagnosis import notes
from lightning_neurogram.diagnosis.attributes import encoded_attributes
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.collapse import collapse
from lightning_neurogram.diagnosis.differences import Comparison
from lightning_neurogram.diagnosis.duplicates import duplicates
from lightning_neurogram.diagnosis.frozen_layers import frozen_layers
from lightning_neurogram.diagnosis.input_shift import input_shift
from lightning_neurogram.diagnosis.label_errors import label_errors
from lightning_neurogram.diagnosis.mismatch import mismatched_labels
from lightning_neurogram.diagnosis.mistakes import mistakes
from lightning_neurogram.diagnosis.not_learning import not_learning
from lightning_neurogram.diagnosis.overfitting import overfitting
from lightning_neurogram.diagnosis.shortcut import shortcut
from lightning_neurogram.diagnosis.suspect_examples import suspect_examples
from lightning_neurogram.diagnosis.weak_groups import weak_classes, weak_metadata, weak_values
from lightning_neurogram.results.finding import Finding

_MOST_OF_A_KIND = 3
_FEWEST_TO_COMPARE = 30
_HOPELESS = 0.05  # Accuracy.

# A model's mistakes follow from whatever is wrong with its data.
_MISTAKES = {
    "not_learning",
    "overfitting",
    "suspect_examples",
    "alike_classes",
    "unfamiliar_examples",
    "overconfidence",
}
_LABELS = {"held_out_labels", "training_labels"}
_PAIRS = {"alike_classes"}
_OF_CLASSES = _LABELS | {"weak_group"}

# The gravest first, each with the kinds that it explains, and those that it explains if they are about its classes.
_KINDS: dict[str, tuple[set[str], set[str]]] = {
    "collapse": (_MISTAKES | _OF_CLASSES | {"unused_units", "small_sample"}, set()),
    "input_shift": (_MISTAKES | _OF_CLASSES | {"shortcut", "small_sample"}, set()),
    "shortcut": (_MISTAKES - _PAIRS | _LABELS, {"weak_group"} | _PAIRS),
    "frozen_layer": ({"not_learning"}, set()),
    "held_out_labels": (_MISTAKES - _PAIRS | {"small_sample"}, _OF_CLASSES | _PAIRS),
    "training_labels": (_MISTAKES - _PAIRS, {"weak_group"} | _PAIRS),
    "not_learning": (_MISTAKES | {"weak_group", "unused_units", "small_sample"}, set()),
    "duplicates": (set(), set()),
    "weak_group": ({"overconfidence", "overfitting", "unfamiliar_examples"}, {"alike_classes"}),
    "suspect_examples": ({"overconfidence", "overfitting", "unfamiliar_examples"}, set()),
    "overfitting": ({"overconfidence", "unfamiliar_examples"}, set()),
    "encoded_attribute": (set(), set()),
    "unfamiliar_examples": (set(), set()),
    "alike_classes": (set(), {"weak_group"}),
    "overconfidence": (set(), set()),
    "unused_units": (set(), set()),
    "small_sample": (set(), set()),
}


def quick_findings(case: Case) -> list[Finding]:
    """Those that take milliseconds, and no training examples."""
    checks = [collapse, frozen_layers, not_learning, duplicates, weak_metadata, weak_classes]
    return [
        one for check in (*checks, notes.overconfidence, notes.unused_units, notes.small_sample) for one in check(case)
    ]


def thorough_findings(case: Case) -> list[Finding]:
    comparison = _comparison(case)
    found = [*encoded_attributes(case), *mistakes(case), *suspect_examples(case), *overfitting(case)]
    found += label_errors(case, are_alike=comparison is None or comparison.are_alike)
    if comparison is None:
        return found
    marks = list(shortcut(case, comparison))
    found += [*marks, *input_shift(case, comparison, trusts_layers=not marks)]
    has_cause = any(one.kind in _LABELS for one in found)
    return found if has_cause else [*found, *mismatched_labels(case, comparison)]


def _comparison(case: Case) -> Comparison | None:
    """A weak metadata group is left out, or it would look like a shift."""
    if case.training is None:
        return None
    weak = [one.members for one in weak_values(case) if one.is_grave]
    held_out = case.held_out.without(case.held_out.outcomes.keys[np.any(weak, 0)]) if weak else case.held_out
    has_layers = held_out.activations.sketches.keys() <= case.training.activations.sketches.keys()
    is_enough = min(len(side.activations) for side in (held_out, case.training)) >= _FEWEST_TO_COMPARE
    return Comparison(case.training, held_out) if has_layers and is_enough else None


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first. What a finding explains becomes one of its symptoms."""
    causes: list[Finding] = []
    for finding in sorted(findings, key=_rank):
        place = next((place for place, cause in enumerate(causes) if _explains(cause, finding)), None)
        if place is not None:
            causes[place] = replace(causes[place], symptoms=[*causes[place].symptoms, finding.message])
        elif sum(cause.kind == finding.kind for cause in causes) < _MOST_OF_A_KIND:
            causes.append(finding)
    return causes


def _rank(finding: Finding) -> tuple[bool, int]:
    kind = "overconfidence" if finding.kind == "weak_group" and _is_hard_class(finding) else finding.kind
    return not finding.is_problem, -1 if _has_unrelated_labels(finding) else list(_KINDS).index(kind)


def _is_hard_class(finding: Finding) -> bool:
    """It comes after the class that it is mixed up with, if there is one."""
    return not finding.is_problem and finding.figures.get("accuracy", 0) > _HOPELESS


def _has_unrelated_labels(finding: Finding) -> bool:
    """A model with nothing to learn lets its units die."""
    return "training_separation" in finding.figures


def _explains(cause: Finding, symptom: Finding) -> bool:
    always, of_its_classes = _KINDS[cause.kind]
    if _has_unrelated_labels(cause):
        always = always | _LABELS | {"collapse", "shortcut"}
    if not cause.groups:  # It is about all classes.
        always = always | (of_its_classes & _PAIRS)
    if cause.kind == "collapse" and not symptom.is_problem:
        always = always | {"frozen_layer"}
    shares_a_class = not set(cause.groups).isdisjoint(symptom.groups)
    return (cause.is_problem and symptom.kind in always) or (shares_a_class and symptom.kind in of_its_classes)
