"""Checks for a model that does no better than chance, long after it should."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import CLEAR_SEPARATION, beats_chance, majority_share
from lightning_neurogram.diagnosis.read_out import measures
from lightning_neurogram.diagnosis.wording import both_scores_text, score_text
from lightning_neurogram.results.finding import Finding

_STEPS_FOR_A_PROBLEM, _LEAST_TRAINING_ROWS = 200, 190


def not_learning(case: Case) -> Iterator[Finding]:
    """Reports it late in a fit that is not improving, or at once if the training labels are unrelated to the inputs."""
    if not case.trend or case.held_out.targets == "none" or beats_chance(case):
        return
    now, then = case.trend[-1], case.earlier
    steps_with_epochs, steps_without = (50, 200) if case.is_last else (150, 1000)
    is_late = (now.epoch >= 2 and now.step >= steps_with_epochs) or now.step >= steps_without
    separations = [point.layers[case.deepest].separation for point in (then, now) if case.deepest in point.layers]
    is_falling = now.scores.loss < 0.99 * then.scores.loss
    is_improving = (
        is_falling
        or now.scores.learning_rate > then.scores.learning_rate
        or separations[-1:] > [one + CLEAR_SEPARATION / 2 for one in separations[:1]]
    )
    chance = majority_share(case.held_out.activations)
    separating = {
        name: one.separation for name, one in now.layers.items() if one.separation >= chance + CLEAR_SEPARATION
    }
    in_training = _training_separation(case, separating)
    if in_training is None and (not is_late or (not case.is_last and is_improving) or case.may_be_on_early_plateau):
        return
    layer = next(reversed(separating), None)
    evidence = f"{both_scores_text(case)} " if case.training else f"It has {score_text(case, now.scores.error)}. "
    if layer is None:
        evidence += "No layer tells the groups apart."
    else:
        score = separating[layer]
        evidence += f"The deepest one that tells the groups apart is layer {layer}: {score:.0%} (chance: {chance:.0%})."
    advice, figures = "Check the learning rate, the loss, and that each label goes with its input.", {}
    changes = [one.weight_change for one in now.layers.values()]
    if in_training is not None:
        evidence += f" A read-out of the training examples gets only {in_training:.0%}."
        advice = "The training labels do not seem to go with their inputs. Check how the two are paired and shuffled."
        figures["training_separation"] = in_training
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
        severity="note" if in_training is None and is_falling and now.step < _STEPS_FOR_A_PROBLEM else "problem",
        view="layers",
    )


def _training_separation(case: Case, separating: dict[str, float]) -> float | None:
    """The best layer's separation of the training examples, if that is at chance although the held-out one is not.

    That means that the training labels are unrelated to their inputs. Otherwise it returns None.
    """
    if case.training is None or not separating:
        return None
    layer, rows = max(separating, key=separating.__getitem__), case.training.activations
    chance = majority_share(case.held_out.activations)
    # If one class makes up most of the training set, no linear classifier does much better than chance.
    is_clear = (rows.groups >= 0).sum() >= _LEAST_TRAINING_ROWS and majority_share(rows) <= chance + CLEAR_SEPARATION
    if layer not in rows.sketches or not is_clear or case.profiles.grouping != "label":
        return None
    in_training, held_out = (
        measures(side, len(rows), [layer]).get(layer, {}).get("separation", np.nan)
        for side in (rows, case.held_out.activations)  # On equally many rows, to be comparable.
    )
    above_chance = held_out - chance
    is_at_chance = above_chance >= 2 * CLEAR_SEPARATION and in_training - majority_share(rows) < above_chance / 5
    return in_training if is_at_chance else None
