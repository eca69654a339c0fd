"""A layer that has lost its units or its directions, and weights that have diverged."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import CLEAR_SEPARATION, beats_chance, commonest_share
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.trend import Point, latest_run

_SILENT = 0.9  # Of a layer's units.
_FEW_DIRECTIONS = 2
_STEPS_TO_COLLAPSE = 50
_AGAINST_COLLAPSE = "Lower the learning rate, warm it up, or clip the gradients."


def divergence(layer: str | None, last_good: int, step: int) -> Finding:
    return Finding(
        "collapse",
        f"Training diverged between steps {last_good} and {step}: {layer or 'the output'} is NaN or infinite.",
        f"Some weights are NaN, infinite or nearly so. The stored maps end at step {last_good}.",
        f"Check the training data for NaNs. If it has none: {_AGAINST_COLLAPSE.lower()}",
        layer,
        figures={"since": step, "last_good": last_good},
        severity="problem",
        view="layers",
    )


def collapse(case: Case) -> Iterator[Finding]:
    """The last layer has lost what it knew, and some layer has lost its units or its directions."""
    trend, deepest = case.points, case.deepest
    now = trend[-1]
    if deepest not in now.layers or (case.trend and now.step < (1 if case.is_last else _STEPS_TO_COLLAPSE)):
        return
    courses = {name: _Course(case, name) for name in now.layers}
    layer = next((name for name, course in courses.items() if course.has_collapsed(now)), None)
    if layer is None:
        return
    course, left = courses[layer], now.layers[deepest].separation
    is_harmed = not beats_chance(case) or left <= courses[deepest].first.separation - CLEAR_SEPARATION
    run = latest_run(trend, course.has_collapsed, layer)
    if not is_harmed or not (courses[deepest].has_collapsed(now) or left < course.best) or len(run) < 2 - case.is_last:
        return
    state, first, was_sound = now.layers[layer], course.first, len(run) < len(trend)
    evidence = f"{state.silent:.0%} of its units are dead or hardly ever fire"
    if np.isfinite(state.separation):
        evidence += f", and a read-out of it has {state.separation:.0%} accuracy where chance is {course.chance:.0%}"
    if course.start.step < run[0].step and np.isfinite([first.separation, state.separation]).all():
        evidence += (
            f". At step {course.start.logged_step} it had {first.separation:.0%}, and an effective rank of "
            f"{first.effective_rank:.1f}, which is now {state.effective_rank:.1f}"
        )
    advice = _AGAINST_COLLAPSE if was_sound else "Check how its weights are initialised, and the scale of the inputs."
    yield Finding(
        "collapse",
        f"The layer {layer} has collapsed" + f", from step {run[0].logged_step} on" * bool(case.trend) + ".",
        evidence + ".",
        advice + " Without labels, check what should keep the embeddings apart." * (case.held_out.targets == "none"),
        layer,
        figures={"since": run[0].step, "silent": state.silent},
        severity="problem",
        view="layers",
    )


class _Course:
    """One layer over the snapshots so far. `start` is the first at which it was measured."""

    def __init__(self, case: Case, layer: str) -> None:
        self._case, self._layer, self.chance = case, layer, commonest_share(case.held_out.activations)
        points = [point for point in case.points if layer in point.layers]
        self.start = next((point for point in points if np.isfinite(point.layers[layer].separation)), points[0])
        self.first, self.best = (
            self.start.layers[layer],
            np.fmax.reduce([one.layers[layer].separation for one in points]),
        )

    def has_collapsed(self, point: Point) -> bool:
        if (now := point.layers.get(self._layer)) is None:
            return False
        if self._case.held_out.targets != "none":
            has_forgotten = (
                self.best - self.chance >= 2 * CLEAR_SEPARATION and now.separation < (self.best + self.chance) / 2
            )
            has_narrowed = now.silent >= 0.5 or now.effective_rank <= self.first.effective_rank / 2
            return now.silent >= _SILENT or (has_forgotten and has_narrowed)
        # A sparse code is silent by design, and a decoder begins with the mean of its outputs, in few directions.
        fewest = min(self.first.effective_rank / 4, _FEW_DIRECTIONS) * self._case.held_out.is_embedding
        has_shrunk = now.effective_rank <= fewest and self._case.has_settled and not self._is_recovering()
        return has_shrunk or (now.silent >= _SILENT and now.effective_rank <= _FEW_DIRECTIONS)

    def _is_recovering(self) -> bool:
        now, then = (point.layers.get(self._layer) for point in (self._case.points[-1], self._case.earlier))
        if now is None or then is None:
            return False
        return now.effective_rank > 1.1 * then.effective_rank or now.separation > then.separation + CLEAR_SEPARATION / 2
