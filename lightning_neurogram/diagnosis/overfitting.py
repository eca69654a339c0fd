"""Checks for a model that has memorised its training set."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import error_by_chance
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import both_scores_text
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.trend import Point, latest_run

_MEMORISED_ERROR = 0.02  # A training error of at most this counts as memorisation.
_PROBLEM_GAP, _NOTE_GAP = 0.1, 0.05  # The held-out error minus the training error.
_RISEN = 1.15  # The held-out loss has risen if it is this many times its lowest.


def overfitting(case: Case) -> Iterator[Finding]:
    """Reports a wide gap between the errors, if the training error is near zero or the held-out loss has risen."""
    if case.training is None or case.held_out.targets == "none":
        return
    trend, is_number = case.trend, case.held_out.targets == "number"
    lowest = min(trend, key=lambda point: np.nan_to_num(point.scores.loss, nan=np.inf))

    def gap(point: Point) -> float:
        """The held-out error minus the training error; for a regression, over the error by chance."""
        return (point.scores.error - point.scores.training_error) / (
            error_by_chance(case.held_out.outcomes) if is_number else 1
        )

    def has_grown(point: Point) -> bool:
        """Whether the gap has doubled. One that is there from the first epochs on comes from the data instead."""
        first = next(one for one in trend if np.isfinite(one.scores.training_error))
        return first.epoch >= 2 or gap(first) <= gap(point) / 2

    def is_problem(point: Point) -> bool:
        error, in_training = point.scores.error, point.scores.training_error
        is_memorised = in_training <= error / 5 and has_grown(point) if is_number else in_training <= _MEMORISED_ERROR
        has_loss_risen = point.scores.loss >= _RISEN * lowest.scores.loss and point.step > lowest.step > 0
        return gap(point) >= _PROBLEM_GAP and (
            is_memorised or (has_loss_risen and in_training <= error / 3 and has_grown(point))
        )

    now = trend[-1]
    has_risen = now.scores.loss >= _RISEN * lowest.scores.loss and lowest.step > 0
    if z_of_means(case.held_out.outcomes.error, case.training.outcomes.error) < needed_z() - 1:
        return
    if not is_problem(now) and not (has_risen and gap(now) >= _NOTE_GAP and has_grown(now)):
        return
    compared = [point for point in trend if np.isfinite(point.scores.training_error)]
    since = latest_run(compared, is_problem)[0] if is_problem(now) else lowest
    since = min(since, lowest, key=lambda point: point.step) if has_risen else since
    # In the first steps it is only a note: wrong held-out labels give the same gap, and are only checked for later.
    yield Finding(
        "overfitting",
        f"The model has been learning the training set by heart since step {since.logged_step}.",
        both_scores_text(case)
        + f" Their loss has risen from {lowest.scores.loss:.3g} at step {lowest.logged_step} to {now.scores.loss:.3g}."
        * has_risen,
        "Stop earlier, train on more data, or add augmentation, dropout or weight decay.",
        case.deepest,
        figures={"since": since.step, "error": now.scores.error, "training_error": now.scores.training_error},
        severity="problem" if is_problem(now) and case.is_past_first_steps else "note",
        examples=case.examples(case.held_out.outcomes.error > 0),
        view="training",
    )
