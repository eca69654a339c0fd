"""python -m benchmarks.layouts: our swarm and our default layout against the published method in plain NumPy."""

from functools import partial

import numpy as np

from benchmarks.published import plain_swarm, plain_umap
from benchmarks.timing import in_turns, seconds
from lightning_neurogram import compute_layout
from lightning_neurogram.layouts.swarm import swarm
from recipes.command import print_table, run


def compare(units: tuple[int, ...] = (128, 512)) -> None:
    """On sparse random profiles of ten groups, with UMAP already compiled."""
    rng, rows = np.random.default_rng(0), []
    plain_umap(rng.random((64, 10)), 0)
    for count in units:
        nap = rng.exponential(size=(10, count)) * (rng.random((10, count)) < 0.4)
        nap -= nap.mean(0)
        embedding, start = seconds(partial(plain_umap, nap.T, 0)), plain_umap(nap.T, 0)
        plain = seconds(partial(plain_swarm, start))
        ours, disc = in_turns(partial(swarm, start), partial(compute_layout, nap), rounds=3)
        rows.append([count, embedding + plain, f"{plain / ours:.0f}x", f"{(embedding + plain) / disc:.0f}x"])
    print_table(["units", "published umap_pso (s)", "our swarm against the plain one", "disc against umap_pso"], rows)


if __name__ == "__main__":
    run(compare)
