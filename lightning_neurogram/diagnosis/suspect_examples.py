"""Wrong labels that are scattered over all classes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_shares
from lightning_neurogram.results.finding import Finding

_FEWEST, _LEAST_FLOOR = 10, 0.02
_FLAT, _FLAT_IF_BY_HEART = 0.55, 0.75  # The error of the surest quarter, over that of the next.
_MOST_EXPECTED = 0.35
_MOST_IF_BY_HEART = 0.2


@dataclass(frozen=True)
class Floor:
    """The errors among the surest quarter of the predictions.

    Hard examples leave that quarter nearly clean, and the next far less so. Wrong labels are as common in both.
    """

    errors: int
    size: int
    next_share: float
    expected: float  # By the model's own confidence.
    top_pair_share: float

    @classmethod
    def of(cls, evidence: Evidence) -> "Floor":
        outcomes = evidence.outcomes
        rows = np.flatnonzero(~np.isnan(outcomes.loss))
        first, second = np.array_split(rows[np.argsort(outcomes.rest[rows], kind="stable")], 4)[:2]
        wrong = first[outcomes.error[first] > 0]
        pairs = Counter(zip(outcomes.labels[wrong].tolist(), outcomes.predicted[wrong].tolist(), strict=True))
        if not len(wrong) or not len(second) or not outcomes.rest[second[0]]:  # Or they are too sure to be sorted.
            return cls(0, len(first), 0, 0, 0)
        expected = float(1 - outcomes.confidence[first].mean())
        return cls(
            len(wrong), len(first), float(outcomes.error[second].mean()), expected, max(pairs.values()) / len(wrong)
        )

    @property
    def share(self) -> float:
        return self.errors / max(self.size, 1)

    def is_flat(self, classes: int, least: float = _FLAT) -> bool:
        is_scattered = self.top_pair_share <= 0.3 + 1 / classes
        is_enough = self.errors >= _FEWEST and self.share >= _LEAST_FLOOR and self.expected <= _MOST_EXPECTED
        return is_enough and is_scattered and self.share >= least * self.next_share

    def exceeds(self, other: "Floor") -> bool:
        return (
            self.share >= 3 * other.share
            and z_of_shares(self.errors, self.size, other.errors, other.size) >= needed_z() - 1
        )


def suspect_examples(case: Case) -> Iterator[Finding]:
    evidence, outcomes = case.held_out, case.held_out.outcomes
    if evidence.targets not in ("class", "number") or not case.is_under_way or not beats_chance(case):
        return
    if not evidence.activations.has_probabilities:
        yield from _outlying_targets(case) if evidence.targets == "number" else ()
        return
    classes, own = len(evidence.class_names), Floor.of(evidence)
    taught = None if case.training is None else Floor.of(case.training)
    is_by_heart = case.profiles.diagnosis.scores.training_error <= _LEAST_FLOOR
    is_unforeseen = bool(own.share >= 2.5 * own.expected and (taught is None or own.exceeds(taught)))
    signs = is_unforeseen + _are_unlikely(evidence)
    if (
        signs
        and own.is_flat(classes, _FLAT_IF_BY_HEART if is_by_heart and signs < 2 else _FLAT / signs)
        and not (is_by_heart and own.share > _MOST_IF_BY_HEART)
    ):
        share = min(own.share, (own.share + own.next_share) / 2)
        count = round(share * np.isfinite(outcomes.loss).sum())
        also = " The training labels seem as wrong." * bool(taught and taught.is_flat(classes))
        yield Finding(
            "suspect_examples",
            f"About {count} held-out labels ({share:.0%}) seem wrong, scattered over the classes.",
            f"{own.share:.1%} of the surest quarter of the predictions disagree with their labels, and "
            f"{own.next_share:.1%} of the next. Hard examples would leave the first nearly clean.{also}",
            'Check these examples from the first on; run.examples["doubt"] ranks them all.',
            case.deepest,
            figures={"count": count, "share": share},
            severity="problem",
            examples=case.examples(np.isfinite(case.doubt), by=case.doubt)[: max(count, 1)],
            view="confidence",
        )
    elif taught and taught.is_flat(classes) and taught.exceeds(own):
        yield Finding(
            "suspect_examples",
            f"About {taught.share:.0%} of the training labels seem wrong, scattered over the classes.",
            f"{taught.errors} of the surest {taught.size} predictions on training examples disagree with their labels, "
            f"and {own.errors} of {own.size} on held-out ones.",
            "To rank them, hold a part of the training data out, or pass it to compute_profiles and read its examples.",
            case.deepest,
            figures={"share": taught.share},
            severity="problem",
            view="training",
        )


def _outlying_targets(case: Case) -> Iterator[Finding]:
    """Errors far beyond those of training, while the usual ones are alike. Heavy tails would show on both sides."""
    if case.training is None or len(case.training.outcomes) < 200:
        return
    errors, usual = case.held_out.outcomes.error, case.training.outcomes.error
    bound = 2 * np.nanquantile(usual, 0.99)
    count, theirs = int((errors > bound).sum()), int((usual > bound).sum())
    is_enough = count >= max(_FEWEST, len(errors) / 100) and np.nanmedian(errors) <= 1.5 * np.nanmedian(usual)
    if is_enough and z_of_shares(count, len(errors), theirs, len(usual)) >= needed_z():
        yield Finding(
            "suspect_examples",
            f"About {count} held-out targets ({count / len(errors):.0%}) seem wrong.",
            f"Their errors are above {bound:.3g}, as those of {theirs} of {len(usual)} training examples are.",
            'Check these examples from the first on; run.examples["doubt"] ranks them all.',
            case.deepest,
            figures={"count": count, "share": count / len(errors)},
            severity="problem",
            examples=case.examples(errors > bound, by=case.doubt),
        )


def _are_unlikely(evidence: Evidence) -> bool:
    """Whether the labels of the surest errors are seldom the model's second choice, as those of hard examples are."""
    rows, classes = evidence.activations, len(evidence.class_names)
    wrong = (rows.confidence >= np.median(rows.confidence)) & ~rows.right & (rows.labels >= 0)
    if classes < 4 or wrong.sum() < _FEWEST:
        return False
    return bool(np.mean(rows.top_classes[wrong, 1] == rows.labels[wrong]) <= 0.15 + 1 / (classes - 1))
