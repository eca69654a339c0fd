"""What a model that has learnt nothing would score, and whether this one does better."""

import numpy as np

from lightning_neurogram.analysis.evidence import Activations, Outcomes
from lightning_neurogram.diagnosis.case import Case

CLEAR_SEPARATION = 0.1  # A separation must differ by this much, from chance or from another, to count.
_LEAST_RECALL_ABOVE_CHANCE = 0.15  # As a share of the way from chance to 1.
_BELOW_CHANCE = 0.97  # A loss or an error beats chance below this share of that of a constant prediction.


def majority_share(rows: Activations) -> float:
    """The share of the largest group, which is the separation of a layer that carries no information."""
    groups = rows.groups[rows.groups >= 0]
    return float(np.bincount(groups).max(initial=0) / max(len(groups), 1))


def error_by_chance(outcomes: Outcomes) -> float:
    """The mean error of a regression that always predicts the median.

    Only the first target is kept per example, so its ratio to the model's own error is applied to all targets.
    """
    guesses = np.nanmedian(outcomes.labels), outcomes.predicted
    usual, own = (outcomes.mean(abs(outcomes.labels - guess)) for guess in guesses)
    return outcomes.mean(outcomes.error) * usual / max(own, 1e-30) or 1.0


def beats_chance(case: Case) -> bool:
    """Whether the model beats a constant prediction, in mean recall over the classes or else in its loss.

    The loss counts too, because a good model may rightly never predict a rare class.
    """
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
    if recall - chance >= _LEAST_RECALL_ABOVE_CHANCE * (1 - chance):
        return True
    shares = weights[sizes > 0] / weights.sum()
    if targets != "class":
        return _has_improved(case)
    return bool(outcomes.mean(outcomes.loss) < _BELOW_CHANCE * -shares @ np.log(shares))


def _has_improved(case: Case) -> bool:
    """Whether the loss is clearly below the untrained model's, for tasks whose loss by chance is unknown.

    Without a snapshot at step 0 it is True, so that no problem is reported.
    """
    first, now = case.points[0], case.points[-1]
    return not case.trend or first.step > 0 or bool(now.scores.loss < 0.9 * first.scores.loss)
