"""How much of the sample a replay runs, forwards and backwards."""

from dataclasses import dataclass

import numpy as np

_TIERS = (3, 6, 12, 25, 50, 100)
_ENOUGH_TO_PLACE_UNITS = 50


@dataclass(frozen=True)
class SnapshotSize:
    """The first `per_class` examples of each stratum count; the first `mapped` of those also add to feature maps."""

    per_class: float = np.inf
    mapped: float = np.inf


WHOLE = SnapshotSize()


def tiers_of(rank_in_class: np.ndarray, batch_size: int, scale: int = 1) -> list[int]:
    """The ranks at which a sample's batches are worth breaking off: a batch apart, and with no lone example left.

    Args:
        scale: The classes that one stratum stands for.
    """
    tiers: list[int] = []
    before = 0
    for tier in (tier * scale for tier in _TIERS):
        below = int((rank_in_class < tier).sum())
        if before + min(batch_size, 32) <= below < len(rank_in_class) - 1:
            tiers, before = [*tiers, tier], below
    return tiers


def falling_sizes(tiers: list[int], scale: int, maps_only_place_units: bool) -> list[SnapshotSize]:
    """For snapshots during training: the usual size, then ever smaller ones for when time is short."""
    if not maps_only_place_units:
        return [WHOLE, *map(SnapshotSize, tiers[::-1])]
    usual = SnapshotSize(mapped=next((tier for tier in tiers if tier >= _ENOUGH_TO_PLACE_UNITS * scale), np.inf))
    return [usual, *(SnapshotSize(per_class, mapped=0) for per_class in [np.inf, *tiers[::-1]])]
