"""Held-out labels that have another meaning than the training ones: another scale, or no tie to their inputs."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance, commonest_share, error_by_chance
from lightning_neurogram.diagnosis.differences import Comparison
from lightning_neurogram.diagnosis.wording import moments_against, on_both_sides
from lightning_neurogram.results.finding import Finding

_OTHER_MEAN, _OTHER_SPREAD = 2, 3  # In spreads of the training targets, and as a ratio.
_LEARNT = 0.6  # Of the error by chance.


def mismatched_labels(case: Case, comparison: Comparison) -> Iterator[Finding]:
    if (
        case.held_out.targets not in ("class", "number")
        or beats_chance(case)
        or not _has_learnt_at_once(case, comparison)
    ):
        return
    message, evidence = "The held-out labels do not seem to go with their inputs.", on_both_sides(case)
    advice = "Check how the held-out inputs and labels are paired and shuffled."
    if case.held_out.targets == "number":
        (mean, spread), (usual, usual_spread) = (
            (np.nanmean(side.outcomes.labels), np.nanstd(side.outcomes.labels))
            for side in (comparison.held_out, comparison.training)
        )
        if abs(mean - usual) > _OTHER_MEAN * usual_spread or max(spread, usual_spread) > _OTHER_SPREAD * min(
            spread, usual_spread
        ):
            message, advice = "The held-out targets are on another scale than the training ones.", "Scale both alike."
            evidence += f" They have {moments_against(mean, spread, usual, usual_spread)}."
    yield Finding("held_out_labels", message, evidence, advice, case.deepest, severity="problem", view="training")


def _has_learnt_at_once(case: Case, comparison: Comparison) -> bool:
    """Within two passes, which is too soon to know the training examples by heart."""
    training = comparison.training
    is_number = training.targets == "number"
    by_chance = error_by_chance(training.outcomes) if is_number else 1 - commonest_share(training.activations)
    early = (point.scores for point in case.trend if point.epoch < 2)
    return any(scores.training_error < _LEARNT * min(by_chance, scores.error) for scores in early)
