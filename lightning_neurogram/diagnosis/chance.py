"""What a model that has learnt nothing would score, and whether this one does better."""

import numpy as np

from lightning_neurogram.analysis.evidence import Activations, Outcomes
from lightning_neurogram.diagnosis.case import Case

CLEAR_SEPARATION = 0.1  # Above chance, or between two read-outs.
_LEAST_SKILL = 0.15  # Of the way from chance to no error.
_BELOW_CHANCE = 0.97  # Of the loss.


def commonest_share(rows: Activations) -> float:
    """The separation that a layer has by chance."""
    groups = rows.groups[rows.groups >= 0]
    return float(np.bincount(groups).max(initial=0) / max(len(groups), 1))


def error_by_chance(outcomes: Outcomes) -> float:
    """Of a regression that always predicts the median; scaled from the first target to all."""
    guesses = np.nanmedian(outcomes.labels), outcomes.predicted
    usual, own = (outcomes.mean(abs(outcomes.labels - guess)) for guess in guesses)
    return outcomes.mean(outcomes.error) * usual / max(own, 1e-30) or 1.0


def beats_chance(case: Case) -> bool:
    """By its predictions, class by class; or by its loss, since it may rightly never predict a rare class."""
    targets, outcomes, rows = case.held_out.targets, case.held_out.outcomes, case.held_out.activations
    if targets == "none":
        return False
    if targets == "number":
        both = np.c_[outcomes.labels, outcomes.predicted][~np.isnan(outcomes.labels)].astype(float)
        return len(both) > 1 and bool(
            outcomes.mean(outcomes.error) < _BELOW_CHANCE * error_by_chance(outcomes)
            or np.mean(np.diff(both) ** 2) < _BELOW_CHANCE * both[:, 0].var()
        )
    labelled = rows.labels >= 0
    if not labelled.any() or not rows.top_classes.shape[1]:
        return _has_improved(case)
    sizes, right, weights = (
        np.bincount(rows.labels[labelled], part) for part in (None, rows.right[labelled], rows.weights[labelled])
    )
    recall, chance = np.mean(right[sizes > 0] / sizes[sizes > 0]), 1 / max((sizes > 0).sum(), 2)
    if recall - chance >= _LEAST_SKILL * (1 - chance):
        return True
    shares = weights[sizes > 0] / weights.sum()
    if targets != "class":
        return _has_improved(case)
    return bool(outcomes.mean(outcomes.loss) < _BELOW_CHANCE * -shares @ np.log(shares))


def _has_improved(case: Case) -> bool:
    """Where the loss by chance is not known, that of the untrained model stands in. Without one, nothing is said."""
    first, now = case.points[0], case.points[-1]
    return not case.trend or first.step > 0 or bool(now.scores.loss < 0.9 * first.scores.loss)
