"""Checks for weights that require gradients but never change."""

from collections.abc import Iterator

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

_LEAST_STEPS_UNCHANGED = 8


def frozen_layers(case: Case) -> Iterator[Finding]:
    """Yields one finding for all such modules. A pretrained backbone, or too small updates, are only a note."""
    still = [one for one in case.still if one.steps >= _LEAST_STEPS_UNCHANGED]
    problems = [one for one in still if one.reason != "updates" and not one.is_backbone]
    if not (shown := problems or still):
        return
    reason = shown[0].reason
    paths = [one.path for one in shown if one.reason == reason]
    why, advice = {
        "optimizer": ("no optimizer updates them", "Pass their parameters to the optimizer."),
        "gradients": (
            "no gradient reaches them",
            "Look for a detach(), .data or NumPy call between them and the loss.",
        ),
        "updates": (
            "their gradients are zero, or their updates are lost to rounding",
            "Raise the rate or the precision.",
        ),
    }[reason]
    others = [one.path for one in shown if one.reason != reason]
    yield Finding(
        "frozen_layer",
        f"The weights of {shortlist(paths, 4)} never change: {why}.",
        f"They have requires_grad=True, and are bit for bit what they were {shown[0].steps} steps ago."
        + f" So are those of {shortlist(others, 4)}." * bool(others),
        f"{advice} If they are meant to be frozen, set requires_grad=False, which also saves time.",
        shown[0].layer or case.deepest,
        figures={"modules": len(shown), "steps": shown[0].steps},
        severity="problem" if problems else "note",
        view="layers",
    )
