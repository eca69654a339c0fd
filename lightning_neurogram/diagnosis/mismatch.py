"""Checks for held-out labels that are on another scale than the training ones, or do not belong to their inputs."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance, error_by_chance, majority_share
from lightning_neurogram.diagnosis.differences import Comparison
from lightning_neurogram.diagnosis.wording import both_scores_text, moments_text
from lightning_neurogram.results.finding import Finding

_OTHER_MEAN, _OTHER_SPREAD = 2, 3  # A gap in standard deviations of the training targets, and a ratio of them.
_LEARNT = 0.6  # The training error must be under this share of the error by chance, and of the held-out error.


def mismatched_labels(case: Case, comparison: Comparison) -> Iterator[Finding]:
    """Reports a model that learnt its training labels quickly, yet is at chance on the held-out ones."""
    if (
        case.held_out.targets not in ("class", "number")
        or beats_chance(case)
        or not _has_learnt_quickly(case, comparison)
    ):
        return
    message, evidence = "The held-out labels do not seem to go with their inputs.", both_scores_text(case)
    advice = "Check how the held-out inputs and labels are paired and shuffled."
    if case.held_out.targets == "number":
        (mean, spread), (training_mean, training_spread) = (
            (np.nanmean(side.outcomes.labels), np.nanstd(side.outcomes.labels))
            for side in (comparison.held_out, comparison.training)
        )
        has_other_spread = max(spread, training_spread) > _OTHER_SPREAD * min(spread, training_spread)
        if abs(mean - training_mean) > _OTHER_MEAN * training_spread or has_other_spread:
            message, advice = "The held-out targets are on another scale than the training ones.", "Scale both alike."
            evidence += f" They have {moments_text(mean, spread, training_mean, training_spread)}."
    yield Finding("held_out_labels", message, evidence, advice, case.deepest, severity="problem", view="training")


def _has_learnt_quickly(case: Case, comparison: Comparison) -> bool:
    """Whether the training error fell within two epochs, which is too soon for memorisation."""
    training = comparison.training
    is_number = training.targets == "number"
    by_chance = error_by_chance(training.outcomes) if is_number else 1 - majority_share(training.activations)
    early = (point.scores for point in case.trend if point.epoch < 2)
    return any(scores.training_error < _LEARNT * min(by_chance, scores.error) for scores in early)
