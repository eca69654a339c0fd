"""Lists the checks, and ranks their findings so that each cause gives one.

A check that is unsure should yield nothing: a false alarm costs more trust than a missed fault.
"""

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
_FEWEST_TO_COMPARE = 30  # Rows, of training and of held-out examples each.
_HARD_CLASS_ACCURACY = 0.05  # A weak class with a higher accuracy may be merely hard.
_CONCENTRATED = 3  # A finding is about the weak groups if it names their examples this many times as often as others.
_IN_WEAK_GROUPS = "share_in_weak_groups"

# The kinds that only describe a model's mistakes, which almost any other fault can cause.
_MISTAKES = {
    "not_learning",
    "overfitting",
    "suspect_examples",
    "alike_classes",
    "unfamiliar_examples",
    "overconfidence",
}
_LABELS = {"held_out_labels", "training_labels"}
_ALIKE = {"alike_classes"}
_OF_CLASSES = _LABELS | {"weak_group"}

# Every kind of finding, the most serious first. Each has two sets of the kinds that become its symptoms: those that it
# explains whenever it is a problem, and those that it explains if the two findings name a common class.
_KINDS: dict[str, tuple[set[str], set[str]]] = {
    "collapse": (_MISTAKES | _OF_CLASSES | {"unused_units", "small_sample"}, set()),
    "input_shift": (_MISTAKES | _OF_CLASSES | {"shortcut", "small_sample"}, set()),
    "shortcut": (_MISTAKES - _ALIKE | _LABELS, {"weak_group"} | _ALIKE),
    "frozen_layer": ({"not_learning"}, set()),
    "held_out_labels": (_MISTAKES - _ALIKE | {"small_sample"}, _OF_CLASSES | _ALIKE),
    "training_labels": (_MISTAKES - _ALIKE, {"weak_group"} | _ALIKE),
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
    """Runs the checks that take milliseconds and do not need training examples. Every diagnosis runs them."""
    checks = [collapse, frozen_layers, not_learning, duplicates, weak_metadata, weak_classes]
    return [
        one for check in (*checks, notes.overconfidence, notes.unused_units, notes.small_sample) for one in check(case)
    ]


def thorough_findings(case: Case) -> list[Finding]:
    """Runs the slower checks, and those that compare training with held-out examples. They run when time allows."""
    weak = _in_weak_groups(case)
    comparison = _comparison(case, weak)
    found = [*encoded_attributes(case), *mistakes(case), *suspect_examples(case), *overfitting(case)]
    found += label_errors(case, are_alike=comparison is None or comparison.are_alike)
    found = [_noting_weak_groups(one, case, weak) for one in found]
    if comparison is None:
        return found
    shortcuts = list(shortcut(case, comparison))
    found += [*shortcuts, *input_shift(case, comparison, trusts_layers=not shortcuts)]
    has_label_error = any(one.kind in _LABELS for one in found)
    return found if has_label_error else [*found, *mismatched_labels(case, comparison)]


def _in_weak_groups(case: Case) -> np.ndarray:
    """Marks the held-out outcomes of the metadata groups that are weak enough to be a problem."""
    nobody = np.zeros(len(case.held_out.outcomes), bool)
    return np.any([nobody, *(one.members for one in weak_values(case) if one.is_problem)], 0)


def _noting_weak_groups(finding: Finding, case: Case, weak: np.ndarray) -> Finding:
    """Notes if labels seem wrong mostly within weak groups. Damaged inputs there would look just the same."""
    if finding.kind not in ("held_out_labels", "suspect_examples") or not weak.any() or weak.all():
        return finding
    named = np.isin(case.held_out.outcomes.indices, finding.examples)
    if named[weak].mean() <= _CONCENTRATED * named[~weak].mean():
        return finding
    return replace(finding, figures={**finding.figures, _IN_WEAK_GROUPS: float(weak[named].mean())})


def _comparison(case: Case, weak: np.ndarray) -> Comparison | None:
    """The training sample against the held-out one; None if there is none, or either is too small.

    Held-out examples of a weak metadata group are left out, or they would look like an input shift.
    """
    if case.training is None:
        return None
    held_out = case.held_out.without(case.held_out.outcomes.keys[weak]) if weak.any() else case.held_out
    has_layers = held_out.activations.sketches.keys() <= case.training.activations.sketches.keys()
    is_enough = min(len(side.activations) for side in (held_out, case.training)) >= _FEWEST_TO_COMPARE
    return Comparison(case.training, held_out) if has_layers and is_enough else None


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Sorts findings, the most serious first. One that an earlier finding explains becomes a symptom of that one."""
    causes: list[Finding] = []
    for finding in sorted(findings, key=_rank):
        place = next((place for place, cause in enumerate(causes) if _explains(cause, finding)), None)
        if place is not None:
            causes[place] = replace(causes[place], symptoms=[*causes[place].symptoms, finding.message])
        elif sum(cause.kind == finding.kind for cause in causes) < _MOST_OF_A_KIND:
            causes.append(finding)
    return causes


def _rank(finding: Finding) -> tuple[bool, int]:
    """Problems come before notes, and then the order is that of `_KINDS`."""
    kind = "overconfidence" if finding.kind == "weak_group" and _is_hard_class(finding) else finding.kind
    kind = "suspect_examples" if _IN_WEAK_GROUPS in finding.figures else kind  # That is just after "weak_group".
    return not finding.is_problem, -1 if _has_unrelated_labels(finding) else list(_KINDS).index(kind)


def _is_hard_class(finding: Finding) -> bool:
    """Such a note is ranked after "alike_classes", which can then explain it."""
    return not finding.is_problem and finding.figures.get("accuracy", 0) > _HARD_CLASS_ACCURACY


def _has_unrelated_labels(finding: Finding) -> bool:
    """Whether `not_learning` found training labels that do not belong to their inputs.

    That comes before all else, even a collapse: a model with nothing to learn often lets its units die.
    """
    return "training_separation" in finding.figures


def _explains(cause: Finding, symptom: Finding) -> bool:
    always, of_its_classes = _KINDS[cause.kind]
    if _has_unrelated_labels(cause):
        always = always | _LABELS | {"collapse", "shortcut"}
    if not cause.groups:  # It is about all classes.
        always = always | (of_its_classes & _ALIKE)
    if cause.kind == "weak_group" and _IN_WEAK_GROUPS in symptom.figures:
        always = always | {symptom.kind}
    if cause.kind == "collapse" and not symptom.is_problem:
        always = always | {"frozen_layer"}
    shares_a_class = not set(cause.groups).isdisjoint(symptom.groups)
    return (cause.is_problem and symptom.kind in always) or (shares_a_class and symptom.kind in of_its_classes)
