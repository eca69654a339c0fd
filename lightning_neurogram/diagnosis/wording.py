"""Phrases that several findings share."""

from lightning_neurogram.diagnosis.case import Case


def score_of(case: Case, error: float) -> str:
    return f"a mean error of {error:.3g}" if case.held_out.targets == "number" else f"{1 - error:.1%} accuracy"


def on_both_sides(case: Case) -> str:
    scores = case.profiles.diagnosis.scores
    in_training, held_out = (score_of(case, error) for error in (scores.training_error, scores.error))
    return f"The model has {in_training} on training examples, and {held_out} on held-out ones."


def moments_against(mean: float, spread: float, in_training: float, its_spread: float) -> str:
    own = f"a mean of {mean:.3g} and a standard deviation of {spread:.3g}"
    return f"{own}, against {in_training:.3g} and {its_spread:.3g} in training"


def quoted(names: list[str]) -> list[str]:
    return [f'"{name}"' for name in names]
