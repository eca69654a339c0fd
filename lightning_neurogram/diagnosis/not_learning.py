"""A model that does no better than chance, long after it should."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import CLEAR_SEPARATION, beats_chance, commonest_share
from lightning_neurogram.diagnosis.read_out import measures
from lightning_neurogram.diagnosis.wording import on_both_sides, score_of
from lightning_neurogram.results.finding import Finding

_STEPS_TO_BE_SURE, _ROWS_TO_READ_OUT = 200, 190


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
        or separations[-1:] > [one + CLEAR_SEPARATION / 2 for one in separations[:1]]
    )
    chance = commonest_share(case.held_out.activations)
    apart = {name: one.separation for name, one in now.layers.items() if one.separation >= chance + CLEAR_SEPARATION}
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


def _training_separation(case: Case, apart: dict[str, float]) -> float | None:
    """That of the best layer, if it is at chance although the held-out examples' is not."""
    if case.training is None or not apart:
        return None
    layer, rows = max(apart, key=apart.__getitem__), case.training.activations
    own = commonest_share(case.held_out.activations)
    # Where one class makes up most of the training set, no read-out does much better than naming it.
    is_clear = (rows.groups >= 0).sum() >= _ROWS_TO_READ_OUT and commonest_share(rows) <= own + CLEAR_SEPARATION
    if layer not in rows.sketches or not is_clear or case.profiles.grouping != "label":
        return None
    taught, alike = (
        measures(side, len(rows), [layer]).get(layer, {}).get("separation", np.nan)
        for side in (rows, case.held_out.activations)  # From as few rows.
    )
    is_at_chance = alike - own >= 2 * CLEAR_SEPARATION and taught - commonest_share(rows) < (alike - own) / 5
    return taught if is_at_chance else None
