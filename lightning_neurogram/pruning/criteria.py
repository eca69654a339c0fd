"""The criteria by name, and the choice of the units to keep from their scores or their covariance."""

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
DEFAULT_CRITERION = CRITERIA[0]
_NEGLIGIBLE = 1e-8  # The ranking stops once a unit explains less than this share of what the first one did.


def counts_to_keep(units: Sequence[int], amount: float) -> list[int]:
    """How many units each layer keeps if all lose the share `amount`: at least one, and the right total."""
    removed = np.diff(np.round(np.cumsum([0, *units]) * amount)).astype(int)
    return [max(count - gone, 1) for count, gone in zip(units, removed.tolist(), strict=True)]


def highest_of_each_layer(scores: Sequence[np.ndarray], amount: float) -> list[np.ndarray]:
    """For each layer, the indices of the units or heads that stay when each layer loses its lowest-scoring `amount`."""
    counts = counts_to_keep([len(score) for score in scores], amount)
    return [np.argsort(-score, kind="stable")[:count] for score, count in zip(scores, counts, strict=True)]


def highest_over_all_layers(scores: Sequence[np.ndarray], blocks: Sequence[int], amount: float) -> list[np.ndarray]:
    """For each layer, the indices of the units or heads that stay when the lowest-scoring `amount` of all units goes.

    Each layer keeps at least its best one. `blocks` has each layer's units per score: 1, or the size of a head.
    """
    lengths = [len(score) for score in scores]
    everything = np.concatenate([np.where(np.arange(len(one)) == one.argmax(), np.inf, one) for one in scores])
    order, sizes = np.argsort(everything, kind="stable")[: -len(scores)], np.repeat(blocks, lengths)
    stays = np.ones(len(everything), bool)
    stays[order[sizes[order].cumsum() <= round(amount * sizes.sum())]] = False
    return [np.flatnonzero(mask) for mask in np.split(stays, np.cumsum(lengths)[:-1])]


def by_redundancy(readers: Sequence[tuple[Tensor, Tensor]], block: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Ranks units greedily: next is the one that explains most of what the ranked ones leave of the readers' effect.

    This is a pivoted Cholesky factorisation of the units' covariance.

    Args:
        readers: For each layer that reads the units: their covariance, [units, units], and their effect on the model's
            outputs, [units, any], as `ReaderStatistics` has them.
        block: This many adjacent units are ranked as one, such as an attention head.

    Returns:
        The indices of the units or blocks, the most useful first, and how much each explained.
    """
    covariance, effects = (torch.stack(part).float() for part in zip(*readers, strict=True))
    count, units = covariance.shape[:2]
    # `unexplained` and `variances` are those of the units' residuals after a regression on the ranked units.
    unexplained, variances = covariance @ effects, covariance.diagonal(0, 1, 2).clone()
    factor = torch.zeros_like(covariance)
    # The same ridge as in refitting, which cannot predict much from a unit that hardly varies.
    floor = 1e-4 * variances.mean(1, keepdim=True) + 1e-30
    within_blocks = covariance.view(count, -1, block, units // block, block).diagonal(0, 1, 3).movedim(-1, 1).clone()
    is_unranked = np.ones(units // block, bool)
    order: list[int] = []
    gains: list[float] = []
    for taken in range(0, units, block):
        if block == 1:
            scores = (unexplained.norm(dim=2).square() / (variances.clamp(min=0) + floor)).sum(0).numpy()
        else:
            parts = unexplained.unflatten(1, (-1, block))
            ridge = torch.diag_embed(floor[..., None].expand(-1, 1, block))
            scores = (parts * torch.linalg.solve(within_blocks + ridge, parts)).sum((0, 2, 3)).numpy()
        best = int(np.where(is_unranked, scores, -np.inf).argmax())
        if gains and scores[best] < _NEGLIGIBLE * gains[0]:
            rest = np.flatnonzero(is_unranked)[np.argsort(-scores[is_unranked], kind="stable")]
            return np.r_[order, rest], np.r_[gains, scores[rest] / len(rest)].clip(min=0)
        is_unranked[best] = False
        order.append(best)
        gains.append(scores[best])
        for row, unit in enumerate(range(best * block, (best + 1) * block), taken):
            most = variances.clamp(min=0).sqrt()  # A bound on the column, which keeps rounding errors from growing.
            scale = (most[:, unit, None].square() + floor).rsqrt()
            known = factor[:, :row]
            column = ((covariance[:, unit] - (known[:, None, :, unit] @ known)[:, 0]) * scale).clamp(-most, most)
            factor[:, row] = column
            unexplained.baddbmm_(column[..., None], (unexplained[:, unit] * scale)[:, None], alpha=-1)
            variances -= column.square()
            if block > 1:
                within_blocks -= column.view(count, -1, block, 1) * column.view(count, -1, 1, block)
    return np.array(order), np.array(gains).clip(min=0)
