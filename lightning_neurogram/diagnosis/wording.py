"""Phrases that several findings share."""

from lightning_neurogram.diagnosis.case import Case


def score_of(case: Case, error: float) -> str:
    return f"a mean error of {error:.3g}" if case.held_out.targets == "number" else f"{1 - error:.1%} accuracy"


def quoted(names: list[str]) -> list[str]:
    return [f'"{name}"' for name in names]
