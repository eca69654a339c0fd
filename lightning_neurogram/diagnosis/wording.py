"""Phrases that several findings share."""

from lightning_neurogram.diagnosis.case import Case


def score_text(case: Case, error: float) -> str:
    """An error as the user reads it, such as "91.2% accuracy"."""
    return f"a mean error of {error:.3g}" if case.held_out.targets == "number" else f"{1 - error:.1%} accuracy"


def both_scores_text(case: Case) -> str:
    scores = case.profiles.diagnosis.scores
    in_training, held_out = (score_text(case, error) for error in (scores.training_error, scores.error))
    return f"The model has {in_training} on training examples, and {held_out} on held-out ones."


def moments_text(mean: float, spread: float, training_mean: float, training_spread: float) -> str:
    own = f"a mean of {mean:.3g} and a standard deviation of {spread:.3g}"
    return f"{own}, against {training_mean:.3g} and {training_spread:.3g} in training"


def quoted(names: list[str]) -> list[str]:
    return [f'"{name}"' for name in names]
