"""How much of the sample a snapshot runs, forwards and backwards."""

from dataclasses import dataclass

import numpy as np

TIERS = (6, 12, 25, 50, 100)  # Turns at which a sample's batches can be cut off.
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


def efforts(turns: np.ndarray, maps_only_place_units: bool) -> list[Effort]:
    """For snapshots during training: the usual effort, then ever smaller ones for when time is short."""
    can_spare_maps = maps_only_place_units and turns.max() >= _ENOUGH_TO_PLACE_UNITS
    smaller = [Effort(tier, 0 if maps_only_place_units else tier) for tier in TIERS[::-1] if tier <= turns.max()]
    return [
        Effort(mapped=_ENOUGH_TO_PLACE_UNITS) if can_spare_maps else WHOLE,
        *([Effort(mapped=0)] if maps_only_place_units else []),
        *smaller,
    ]
