"""For each finding: which picture shows its evidence, what to mark there, and what the reader should see."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION, OUTCOMES
from lightning_neurogram.results.profiles import Profiles

_KINDS_ABOUT_TWO_CLASSES = ("held_out_labels", "training_labels", "alike_classes")
_NOTABLE_CELL = 0.25  # A confusion cell is marked above this share of the largest among a finding's classes.

# What to look for in each view, by the kind of finding.
_IN_LAYERS = {
    "collapse": "The marked layer has collapsed. Its row shows what that has left of its separation and its rank.",
    "divergence": "These are the snapshots before it. The marked layer is the first that then gave NaN or infinity.",
    "frozen_layer": "The marked layer's row shows how far the weights before it have moved from step to step.",
    "not_learning": "The separation does not rise. Below the marked layer, none tells the groups apart.",
}
_IN_TRAINING = {
    "shortcut": "The gap of the marked class stands out: in training it has something that its held-out examples lack.",
    "input_shift": "All groups have the same gap, so the two sides differ whatever their class.",
    "overfitting": "The training maps are stronger than the held-out ones, and the scores under them are better.",
    "training_labels": "In training, one marked class's map has taken on some of the other's, as its gap shows.",
}
_IN_CONFUSION = {
    "alike_classes": "The marked cells hold the two classes' mistakes for each other. Their maps lie between the two.",
    "training_labels": "The marked cell's map is like its row's right predictions, yet they get another class.",
}
_IN_MAPS = {
    "weak_group": "Compare the score under each marked map with the others'.",
    "small_sample": "The marked maps are faint, because they are within their sampling error.",
    "encoded_attribute": "These maps differ from each other, which those of random groups would not.",
    "alike_classes": "The two marked maps are nearly the same.",
    "held_out_labels": "The marked maps are of the classes whose labels are mixed up. Their examples show it best.",
}


@dataclass(frozen=True)
class Pointer:
    """Where a finding's evidence can be seen.

    Attributes:
        view: As in `Finding`; or "confusion" for that matrix; or "examples" if no map shows it.
        layer: The layer to show.
        grouping: The grouping to show.
        sentence: What to look for.
        groups: The indices of the groups to mark.
        outcome: Whether confidence maps should show the "right" or the "wrong" predictions.
    """

    view: Literal["maps", "training", "layers", "confidence", "confusion", "entropy", "examples"]
    layer: str
    grouping: str
    sentence: str
    groups: list[int] = field(default_factory=list)
    outcome: str = OUTCOMES[0]


def pointer_for(finding: Finding, profiles: Profiles, has_training: bool) -> Pointer:
    """Chooses the best picture that this snapshot has. `has_training` says if there are maps of training examples."""
    kind, first = finding.kind, profiles.groupings[0]
    layer = finding.layer if finding.layer in profiles else list(profiles.hidden or profiles)[-1]
    assert layer is not None
    if finding.view == "layers":
        sentence = _IN_LAYERS.get(
            "divergence" if "last_good" in finding.figures else kind, "It shows in the marked layer."
        )
        return Pointer("layers", layer, first, sentence)
    if finding.view == "entropy":
        return Pointer(
            "entropy", layer, first, "The outlined units are the ones that never vary, or are nearly silent."
        )
    if finding.view == "training" and has_training:
        sentence = _IN_TRAINING.get(kind, "The training maps and their scores differ from the held-out ones.")
        return Pointer("training", layer, first, sentence, _group_indices(finding.groups, profiles.by(first)))
    if finding.view == "confidence" and CONFIDENCE in profiles.groupings:
        return _in_confidence(finding, profiles.by(CONFIDENCE), layer)
    if kind in _KINDS_ABOUT_TWO_CLASSES and finding.groups and CONFUSION in profiles.groupings:
        return _in_confusion(finding, profiles.by(CONFUSION), layer)
    # A finding about metadata has the field as its first group, and then the values.
    is_of_a_field = kind == "encoded_attribute" or finding.groups[:1] == [finding.grouping]
    grouping = finding.groups[0] if is_of_a_field else finding.grouping or first
    if grouping in profiles.groupings and not (kind == "weak_group" and finding.grouping is None):
        groups = _group_indices(finding.groups[is_of_a_field:], profiles.by(grouping))
        if groups or is_of_a_field:
            return Pointer(
                "maps", layer, grouping, _IN_MAPS.get(kind, "The marked maps are those of its groups."), groups
            )
    if finding.examples:
        return Pointer("examples", layer, first, "No map shows this. Its examples do, the most telling first.")
    return Pointer("maps", layer, first, "No stored map shows this. These are the held-out maps of its layer.")


def marked_by_problems(profiles: Profiles, view: str, grouping: str) -> set[int]:
    """The indices of the groups that any problem marks in that view and grouping."""
    problems = (one for one in profiles.findings or () if one.is_problem)
    pointers = (pointer_for(one, profiles, profiles.training is not None) for one in problems)
    return {group for one in pointers if (one.view, one.grouping) == (view, grouping) for group in one.groups}


def _group_indices(names: list[str], profiles: Profiles) -> list[int]:
    return [number for number, name in enumerate(profiles.groups) if name in names]


def _in_confidence(finding: Finding, profiles: Profiles, layer: str) -> Pointer:
    table, wrong = profiles.table, OUTCOMES.index("wrong")
    cells = np.arange(len(table.counts)).reshape(table.shape)
    if finding.kind == "overconfidence":
        is_marked = Calibration.of(table).overconfident()
        own = is_marked & np.isin(table.axes[0], finding.groups)[:, None]
        named = np.isin(table.axes[0], finding.groups)[:, None] & (table.counts[cells].sum(2) > 0)
        is_marked = next((one for one in (own, is_marked) if one.any()), named)
        sentence = "In the marked cells the model is surer than it is right: compare their accuracy with their column."
        return Pointer("confidence", layer, CONFIDENCE, sentence, cells[is_marked].ravel().tolist())
    errors = table.counts[cells[..., wrong]]
    surest = cells[:, np.flatnonzero(errors.any(0))[-1:], wrong].ravel()
    sentence = "The marked cells hold the surest predictions that disagree with their labels. Most are wrong labels."
    return Pointer("confidence", layer, CONFIDENCE, sentence, surest[table.filled[surest]].tolist(), OUTCOMES[wrong])


def _in_confusion(finding: Finding, profiles: Profiles, layer: str) -> Pointer:
    table = profiles.table
    is_named = np.isin(table.axes[0], finding.groups)
    errors = table.weights.reshape(table.shape) * np.outer(is_named, is_named) * (1 - np.eye(len(is_named)))
    cells = np.flatnonzero(errors > _NOTABLE_CELL * errors.max())
    sentence = "A marked cell's examples have its row's label, yet their map is that of its column's class."
    return Pointer("confusion", layer, CONFUSION, _IN_CONFUSION.get(finding.kind, sentence), cells.tolist())
