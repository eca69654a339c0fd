"""Checks whose findings are always notes: overconfidence, unused units, and a sample that is too small."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.analysis.calibration import wilson_upper
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.wording import quoted
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import LayerProfile

_Z_99 = 2.576  # The normal quantile for a two-sided 99% interval.
_LEAST_OVERCONFIDENCE, _LEAST_CONFIDENCE = 0.02, 0.5
_LEAST_UNUSED = 0.1  # The share of a layer's units.
_WHITE = 0.02  # A unit's largest value is negligible below this share of the 90th percentile over the layer.
_NOISY, _WANTED_ERROR = 0.5, 0.25  # Sampling errors, relative to the size of a map.


def overconfidence(case: Case) -> Iterator[Finding]:
    """Reports a mean confidence that is clearly above the accuracy."""
    outcomes = case.held_out.outcomes
    weights = outcomes.weights * np.isfinite(outcomes.loss)
    if case.held_out.targets != "class" or not weights.any():
        return
    accuracy, confidence = 1 - outcomes.mean(outcomes.error), outcomes.mean(outcomes.confidence, weights > 0)
    bound = wilson_upper(np.clip(accuracy, 0, 1), weights.sum() ** 2 / (weights**2).sum(), _Z_99)
    if confidence <= max(float(bound), _LEAST_CONFIDENCE) or confidence - accuracy < _LEAST_OVERCONFIDENCE:
        return
    excess = np.nan_to_num(outcomes.confidence - 1 + outcomes.error)
    worst = np.bincount(outcomes.predicted, weights * excess).argmax()
    own, name = (outcomes.predicted == worst) & (weights > 0), case.held_out.class_names[worst]
    yield Finding(
        "overconfidence",
        f"The model is overconfident: {confidence:.1%} sure on average, and {accuracy:.1%} right.",
        f'Most of all when it predicts "{name}": there it is {outcomes.mean(outcomes.confidence, own):.1%} sure, and '
        f"{1 - outcomes.mean(outcomes.error, own):.1%} right.",
        "Scale its logits by a temperature fitted on held-out data, or stop training earlier.",
        groups=[name],
        figures={"confidence": confidence, "accuracy": accuracy},
        examples=case.examples(outcomes.error > 0, by=outcomes.confidence),
        view="confidence",
    )


def unused_units(case: Case) -> Iterator[Finding]:
    """Reports the layers in which a tenth of the units or more are unused."""
    layers = case.profiles.hidden.values()
    unused = {layer.name: _unused(layer) for layer in layers}
    idle = sorted(
        (layer for layer in layers if unused[layer.name].mean() >= _LEAST_UNUSED),
        key=lambda layer: -unused[layer.name].mean(),
    )
    if not idle:
        return
    counts = (f"{layer.name}: {unused[layer.name].sum()} of {layer.units} ({layer.dead.sum()} dead)" for layer in idle)
    yield Finding(
        "unused_units",
        f"{unused[idle[0].name].mean():.0%} of the units of {idle[0].name} are dead or unused.",
        f"They never vary, or are nearly silent and white in every group's map. {shortlist(counts, 8)}.",
        "If accuracy is good, a narrower layer will do. If not, try a lower learning rate or a leaky activation.",
        idle[0].name,
        figures={"share": float(unused[idle[0].name].mean())},
        view="entropy",
        units=np.flatnonzero(unused[idle[0].name]).tolist(),
    )


def _unused(layer: LayerProfile) -> np.ndarray:
    """Marks the units that are dead, or both nearly inactive and white in every map.

    White alone is not enough: a unit may respond strongly to something in which these groups do not differ.
    """
    filled = layer.table.filled
    if not filled.any():
        return layer.dead
    strengths = [abs(array[filled]).max(0) for array in (layer.values, layer.activity)]
    white, silent = (strength <= _WHITE * np.quantile(strength, 0.9) for strength in strengths)
    return layer.dead | (white & silent)


def small_sample(case: Case) -> Iterator[Finding]:
    """Reports the groups whose map in the last layer is mostly sampling error."""
    layer = list(case.profiles.values())[-1]
    table = layer.table
    noisy = np.flatnonzero(table.filled & ((layer.error > _NOISY) | (table.counts < 2)))
    if not case.is_whole or not len(noisy) or table.filled.sum() < 2:
        return
    names, count = [table.names[group] for group in noisy], float(np.median(table.counts[noisy]))
    error = float(np.median(np.nan_to_num(layer.error[noisy], nan=1)))
    can_grow = (table.weights[noisy] > table.counts[noisy] + 0.5).any()
    remedy = "Raise examples_per_group and Options(max_examples)" if can_grow else "Hold out more data"
    yield Finding(
        "small_sample",
        f"The sample is too small for {len(noisy)} of {table.filled.sum()} groups: {shortlist(quoted(names), 5)}.",
        f"With about {count:.0f} in each, their maps have a sampling error of {error:.0%}.",
        f"{remedy}: at least {count * (error / _WANTED_ERROR) ** 2:.0f} examples per group would bring that to "
        f"{_WANTED_ERROR:.0%}, if the groups differ at all.",
        layer.name,
        names[:20],
        {"error": error},
    )
