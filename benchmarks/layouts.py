"""How many times as fast `compute_layout` is as the published method in plain NumPy, with UMAP already compiled."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.figure import Figure
from benchmarks.inputs import activity
from benchmarks.published import plain_swarm, plain_umap
from benchmarks.real_layers import real_layers
from benchmarks.settings import Settings
from benchmarks.timing import in_a_fresh_process, in_turns, seconds
from lightning_neurogram import compute_layout
from lightning_neurogram.layouts.features import filled_groups, unit_vectors

PUBLISHED = "published `umap_pso`"


def figures(settings: Settings) -> Iterator[Figure]:
    plain_umap(activity(64, 10, 0), 0)
    naps = {layer.name: layer.naps[-1] for layer in real_layers(settings)}
    naps = {name: nap for name, nap in naps.items() if nap.shape[1] >= 128}
    for name, nap in (naps | {"made up": _nap(2048, settings.seed)}).items():
        units = nap.shape[1]
        theirs, (ours,) = _published_seconds(nap), in_turns(partial(compute_layout, nap))
        what = f"{name}: {' x '.join(map(str, nap.shape))}"
        yield Figure(what, ours, PUBLISHED, theirs / ours, least=50 if units < 2048 else 200)
    nap = _nap(256, settings.seed)
    ours = seconds(partial(compute_layout, nap, "umap_pso"))
    yield Figure("our `umap_pso`, 256 units", ours, PUBLISHED, _published_seconds(nap) / ours)
    (small, _), (large, megabytes) = (in_a_fresh_process(_first_call, n, settings.seed) for n in (2048, 16384))
    yield Figure("16,384 units, a first call", large, "2,048 units", large / small, most=16)
    yield Figure("its process at its peak", f"{megabytes:.0f} MB", "2 GB", megabytes / 2048, most=1)


def _nap(units: int, seed: int) -> np.ndarray:
    nap = activity(40, units, seed)
    return nap - nap.mean(0)


def _first_call(units: int, seed: int) -> float:
    return seconds(partial(compute_layout, _nap(units, seed)))


def _published_seconds(nap: np.ndarray) -> float:
    """Every step of the swarm costs the same, so on a large layer a tenth of them is timed."""
    vectors, points = unit_vectors(filled_groups(nap)), []
    steps = 1000 if len(vectors) <= 512 else 100
    embedding = seconds(lambda: points.append(plain_umap(vectors, 0)))
    return embedding + seconds(partial(plain_swarm, points[0], steps=steps)) * 1000 / steps
