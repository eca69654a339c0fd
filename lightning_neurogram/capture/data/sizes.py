"""The subsamples that a replayed snapshot can use when there is no time for the whole sample."""

from dataclasses import dataclass

import numpy as np

_TIERS = (3, 6, 12, 25, 50, 100)  # The subsamples' sizes, in examples per class.
_ENOUGH_TO_PLACE_UNITS = 50  # Examples per class, for feature maps that only the layout uses.


@dataclass(frozen=True)
class SnapshotSize:
    """A snapshot uses `per_class` examples of each stratum. Only the first `mapped` of them add to the feature maps."""

    per_class: float = np.inf
    mapped: float = np.inf


WHOLE = SnapshotSize()


def tiers_of(rank_in_class: np.ndarray, batch_size: int, scale: int = 1) -> list[int]:
    """The subsample sizes worth having: each adds about a batch or more, and leaves at least two examples over.

    Args:
        rank_in_class: See `Choice`.
        batch_size: The examples in one round, over all ranks.
        scale: See `Sample`.
    """
    tiers: list[int] = []
    before = 0
    for tier in (tier * scale for tier in _TIERS):
        below = int((rank_in_class < tier).sum())
        if before + min(batch_size, 32) <= below < len(rank_in_class) - 1:
            tiers, before = [*tiers, tier], below
    return tiers


def falling_sizes(tiers: list[int], scale: int, maps_only_place_units: bool) -> list[SnapshotSize]:
    """The sizes for snapshots during training: first the usual one, then smaller and smaller ones."""
    if not maps_only_place_units:
        return [WHOLE, *map(SnapshotSize, tiers[::-1])]
    usual = SnapshotSize(mapped=next((tier for tier in tiers if tier >= _ENOUGH_TO_PLACE_UNITS * scale), np.inf))
    return [usual, *(SnapshotSize(per_class, mapped=0) for per_class in [np.inf, *tiers[::-1]])]
