"""Reads the maps for the user. Every test would sooner say nothing than guess."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.analysis.attributes import findings_about_attributes
from lightning_neurogram.analysis.calibration import wilson_upper
from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.analysis.mistakes import findings_about_mistakes
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import INPUT, LayerProfile

_MOST_OF_A_KIND = 3
_Z_99 = 2.576
_LEAST_OVERCONFIDENCE = 0.02
_LEAST_UNUSED, _WHITE = 0.1, 0.02
_NOISY, _WANTED_ERROR = 0.5, 0.25


def find(layers: dict[str, LayerProfile], evidence: Evidence, seed: int, is_whole_sample: bool) -> list[Finding]:
    """The gravest first."""
    hidden = [layer for name, layer in layers.items() if name != INPUT]
    mistakes = list(findings_about_mistakes(evidence)) if evidence.has_predictions else []
    kinds = [finding.kind for finding in mistakes]
    return [
        *(finding for n, finding in enumerate(mistakes) if kinds[:n].count(finding.kind) < _MOST_OF_A_KIND),
        *findings_about_attributes(evidence, seed),
        # Wrong labels make a well-calibrated model look overconfident.
        *(() if {"held_out_labels", "training_labels"} & set(kinds) else _overconfidence(evidence)),
        *_unused_units(hidden),
        *(_small_sample((hidden or list(layers.values()))[-1]) if is_whole_sample else ()),
    ]


def _overconfidence(evidence: Evidence) -> Iterator[Finding]:
    weights = evidence.weights * (evidence.labels >= 0)
    if not weights.any() or not evidence.has_predictions:
        return
    accuracy, confidence = (np.average(column, weights=weights) for column in (evidence.right, evidence.confidence))
    bound = wilson_upper(np.minimum(accuracy, 1), weights.sum() ** 2 / (weights**2).sum(), _Z_99)
    if confidence <= bound or confidence - accuracy < _LEAST_OVERCONFIDENCE:
        return
    worst = evidence.class_names[
        np.bincount(evidence.predicted, weights * (evidence.confidence - evidence.right)).argmax()
    ]
    yield Finding(
        "overconfidence",
        f'The model is overconfident, most of all when it predicts "{worst}".',
        f"Its mean confidence is {confidence:.1%} and its accuracy {accuracy:.1%} (99% sure: at most {bound:.1%}).",
        "Scale its logits by a temperature fitted on held-out data, or stop training earlier.",
        groups=[worst],
        figures={"confidence": float(confidence), "accuracy": float(accuracy)},
    )


def _unused_units(layers: list[LayerProfile]) -> Iterator[Finding]:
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
        f"Up to {unused[idle[0].name].mean():.0%} of a layer's units are dead or unused.",
        f"They never vary, or are nearly silent and white in every group's map. {shortlist(counts, 8)}.",
        "If accuracy is good, a narrower layer will do. If not, try a lower learning rate or a leaky activation.",
        idle[0].name,
        figures={"share": float(unused[idle[0].name].mean())},
    )


def _unused(layer: LayerProfile) -> np.ndarray:
    """White alone is not enough: a unit may work hard at something that these groups do not differ in."""
    filled = layer.table.filled
    if not filled.any():
        return layer.dead
    strengths = [abs(array[filled]).max(0) for array in (layer.values, layer.activity)]
    white, silent = (strength <= _WHITE * np.quantile(strength, 0.9) for strength in strengths)
    return layer.dead | (white & silent)


def _small_sample(layer: LayerProfile) -> Iterator[Finding]:
    table = layer.table
    noisy = np.flatnonzero(table.filled & ((layer.error > _NOISY) | (table.counts < 2)))
    if not len(noisy) or table.filled.sum() < 2:
        return
    names, count = [table.names[group] for group in noisy], float(np.median(table.counts[noisy]))
    error = float(np.median(np.nan_to_num(layer.error[noisy], nan=1)))
    can_grow = (table.weights[noisy] > table.counts[noisy] + 0.5).any()
    remedy = "Raise examples_per_group and Options(max_examples)" if can_grow else "Hold out more data"
    yield Finding(
        "small_sample",
        f"The sample is too small for {len(noisy)} of {table.filled.sum()} groups: {shortlist(names, 5)}.",
        f"With {count:.0f} examples each, split halves put their maps off by {error:.0%} of their own size.",
        f"{remedy}: at least {count * (error / _WANTED_ERROR) ** 2:.0f} a group would bring that to "
        f"{_WANTED_ERROR:.0%}, if the groups differ at all.",
        layer.name,
        names[:20],
        {"error": error},
    )
