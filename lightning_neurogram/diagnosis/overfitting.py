"""A training set that is learnt by heart."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import error_by_chance
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import on_both_sides
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.trend import Point, latest_run

_BY_HEART, _GRAVE_GAP, _NOTABLE_GAP = 0.02, 0.1, 0.05
_RISEN = 1.15  # Of the lowest held-out loss.


def overfitting(case: Case) -> Iterator[Finding]:
    if case.training is None or case.held_out.targets == "none":
        return
    trend, is_number = case.trend, case.held_out.targets == "number"
    lowest = min(trend, key=lambda point: np.nan_to_num(point.scores.loss, nan=np.inf))

    def gap(point: Point) -> float:
        """For a regression, as if a model at chance had an error of 1."""
        return (point.scores.error - point.scores.training_error) / (
            error_by_chance(case.held_out.outcomes) if is_number else 1
        )

    def has_grown(point: Point) -> bool:
        """A gap that is there from the first epoch on comes from the data."""
        first = next(one for one in trend if np.isfinite(one.scores.training_error))
        return first.epoch >= 2 or gap(first) <= gap(point) / 2

    def is_grave(point: Point) -> bool:
        error, in_training = point.scores.error, point.scores.training_error
        is_by_heart = in_training <= error / 5 and has_grown(point) if is_number else in_training <= _BY_HEART
        has_turned = point.scores.loss >= _RISEN * lowest.scores.loss and point.step > lowest.step > 0
        return gap(point) >= _GRAVE_GAP and (
            is_by_heart or (has_turned and in_training <= error / 3 and has_grown(point))
        )

    now = trend[-1]
    has_risen = now.scores.loss >= _RISEN * lowest.scores.loss and lowest.step > 0
    if z_of_means(case.held_out.outcomes.error, case.training.outcomes.error) < needed_z() - 1:
        return
    if not is_grave(now) and not (has_risen and gap(now) >= _NOTABLE_GAP and has_grown(now)):
        return
    compared = [point for point in trend if np.isfinite(point.scores.training_error)]
    since = latest_run(compared, is_grave)[0] if is_grave(now) else lowest
    since = min(since, lowest, key=lambda point: point.step) if has_risen else since
    # Until the fit is under way, wrong held-out labels are not looked for, and they open the same gap.
    yield Finding(
        "overfitting",
        f"The model has been learning the training set by heart since step {since.logged_step}.",
        on_both_sides(case)
        + f" Their loss has risen from {lowest.scores.loss:.3g} at step {lowest.logged_step} to {now.scores.loss:.3g}."
        * has_risen,
        "Stop earlier, train on more data, or add augmentation, dropout or weight decay.",
        case.deepest,
        figures={"since": since.step, "error": now.scores.error, "training_error": now.scores.training_error},
        severity="problem" if is_grave(now) and case.is_under_way else "note",
        examples=case.examples(case.held_out.outcomes.error > 0),
        view="training",
    )
