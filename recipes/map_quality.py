"""python -m recipes.map_quality --config configs/map_quality.yaml --runs '[lightning_logs/version_0]'"""

from dataclasses import astuple, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lightning_neurogram import Options, compute_layout, compute_profiles, map_quality
from recipes.command import print_table, run
from recipes.vision.trained import load_trained

Aggregate = Literal["mean", "max", "centre", "random"]


def compare(runs: list[Path], layouts: list[str], aggregates: list[Aggregate], seeds: int = 5) -> None:
    """Measures the maps of trained MNIST recipes by layout, aggregation, alignment and layer.

    Args:
        runs: The recipes' log folders.
        layouts: Compared on the last layer. The first of them serves the other comparisons.
        aggregates: Compared on the last layer, if it is convolutional.
        seeds: Each figure is the mean over this many layouts.
    """
    for log_dir in runs:
        model, data = load_trained(log_dir)
        aligned = compute_profiles(model, data.test_set)
        last = list(aligned)[-1]
        cases: list[tuple[str, str, Aggregate, bool]] = [(last, method, "mean", True) for method in layouts]
        cases += [(name, layouts[0], "mean", True) for name in list(aligned)[:-1]]
        if aligned[last].nap.ndim > 2:
            cases += [(last, layouts[0], aggregate, True) for aggregate in aggregates if aggregate != "mean"]
            cases += [(name, layouts[0], "mean", False) for name in aligned]
        rows: list[list[Any]] = []
        for name, method, aggregate, align in cases:
            options = Options(aggregate=aggregate)
            layer = compute_profiles(model, data.test_set, name, align=align, options=options)[name]
            points = (compute_layout(layer.nap, method, seed, values=layer.values) for seed in range(seeds))
            scores = [map_quality(layer.nap, layout, layer.values) for layout in points]
            rows.append([name, method, aggregate, "yes" if align else "no", *np.mean(list(map(astuple, scores)), 0)])
        print(log_dir)
        print_table(["layer", "layout", "aggregate", "aligned", *(field.name for field in fields(scores[0]))], rows)


if __name__ == "__main__":
    run(compare)
