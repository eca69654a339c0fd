"""Divides a regression's targets into ranges, and names those."""

import itertools

import numpy as np

from lightning_neurogram.results.groups import BELOW, FROM


def range_edges(targets: np.ndarray, bins: int) -> list[float]:
    """Where up to `bins` ranges meet: at the quantiles or, if the targets take few values, halfway between those."""
    targets = targets[np.isfinite(targets)].astype(float)
    if len(distinct := np.unique(targets)) <= bins:
        edges = (distinct[1:] + distinct[:-1]) / 2
    else:
        edges = np.unique(np.quantile(targets, np.arange(1, bins) / bins))
        # A range includes its lower end, so an edge at the smallest target would leave the first range empty.
        edges = np.unique(np.where(edges > distinct[0], edges, (distinct[0] + distinct[1]) / 2))
    if not len(edges):
        return []
    # Round each edge to two digits of the gap to its nearest neighbour, so that the ranges' names are short and exact.
    gaps = np.diff([distinct[0], *edges, distinct[-1]])
    gaps = np.minimum(*(np.where(part > 0, part, np.inf) for part in (gaps[1:], gaps[:-1])))
    return [round(edge, 1 - int(np.floor(np.log10(gap)))) for edge, gap in zip(edges.tolist(), gaps, strict=True)]


def range_names(edges: list[float]) -> list[str]:
    texts = [f"{edge:.10g}" for edge in edges]
    inner = (f"{low} to {high}" for low, high in itertools.pairwise(texts))
    return [BELOW + texts[0], *inner, FROM + texts[-1]] if texts else ["all"]
