"""Which units to keep."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

Criterion = Literal["redundancy", "entropy", "entropy_per_layer", "profile", "weight_norm", "random"]
Criterion.__doc__ = """The name of a way to choose which units stay, for `prune` and `compare_pruning`.

- "redundancy" (the default) keeps, one at a time, the unit that explains most of what the next layers still lack.
  Of two units that carry the same information, one goes.
- "entropy" keeps the units of lowest entropy over all layers, which are those that respond to the fewest classes.
  It is the criterion of Sim's paper, and often does worse than "random".
- "entropy_per_layer" does the same within each layer, and takes the same share of every layer, as do those below.
- "profile" keeps the units whose mean activation differs most between classes.
- "weight_norm" keeps the units whose incoming weights have the largest L1 norm.
- "random" keeps a seeded random choice, as a baseline.

Example:
    >>> from typing import get_args
    >>> from lightning_neurogram import Criterion
    >>> get_args(Criterion)
    ('redundancy', 'entropy', 'entropy_per_layer', 'profile', 'weight_norm', 'random')
"""
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
BEST = CRITERIA[0]
_NEGLIGIBLE = 1e-8  # Of what the first unit explains.


def counts_to_keep(units: Sequence[int], amount: float) -> list[int]:
    """The same share of each layer, rounded so that the total is right, and at least one."""
    removed = np.diff(np.round(np.cumsum([0, *units]) * amount)).astype(int)
    return [max(count - gone, 1) for count, gone in zip(units, removed.tolist(), strict=True)]


def highest_of_each_layer(scores: Sequence[np.ndarray], amount: float) -> list[np.ndarray]:
    """For each layer, the units or heads that stay when the same share of each goes."""
    counts = counts_to_keep([len(score) for score in scores], amount)
    return [np.argsort(-score, kind="stable")[:count] for score, count in zip(scores, counts, strict=True)]


def highest_over_all_layers(scores: Sequence[np.ndarray], blocks: Sequence[int], amount: float) -> list[np.ndarray]:
    """Likewise when the lowest-scoring share of all units goes. Each layer keeps its highest."""
    lengths = [len(score) for score in scores]
    everything = np.concatenate([np.where(np.arange(len(one)) == one.argmax(), np.inf, one) for one in scores])
    order, sizes = np.argsort(everything, kind="stable")[: -len(scores)], np.repeat(blocks, lengths)
    stays = np.ones(len(everything), bool)
    stays[order[sizes[order].cumsum() <= round(amount * sizes.sum())]] = False
    return [np.flatnonzero(mask) for mask in np.split(stays, np.cumsum(lengths)[:-1])]


def by_redundancy(readers: Sequence[tuple[Tensor, Tensor]], block: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """One at a time, the unit that explains most of what the readers still lack: a pivoted Cholesky factorisation.

    Args:
        readers: For each, the covariance of the units, and [units, any]: what each unit adds to the outputs.
        block: So many neighbouring units count as one.

    Returns:
        The blocks in that order, and what each explained.
    """
    spread, reach = (torch.stack(part).float() for part in zip(*readers, strict=True))
    count, units = spread.shape[:2]
    lacking, factor, variances = spread @ reach, torch.zeros_like(spread), spread.diagonal(0, 1, 2).clone()
    floor = 1e-4 * variances.mean(1, keepdim=True) + 1e-30  # As in refitting, which cannot lean on what hardly varies.
    within = spread.view(count, -1, block, units // block, block).diagonal(0, 1, 3).movedim(-1, 1).clone()
    is_open = np.ones(units // block, bool)
    order: list[int] = []
    gains: list[float] = []
    for taken in range(0, units, block):
        if block == 1:
            offers = (lacking.norm(dim=2).square() / (variances.clamp(min=0) + floor)).sum(0).numpy()
        else:
            parts = lacking.unflatten(1, (-1, block))
            offers = parts * torch.linalg.solve(within + torch.diag_embed(floor[..., None].expand(-1, 1, block)), parts)
            offers = offers.sum((0, 2, 3)).numpy()
        best = int(np.where(is_open, offers, -np.inf).argmax())
        if gains and offers[best] < _NEGLIGIBLE * gains[0]:
            rest = np.flatnonzero(is_open)[np.argsort(-offers[is_open], kind="stable")]
            return np.r_[order, rest], np.r_[gains, offers[rest] / len(rest)].clip(min=0)
        is_open[best] = False
        order.append(best)
        gains.append(offers[best])
        for row, unit in enumerate(range(best * block, (best + 1) * block), taken):
            most = variances.clamp(min=0).sqrt()  # Holds in exact arithmetic; without it, rounding errors multiply.
            scale = (most[:, unit, None].square() + floor).rsqrt()
            known = factor[:, :row]
            column = ((spread[:, unit] - (known[:, None, :, unit] @ known)[:, 0]) * scale).clamp(-most, most)
            factor[:, row] = column
            lacking.baddbmm_(column[..., None], (lacking[:, unit] * scale)[:, None], alpha=-1)
            variances -= column.square()
            if block > 1:
                within -= column.view(count, -1, block, 1) * column.view(count, -1, 1, block)
    return np.array(order), np.array(gains).clip(min=0)
