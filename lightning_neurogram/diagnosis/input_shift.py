"""Checks for held-out inputs that are preprocessed differently from the training ones."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.analysis.evidence import Inputs
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.differences import Comparison, Difference, InputDifference
from lightning_neurogram.diagnosis.read_out import StandardisedLayer
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_means
from lightning_neurogram.diagnosis.wording import both_scores_text, moments_text
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

# Bounds on `Difference.shift` and `Difference.spread_ratio`. Ordinary augmentation stays below the first pair.
_CLEAR_SHIFT, _CLEAR_RATIO = 0.3, 1.5
_GROSS_SHIFT, _GROSS_RATIO = 1.0, 3
_LEAST_LOSS_RATIO = 1.15  # The held-out loss over the training loss.
_TRAINING_QUANTILE, _LEAST_SHARE_OUTSIDE = 0.95, 0.15
_EXAMPLES = 20


def input_shift(case: Case, comparison: Comparison, trusts_layers: bool) -> Iterator[Finding]:
    """Reports a gross difference in the inputs, or a clear one that also raises the held-out loss.

    Augmentation makes the inputs differ too. But it leaves the held-out examples within the range of the training
    ones, and does not raise their loss.

    Args:
        trusts_layers: Also look at the first layer, which may show what the pooled inputs do not. Pass False if
            something else, such as a shortcut, is known to change that layer.
    """
    inputs, hidden = comparison.inputs, comparison.held_out.activations.hidden
    # A layer's spread is less reliable than the input's: it is noisy if units rarely fire, and memorisation changes it.
    first = [comparison.in_layer(name) for name in hidden[:trusts_layers] if case.points[-1].layers[name].silent < 0.5]
    early = [*([(inputs.cells, _CLEAR_RATIO)] if inputs else []), *((one, _GROSS_RATIO) for one in first)]
    clear, outside = [one for one, ratio in early if _exceeds(one, _CLEAR_SHIFT, ratio)], _cells_outside(inputs)
    is_gross = bool(clear) and _have_one_shape(comparison) and _exceeds(clear[0], _GROSS_SHIFT, _GROSS_RATIO)
    if not is_gross and not (_is_harmed(case, comparison) and (len(outside) or any(map(_is_separable, clear)))):
        return
    layer = next((name for name in hidden if _exceeds(comparison.in_layer(name), _CLEAR_SHIFT, _CLEAR_RATIO)), None)
    layer = layer or max(hidden, key=lambda name: comparison.in_layer(name).shift, default=case.deepest)
    shift = comparison.in_layer(layer).shift
    evidence = [
        _how_inputs_differ(comparison, inputs, outside),
        f"From layer {layer} on, all groups' profiles are shifted alike, by {shift:.2g} times their spread."
        * (shift >= 0.1),
    ]
    evidence += [both_scores_text(case)] if np.isfinite(case.profiles.diagnosis.scores.error) else []
    yield Finding(
        "input_shift",
        "The held-out inputs differ from the training inputs: they seem to be preprocessed otherwise.",
        " ".join(filter(None, evidence)),
        "Give both the same scaling, normalisation, resizing and vocabulary; only augmentation should differ.",
        layer,
        figures={"shift": early[0][0].shift, "spread_ratio": early[0][0].spread_ratio},
        severity="problem",
        examples=case.examples(np.ones(len(case.held_out.outcomes), bool))[:_EXAMPLES],
        view="training",
    )


def _exceeds(difference: Difference, shift: float, ratio: float) -> bool:
    return difference.shift >= shift or not 1 / ratio < difference.spread_ratio < ratio


def _have_one_shape(comparison: Comparison) -> bool:
    """Whether all inputs have the same shape. If not, unrecognised padding could account for any difference."""
    inputs = (side.inputs for side in (comparison.training, comparison.held_out))
    shapes = [one.shapes for one in inputs if one is not None and one.shapes is not None]
    return len(shapes) < 2 or (shapes[0].shape[1] == shapes[1].shape[1] and not np.ptp(np.r_[*shapes], axis=0).any())


def _is_harmed(case: Case, comparison: Comparison) -> bool:
    """Whether the held-out loss is clearly higher than the training loss.

    False if it was ever clearly lower, as it is early in a fit with augmentation.
    """
    if any(point.scores.loss * _LEAST_LOSS_RATIO**0.5 < point.scores.training_loss for point in case.trend):
        return False
    held_out, training = comparison.held_out.outcomes, comparison.training.outcomes
    is_worse = held_out.mean(held_out.loss) >= _LEAST_LOSS_RATIO * training.mean(training.loss)
    return is_worse and z_of_means(held_out.loss, training.loss) >= needed_z() - 1


def _cells_outside(inputs: InputDifference | None) -> np.ndarray:
    """The input cells in which many held-out examples lie well outside the training range, the worst first."""
    if inputs is None or inputs.tokens is not None or len(inputs.cells.training.values) < 200:
        return np.zeros(0, int)
    low, high = np.quantile(inputs.cells.training.values, [0.005, 0.995], axis=0)
    values, margin = inputs.cells.held_out.values, (high - low) / 20 + 1e-6
    shares = ((values < low - margin) | (values > high + margin)).mean(0)
    return np.argsort(-shares, kind="stable")[: (shares >= _LEAST_SHARE_OUTSIDE).sum() * (len(values) >= 100)]


def _is_separable(difference: Difference) -> bool:
    """Whether most held-out examples lie beyond 95% of the training ones.

    That is tested along a linear classifier's logit, and by the distance from the training mean in both directions.
    """
    training, held_out = difference.training.values, difference.held_out.values
    is_held_out = np.r_[np.zeros(len(training), int), np.ones(len(held_out), int)]
    rows = StandardisedLayer(np.r_[training, held_out])
    logits = rows.cross_fitted(is_held_out, np.arange(len(is_held_out)) % 2 == 0)
    spreads = np.linalg.norm(np.r_[training, held_out] - training.mean(0), axis=1)
    return any(
        np.median(scores[len(training) :]) > np.quantile(scores[: len(training)], _TRAINING_QUANTILE)
        for scores in (logits[:, 1] - logits[:, 0], spreads, -spreads)
    )


def _how_inputs_differ(comparison: Comparison, inputs: InputDifference | None, outside: np.ndarray) -> str:
    """A sentence for the finding's evidence; empty if the inputs were not kept."""
    training, held_out = comparison.training.inputs, comparison.held_out.inputs
    if inputs is None or training is None or held_out is None:
        return ""
    if inputs.tokens is not None:
        own, other = (side.values.sum(0) / side.values.sum() for side in (inputs.cells.training, inputs.cells.held_out))
        return f"Their token ids have other frequencies: {abs(own - other).sum() / 2:.0%} would have to change."
    assert training.cells is not None and held_out.cells is not None and training.shapes is not None  # noqa: PT018
    is_table = training.cells.shape[1:] == tuple(training.shapes[0]) and training.cells.ndim == 2
    if is_table and 0 < len(outside) <= training.cells.shape[1] / 3:
        own, usual = held_out.cells[:, outside[0]], training.cells[:, outside[0]]
        others = f" Other such columns: {shortlist(outside[1:], 5)}." * (len(outside) > 1)
        return f"Column {outside[0]} has {moments_text(own.mean(), own.std(), usual.mean(), usual.std())}.{others}"
    (mean, spread), (usual_mean, usual_spread) = _moments(held_out), _moments(training)
    if abs(mean - usual_mean) > 0.1 * usual_spread or not 0.85 < spread / (usual_spread + 1e-30) < 1.18:
        return f"Their values have {moments_text(mean, spread, usual_mean, usual_spread)}."
    return (
        "Their values have the same mean and spread but lie in other places, as when channels or columns are in "
        "another order, or images are turned."
    )


def _moments(inputs: Inputs) -> tuple[float, float]:
    """The mean and the standard deviation of all input values."""
    assert inputs.moments is not None
    mean, square = np.nanmean(inputs.moments, 0, dtype=float)
    return float(mean), float(np.sqrt(max(square - mean**2, 0)))
