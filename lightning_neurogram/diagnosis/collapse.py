"""Checks for a collapsed layer, whose units have died or whose examples have become alike, and for divergence."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import CLEAR_SEPARATION, beats_chance, majority_share
from lightning_neurogram.diagnosis.wording import score_text
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.trend import LayerPoint, Point, latest_run

_SILENT = 0.9  # A layer is silent if this share of its units is dead or rarely fires.
_LOW_RANK, _MOSTLY_WRONG = 2, 0.5
_STEPS_TO_COLLAPSE = 50  # Nothing is reported sooner, unless the fit ends.
_ADVICE = "Lower the learning rate, warm it up, or clip the gradients."


def divergence(layer: str | None, last_good: int, step: int) -> Finding:
    """The finding for weights that became NaN or infinite between the steps `last_good` and `step`."""
    return Finding(
        "collapse",
        f"Training diverged between steps {last_good} and {step}: {layer or 'the output'} is NaN or infinite.",
        f"Some weights are NaN, infinite or nearly so. The stored maps end at step {last_good}.",
        f"Check the training data for NaNs. If it has none: {_ADVICE.lower()}",
        layer,
        figures={"since": step, "last_good": last_good},
        severity="problem",
        view="layers",
    )


def collapse(case: Case) -> Iterator[Finding]:
    """Reports the first collapsed layer, if the model suffers from it.

    The collapse must show in two snapshots in a row, or in the last one of the fit.
    """
    trend, deepest = case.points, case.deepest
    now = trend[-1]
    if deepest not in now.layers or (case.trend and now.step < (1 if case.is_last else _STEPS_TO_COLLAPSE)):
        return
    histories = {name: _LayerHistory(case, name) for name in now.layers}
    layer = next((name for name, history in histories.items() if history.has_collapsed(now)), None)
    if layer is None:
        return
    history, last_separation = histories[layer], now.layers[deepest].separation
    is_harmed = not beats_chance(case) or last_separation <= histories[deepest].first.separation - CLEAR_SEPARATION
    is_harmed = is_harmed or histories[deepest].has_stalled(now)
    streak = latest_run(trend, history.has_collapsed, layer)
    reaches_last_layer = histories[deepest].has_collapsed(now) or last_separation < history.best
    if not is_harmed or not reaches_last_layer or len(streak) < (1 if case.is_last else 2):
        return
    state, first, was_healthy = now.layers[layer], history.first, len(streak) < len(trend)
    evidence = f"{state.silent:.0%} of its units are dead or hardly ever fire"
    if history.has_stalled(now):
        evidence = (
            f"Its effective rank has fallen from {history.first_rank:.1f} to {state.effective_rank:.1f}, and the model "
            f"has stopped improving at {score_text(case, now.scores.error)}"
        )
    elif np.isfinite(state.separation):
        evidence += f", and a read-out of it has {state.separation:.0%} accuracy where chance is {history.chance:.0%}"
        if history.start.step < streak[0].step and np.isfinite(first.separation):
            evidence += (
                f". At step {history.start.logged_step} it had {first.separation:.0%}, and an effective rank of "
                f"{first.effective_rank:.1f}, which is now {state.effective_rank:.1f}"
            )
    advice = _ADVICE if was_healthy else "Check how its weights are initialised, and the scale of the inputs."
    yield Finding(
        "collapse",
        f"The layer {layer} has collapsed" + f", from step {streak[0].logged_step} on" * bool(case.trend) + ".",
        evidence + ".",
        advice + " Without labels, check what should keep the embeddings apart." * (case.held_out.targets == "none"),
        layer,
        figures={"since": streak[0].step, "silent": state.silent},
        severity="problem",
        view="layers",
    )


class _LayerHistory:
    """One layer over the snapshots so far.

    Attributes:
        start: The first snapshot at which its separation was measured. `first` has its measures then.
        first_rank: Its first effective rank. That is measured even while there is only one group to separate.
        best: Its highest separation so far.
        chance: The separation of a layer that carries no information.
    """

    def __init__(self, case: Case, layer: str) -> None:
        self._case, self._layer, self.chance = case, layer, majority_share(case.held_out.activations)
        points = [point for point in case.points if layer in point.layers]
        self.start = next((point for point in points if np.isfinite(point.layers[layer].separation)), points[0])
        self.first_rank = next(filter(np.isfinite, (one.layers[layer].effective_rank for one in points)), np.nan)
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
            return now.silent >= _SILENT or (has_forgotten and has_narrowed) or self.has_stalled(point)
        # Without predictions, neither sign is enough alone: sparse codes are silent, and decoders start at a low rank.
        fewest = min(self.first.effective_rank / 4, _LOW_RANK) * self._case.held_out.is_embedding
        has_shrunk = self._has_settled_below(fewest, now)
        return has_shrunk or (now.silent >= _SILENT and now.effective_rank <= _LOW_RANK)

    def has_stalled(self, point: Point) -> bool:
        """Whether a model of frames, pixels or tokens is stuck, mostly wrong, with this layer at a very low rank.

        Neither its loss nor its separation need show that. The loss falls just by learning how common the blank is,
        and groups that come from its own predictions or alignment are easy to separate.
        """
        case, now = self._case, point.layers.get(self._layer)
        if now is None or case.held_out.targets != "positions" or case.may_be_on_early_plateau:
            return False
        return point.scores.error > _MOSTLY_WRONG and self._has_settled_below(min(self.first_rank / 4, _LOW_RANK), now)

    def _has_settled_below(self, rank: float, now: LayerPoint) -> bool:
        """Whether its effective rank is at most `rank`, and neither it nor the loss is still improving."""
        return now.effective_rank <= rank and self._case.has_plateaued and not self._is_recovering()

    def _is_recovering(self) -> bool:
        now, then = (point.layers.get(self._layer) for point in (self._case.points[-1], self._case.earlier))
        if now is None or then is None:
            return False
        return now.effective_rank > 1.1 * then.effective_rank or now.separation > then.separation + CLEAR_SEPARATION / 2
