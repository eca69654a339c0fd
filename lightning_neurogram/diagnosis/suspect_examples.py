"""Checks for label noise: wrong labels that are scattered over all classes, and outlying regression targets."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_shares
from lightning_neurogram.results.finding import Finding

_FEWEST, _LEAST_ERROR_RATE = 10, 0.02
_LEAST_RATIO, _LEAST_RATIO_IF_MEMORISED = 0.55, 0.75  # The first quarter's error rate over the second's.
_HIGHEST_EXPECTED = 0.35
_HIGHEST_RATE_IF_MEMORISED = 0.2


@dataclass(frozen=True)
class ConfidentErrors:
    """The errors among the most confident quarter of the predictions.

    Errors on hard examples are rare in that quarter, and far more common in the next. Wrong labels are equally common
    in both.

    Attributes:
        errors: Their number, among `size` predictions.
        next_share: The error rate of the second quarter.
        expected: The error rate that the model's confidence predicts for the first.
        top_pair_share: The share of the errors that have the most common pair of label and prediction.
    """

    errors: int
    size: int
    next_share: float
    expected: float
    top_pair_share: float

    @classmethod
    def of(cls, evidence: Evidence) -> "ConfidentErrors":
        outcomes = evidence.outcomes
        rows = np.flatnonzero(~np.isnan(outcomes.loss))
        first, second = np.array_split(rows[np.argsort(outcomes.rest[rows], kind="stable")], 4)[:2]
        wrong = first[outcomes.error[first] > 0]
        pairs = Counter(zip(outcomes.labels[wrong].tolist(), outcomes.predicted[wrong].tolist(), strict=True))
        if not len(wrong) or not len(second) or not outcomes.rest[second[0]]:  # Saturated ones cannot be sorted.
            return cls(0, len(first), 0, 0, 0)
        expected = float(1 - outcomes.confidence[first].mean())
        return cls(
            len(wrong), len(first), float(outcomes.error[second].mean()), expected, max(pairs.values()) / len(wrong)
        )

    @property
    def share(self) -> float:
        return self.errors / max(self.size, 1)

    def look_like_noise(self, classes: int, least: float = _LEAST_RATIO) -> bool:
        """Whether they are many, spread over the classes, and at least `least` times the next quarter's rate."""
        is_scattered = self.top_pair_share <= 0.3 + 1 / classes
        is_enough = self.errors >= _FEWEST and self.share >= _LEAST_ERROR_RATE and self.expected <= _HIGHEST_EXPECTED
        return is_enough and is_scattered and self.share >= least * self.next_share

    def exceed(self, other: "ConfidentErrors") -> bool:
        """Whether their rate is three times the other's, and significantly higher."""
        return (
            self.share >= 3 * other.share
            and z_of_shares(self.errors, self.size, other.errors, other.size) >= needed_z() - 1
        )


def suspect_examples(case: Case) -> Iterator[Finding]:
    """Reports label noise in the held-out data, or else in the training data."""
    evidence, outcomes = case.held_out, case.held_out.outcomes
    if evidence.targets not in ("class", "number") or not case.is_past_first_steps or not beats_chance(case):
        return
    if not evidence.activations.has_probabilities:
        yield from _outlying_targets(case) if evidence.targets == "number" else ()
        return
    classes, own = len(evidence.class_names), ConfidentErrors.of(evidence)
    training = None if case.training is None else ConfidentErrors.of(case.training)
    is_memorised = case.profiles.diagnosis.scores.training_error <= _LEAST_ERROR_RATE
    is_unexpected = bool(own.share >= 2.5 * own.expected and (training is None or own.exceed(training)))
    # At least one of two further signs is needed. With both, a lower ratio between the quarters is enough.
    signs = is_unexpected + _labels_are_seldom_second(evidence)
    least_ratio = _LEAST_RATIO_IF_MEMORISED if is_memorised and signs < 2 else _LEAST_RATIO / max(signs, 1)
    is_overfitting = is_memorised and own.share > _HIGHEST_RATE_IF_MEMORISED
    if signs and own.look_like_noise(classes, least_ratio) and not is_overfitting:
        share = min(own.share, (own.share + own.next_share) / 2)
        count = round(share * np.isfinite(outcomes.loss).sum())
        also = " The training labels seem as wrong." * bool(training and training.look_like_noise(classes))
        yield Finding(
            "suspect_examples",
            f"About {count} held-out labels ({share:.0%}) seem wrong, scattered over the classes.",
            f"{own.share:.1%} of the surest quarter of the predictions disagree with their labels, and "
            f"{own.next_share:.1%} of the next. If they were merely hard, the surest would hardly ever disagree.{also}",
            'Check these examples in order; run.examples["doubt"] ranks them all.',
            case.deepest,
            figures={"count": count, "share": share},
            severity="problem",
            examples=case.examples(np.isfinite(case.doubt), by=case.doubt)[: max(count, 1)],
            view="confidence",
        )
    elif training and training.look_like_noise(classes) and training.exceed(own):
        yield Finding(
            "suspect_examples",
            f"About {training.share:.0%} of the training labels seem wrong, scattered over the classes.",
            f"{training.errors} of the surest {training.size} predictions on training examples disagree with their "
            f"labels, and {own.errors} of {own.size} on held-out ones.",
            "To rank them, hold a part of the training data out, or pass it to compute_profiles and read its examples.",
            case.deepest,
            figures={"share": training.share},
            severity="problem",
            view="training",
        )


def _outlying_targets(case: Case) -> Iterator[Finding]:
    """Reports held-out errors far beyond those of training, while the median errors are alike.

    Targets that merely have heavy tails would give such errors in training too.
    """
    if case.training is None or len(case.training.outcomes) < 200:
        return
    errors, reference = case.held_out.outcomes.error, case.training.outcomes.error
    bound = 2 * np.nanquantile(reference, 0.99)
    count, in_training = int((errors > bound).sum()), int((reference > bound).sum())
    is_enough = count >= max(_FEWEST, len(errors) / 100) and np.nanmedian(errors) <= 1.5 * np.nanmedian(reference)
    if is_enough and z_of_shares(count, len(errors), in_training, len(reference)) >= needed_z():
        yield Finding(
            "suspect_examples",
            f"About {count} held-out targets ({count / len(errors):.0%}) seem wrong.",
            f"Their errors are above {bound:.3g}, as those of {in_training} of {len(reference)} training examples are.",
            'Check these examples from the first on; run.examples["doubt"] ranks them all.',
            case.deepest,
            figures={"count": count, "share": count / len(errors)},
            severity="problem",
            examples=case.examples(errors > bound, by=case.doubt),
        )


def _labels_are_seldom_second(evidence: Evidence) -> bool:
    """Whether the labels of confident errors are seldom the model's second choice, unlike those of hard examples."""
    rows, classes = evidence.activations, len(evidence.class_names)
    wrong = (rows.confidence >= np.median(rows.confidence)) & ~rows.right & (rows.labels >= 0)
    if classes < 4 or wrong.sum() < _FEWEST:
        return False
    return bool(np.mean(rows.top_classes[wrong, 1] == rows.labels[wrong]) <= 0.15 + 1 / (classes - 1))
