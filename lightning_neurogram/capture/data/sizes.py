"""How much of the sample a snapshot runs, forwards and backwards."""

from dataclasses import dataclass

import numpy as np

_TIERS = (6, 12, 25, 50, 100)
_ENOUGH_TO_PLACE_UNITS = 50


@dataclass(frozen=True)
class Effort:
    """The first `turns` examples of each stratum count, and the first `mapped` of those also add to feature maps."""

    turns: float = np.inf
    mapped: float = np.inf

    def passes(self, turns: np.ndarray, backwards: bool) -> int:
        """How many times an example goes through the model, either way, given each one's turn."""
        return int((turns < self.turns).sum() + backwards * (turns < min(self.turns, self.mapped)).sum())


WHOLE = Effort()


def tiers_of(turns: np.ndarray, batch_size: int) -> list[int]:
    """The turns at which a sample's batches are worth breaking off: a batch apart, and with no lone example left."""
    tiers: list[int] = []
    before = 0
    for tier in _TIERS:
        if before + batch_size <= (below := int((turns < tier).sum())) < len(turns) - 1:
            tiers, before = [*tiers, tier], below
    return tiers


def efforts(tiers: list[int], maps_only_place_units: bool) -> list[Effort]:
    """For snapshots during training: the usual effort, then ever smaller ones for when time is short."""
    if not maps_only_place_units:
        return [WHOLE, *map(Effort, tiers[::-1])]
    usual = Effort(mapped=next((tier for tier in tiers if tier >= _ENOUGH_TO_PLACE_UNITS), np.inf))
    return [usual, *(Effort(turns, mapped=0) for turns in [np.inf, *tiers[::-1]])]
