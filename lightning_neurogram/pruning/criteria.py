"""Which units to keep."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

CRITERIA = ("redundancy", "entropy", "entropy_per_layer", "profile", "weight_norm", "random")
BEST = CRITERIA[0]


def counts_to_keep(units: Sequence[int], amount: float) -> list[int]:
    """The same share of each layer, rounded so that the total is right, and at least one."""
    removed = np.diff(np.round(np.cumsum([0, *units]) * amount)).astype(int)
    return [max(count - gone, 1) for count, gone in zip(units, removed.tolist(), strict=True)]


def lowest_over_all_layers(scores: Mapping[str, np.ndarray], amount: float) -> dict[str, np.ndarray]:
    """By layer, the units that stay when the highest-scoring share of all goes. Each layer keeps its lowest."""
    protected = [np.where(np.arange(len(score)) == score.argmin(), -np.inf, score) for score in scores.values()]
    everything = np.concatenate(protected)
    stays = np.ones(len(everything), bool)
    stays[
        np.argsort(-everything, kind="stable")[: min(round(amount * len(everything)), len(everything) - len(scores))]
    ] = False
    by_layer = np.split(stays, np.cumsum([len(score) for score in protected])[:-1])
    return {name: np.flatnonzero(mask) for name, mask in zip(scores, by_layer, strict=True)}


def by_redundancy(covariance: Tensor, weights: Tensor) -> Iterator[int]:
    """One at a time, the unit that explains most of what the readers still lack: a pivoted Cholesky factorisation.

    Args:
        covariance: [units, units].
        weights: [units, outputs]: what each unit adds to all that is computed from the layer.
    """
    spread, reach = covariance.numpy(), (weights @ weights.T).numpy()
    felt = spread @ reach
    unexplained, variances = (felt * spread).sum(1), spread.diagonal().copy()
    factor, open_units = np.zeros_like(spread), np.ones(len(spread), bool)
    floor = 1e-4 * variances.mean() + 1e-30  # As in refitting, which cannot lean on a unit that hardly varies.
    for taken in range(len(spread)):
        unit = int(np.where(open_units, unexplained / (variances.clip(min=0) + floor), -np.inf).argmax())
        yield unit
        open_units[unit], known = False, factor[:taken]
        column = (spread[unit] - known[:, unit] @ known) / np.sqrt(max(variances[unit], 0) + floor)
        most = np.sqrt(variances.clip(min=0))  # Holds in exact arithmetic; without it, rounding errors multiply.
        factor[taken] = column = column.clip(-most, most)
        reached = reach @ column
        unexplained += column**2 * (column @ reached) - 2 * column * (felt @ column - (known @ reached) @ known)
        variances -= column**2
