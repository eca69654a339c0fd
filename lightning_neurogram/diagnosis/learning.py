"""Findings about how training goes: it collapses, gets nowhere, leaves layers out, or learns by heart."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance, commonest_share, error_by_chance
from lightning_neurogram.diagnosis.read_out import measures
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import on_both_sides, score_of
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.trend import Point

_SILENT = 0.9  # Of a layer's units.
_STEPS_TO_COLLAPSE, _STEPS_TO_BE_SURE = 50, 200
_LEAST_SEPARATION = 0.1  # Above chance.
_STEPS_TO_STAND_STILL = 8
_ROWS_TO_READ_OUT = 190
_BY_HEART, _GRAVE_GAP, _NOTABLE_GAP = 0.02, 0.1, 0.05
_RISEN = 1.15  # Of the lowest held-out loss.

_AGAINST_COLLAPSE = "Lower the learning rate, warm it up, or clip the gradients."


def divergence(layer: str | None, last_good: int, step: int) -> Finding:
    return Finding(
        "collapse",
        f"Training diverged between steps {last_good} and {step}: {layer or 'the output'} is NaN or infinite.",
        f"So are some weights, or nearly. The stored maps end at step {last_good}.",
        f"Check the training data for NaNs. If it has none: {_AGAINST_COLLAPSE.lower()}",
        layer,
        figures={"since": step},
        severity="problem",
        view="layers",
    )


def collapse(case: Case) -> Iterator[Finding]:
    """The last layer has lost what it knew, and some layer has lost its units or its directions."""
    trend, deepest, chance = case.points, case.deepest, commonest_share(case.held_out.activations)
    if deepest not in trend[-1].layers or (case.trend and trend[-1].step < (1 if case.is_last else _STEPS_TO_COLLAPSE)):
        return

    def best(layer: str) -> float:
        return np.fmax.reduce([point.layers[layer].separation for point in trend if layer in point.layers])

    def has_collapsed(point: Point, layer: str) -> bool:
        now, first = point.layers[layer], next(one.layers[layer] for one in trend if layer in one.layers)
        has_forgotten = best(layer) - chance >= 2 * _LEAST_SEPARATION and now.separation < (best(layer) + chance) / 2
        has_shrunk = now.effective_rank <= min(first.effective_rank / 4, 2)
        has_narrowed = now.silent >= 0.5 or now.effective_rank <= first.effective_rank / 2
        if case.held_out.targets != "none":
            return now.silent >= _SILENT or (has_forgotten and has_narrowed)
        # A decoder begins with the mean of its outputs, which takes few directions.
        has_shrunk = has_shrunk and (case.held_out.is_embedding or not now.effective_rank)
        return now.silent >= _SILENT or (has_shrunk and case.has_settled and not _is_recovering(case, layer))

    now, first = trend[-1].layers[deepest], trend[0].layers.get(deepest, trend[-1].layers[deepest])
    is_harmed = not beats_chance(case) or now.separation <= first.separation - _LEAST_SEPARATION
    layer = next((name for name in trend[-1].layers if has_collapsed(trend[-1], name)), None)
    if layer is None or not is_harmed or not (has_collapsed(trend[-1], deepest) or now.separation < best(layer)):
        return
    run = _latest_run(trend, lambda point: layer in point.layers and has_collapsed(point, layer), layer)
    if len(run) < 2 and not case.is_last:
        return
    state, before = trend[-1].layers[layer], trend[0].layers.get(layer) if len(run) < len(trend) else None
    evidence = f"{state.silent:.0%} of its units are dead or hardly ever fire"
    if np.isfinite(state.separation):
        evidence += f", and a read-out of it has {state.separation:.0%} accuracy where chance is {chance:.0%}"
    if before is not None and np.isfinite([before.separation, state.separation]).all():
        evidence += (
            f". At step {trend[0].logged_step} it had {before.separation:.0%}, and an effective rank of "
            f"{before.effective_rank:.1f}, which is now {state.effective_rank:.1f}"
        )
    advice = _AGAINST_COLLAPSE if before else "Check how its weights are initialised, and the scale of the inputs."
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


def _is_recovering(case: Case, layer: str) -> bool:
    now, then = (point.layers.get(layer) for point in (case.points[-1], case.earlier))
    if now is None or then is None:
        return False
    return now.effective_rank > 1.1 * then.effective_rank or now.separation > then.separation + _LEAST_SEPARATION / 2


def not_learning(case: Case) -> Iterator[Finding]:
    if not case.trend or case.held_out.targets == "none" or beats_chance(case):
        return
    now, then = case.trend[-1], case.earlier
    is_late = (now.epoch >= 2 and now.step >= (50 if case.is_last else 150)) or now.step >= (
        200 if case.is_last else 1000
    )
    has_plateau = case.held_out.targets == "positions" and now.step < 1000  # As of CTC's blanks, or a background.
    separations = [point.layers[case.deepest].separation for point in (then, now) if case.deepest in point.layers]
    is_falling = now.scores.loss < 0.99 * then.scores.loss
    is_starting = (
        is_falling
        or now.scores.learning_rate > then.scores.learning_rate
        or separations[-1:] > [one + _LEAST_SEPARATION / 2 for one in separations[:1]]
    )
    chance = commonest_share(case.held_out.activations)
    apart = {name: one.separation for name, one in now.layers.items() if one.separation >= chance + _LEAST_SEPARATION}
    taught = _training_separation(case, apart)
    if taught is None and (not is_late or (not case.is_last and (is_starting or has_plateau))):
        return
    layer = next(reversed(apart), None)
    evidence = f"{on_both_sides(case)} " if case.training else f"It has {score_of(case, now.scores.error)}. "
    if layer is None:
        evidence += "No layer tells the groups apart."
    else:
        evidence += (
            f"The deepest one that tells the groups apart is layer {layer}: {apart[layer]:.0%} (chance: {chance:.0%})."
        )
    advice, figures = "Check the learning rate, the loss, and that each label goes with its input.", {}
    changes = [one.weight_change for one in now.layers.values()]
    if taught is not None:
        evidence += f" A read-out of the training examples gets only {taught:.0%}."
        advice = "The training labels do not seem to go with their inputs. Check how the two are paired and shuffled."
        figures["training_separation"] = taught
    elif 0 < (moved := np.fmax.reduce(changes, initial=0)) < 1e-3:
        evidence += f" No layer's weights have moved by more than {moved:.2g} of their size since the last snapshot."
        advice = "Raise the learning rate."
    yield Finding(
        "not_learning",
        f"The model does no better than chance after {now.logged_step} steps.",
        evidence,
        advice,
        layer or case.deepest,
        figures=figures | {"error": now.scores.error},
        severity="note" if taught is None and is_falling and now.step < _STEPS_TO_BE_SURE else "problem",
        view="layers",
    )


def frozen_layers(case: Case) -> Iterator[Finding]:
    still = [one for one in case.still if one.steps >= _STEPS_TO_STAND_STILL]
    grave = [one for one in still if one.reason != "updates" and not one.is_backbone]
    if not (shown := grave or still):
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
        severity="problem" if grave else "note",
        view="layers",
    )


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
    since = _latest_run(compared, is_grave)[0] if is_grave(now) else lowest
    since = min(since, lowest, key=lambda point: point.step) if has_risen else since
    yield Finding(
        "overfitting",
        f"The model has been learning the training set by heart since step {since.logged_step}.",
        on_both_sides(case)
        + f" Their loss has risen from {lowest.scores.loss:.3g} at step {lowest.logged_step} to {now.scores.loss:.3g}."
        * has_risen,
        "Stop earlier, train on more data, or add augmentation, dropout or weight decay.",
        case.deepest,
        figures={"since": since.step, "error": now.scores.error, "training_error": now.scores.training_error},
        severity="problem" if is_grave(now) else "note",
        examples=case.examples(case.held_out.outcomes.error > 0),
        view="training",
    )


def _latest_run(trend: Sequence[Point], holds: Callable[[Point], bool], layer: str | None = None) -> list[Point]:
    """The last points for which it holds. One at which the layer was not measured does not break the run."""

    def goes_on(point: Point) -> bool:
        return holds(point) or (layer in point.layers and np.isnan(point.layers[layer].effective_rank))

    return [point for point in itertools.takewhile(goes_on, reversed(trend)) if holds(point)][::-1]


def _training_separation(case: Case, apart: dict[str, float]) -> float | None:
    """That of the best layer, if it is at chance although the held-out examples' is not."""
    if case.training is None or not apart:
        return None
    layer, rows = max(apart, key=apart.__getitem__), case.training.activations
    own = commonest_share(case.held_out.activations)
    is_clear = (rows.groups >= 0).sum() >= _ROWS_TO_READ_OUT
    if layer not in rows.sketches or not is_clear or case.profiles.grouping != "label":
        return None
    taught, alike = (
        measures(side, len(rows), [layer]).get(layer, {}).get("separation", np.nan)
        for side in (rows, case.held_out.activations)  # From as few rows.
    )
    is_at_chance = alike - own >= 2 * _LEAST_SEPARATION and taught - commonest_share(rows) < (alike - own) / 5
    return taught if is_at_chance else None
