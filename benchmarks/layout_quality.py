"""The default layout on real layers, against `umap_pso` (mean of 5 seeds) and, live, against laying out afresh."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
from scipy.stats import gmean

from benchmarks.figure import Figure
from benchmarks.real_layers import RealLayer, real_layers
from benchmarks.settings import Settings
from lightning_neurogram import compute_layout, map_quality

TARGETS = {"convexity": {"least": 1.2}, "roughness": {"most": 0.8}, "trustworthiness": {"least": 1}}
LATE = 5  # Epochs.


def figures(settings: Settings) -> Iterator[Figure]:
    layers = real_layers(settings)
    ours, from_nap, theirs = np.array([_qualities(layer) for layer in layers]).transpose(1, 2, 0)
    for what, ratios in (("", ours / theirs), (", without `values=`", from_nap / theirs)):
        for (measure, target), by_layer in zip(TARGETS.items(), ratios, strict=True):
            yield Figure(measure + what, _span(by_layer), "`umap_pso`", gmean(by_layer), **target)
    movement, convexity, roughness = np.array([_live(layer) for layer in layers]).T
    yield Figure(f"live: movement in the last {LATE} epochs", _span(movement), "afresh", movement.mean(), most=0.1)
    yield Figure("live: roughness", _span(roughness), "afresh", gmean(roughness), most=1.1)
    yield Figure("live: convexity", _span(convexity), "afresh", gmean(convexity))


def _span(ratios: np.ndarray) -> str:
    return f"{ratios.min():.2f} to {ratios.max():.2f} over {len(ratios)} layers"


def _scores(layer: RealLayer, layout: np.ndarray, epoch: int = -1) -> list[float]:
    quality = asdict(map_quality(layer.naps[epoch], layout, layer.values[epoch]))
    return [quality[measure] for measure in TARGETS]


def _qualities(layer: RealLayer) -> list[np.ndarray]:
    def mean_over_seeds(method: str, values: np.ndarray | None) -> np.ndarray:
        layouts = (compute_layout(layer.naps[-1], method, seed, values=values) for seed in range(5))
        return np.mean([_scores(layer, layout) for layout in layouts], 0)

    return [mean_over_seeds("disc", layer.values[-1]), mean_over_seeds("disc", None), mean_over_seeds("umap_pso", None)]


def _live(layer: RealLayer) -> list[float]:
    live, afresh = [None], []
    for nap, values in zip(layer.naps, layer.values, strict=True):
        live.append(compute_layout(nap, start=live[-1], values=values))
        afresh.append(compute_layout(nap, values=values))

    def measured(layouts: list) -> np.ndarray:
        movement = np.linalg.norm(np.diff(layouts[-LATE - 1 :], axis=0), axis=2).mean()
        return np.r_[movement, np.mean([_scores(layer, layouts[epoch], epoch)[:2] for epoch in range(-LATE, 0)], 0)]

    return (measured(live) / measured(afresh)).tolist()
