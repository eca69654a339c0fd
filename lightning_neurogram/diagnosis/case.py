"""Everything that is known at one snapshot, as the checks take it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.trend import Point

# What a module lacks: an optimizer, gradients, or updates that are large enough to change it.
Reason = Literal["optimizer", "gradients", "updates"]

_MOST_EXAMPLES = 1000  # Of a finding.
_STEPS_TO_GET_UNDER_WAY, _STEPS_TO_SETTLE = 100, 2000
_SETTLED = 0.85  # Of the held-out loss.


@dataclass(frozen=True)
class StillModule:
    """Attributes:
    layer: The profiled layer that it leads to, if any.
    steps: For how many it has wanted gradients and not changed.
    is_backbone: It is among the model's first modules, which all stand still, with weights that look trained.
    """

    path: str
    layer: str | None
    reason: Reason
    steps: int
    is_backbone: bool


@dataclass(frozen=True, eq=False)
class Case:
    """Attributes:
    doubt: For each of the held-out outcomes.
    is_whole: No held-out examples were left out to save time.
    trend: In a fit, its snapshots up to and including this one.
    is_last: Training goes no further.
    training: Of a sample of training examples, if that was run for this snapshot.
    training_fingerprints: Of all training examples so far; rising.
    """

    profiles: Profiles
    held_out: Evidence
    doubt: np.ndarray
    is_whole: bool
    seed: int
    trend: Sequence[Point] = ()
    is_last: bool = True
    training: Evidence | None = None
    training_fingerprints: np.ndarray | None = None
    still: Sequence[StillModule] = ()

    @property
    def deepest(self) -> str:
        return self.held_out.activations.deepest

    @property
    def points(self) -> Sequence[Point]:
        """The trend; outside a fit, this snapshot alone."""
        return self.trend or [Point.of(0, 0, 0, self.profiles)]

    @property
    def earlier(self) -> Point:
        """The last snapshot of the first two thirds of the steps so far, or else the first."""
        points = self.points
        return next((one for one in reversed(points) if 3 * one.step <= 2 * points[-1].step), points[0])

    @property
    def is_under_way(self) -> bool:
        """Past the first steps, whose mistakes say nothing about the data."""
        return not self.trend or self.is_last or self.trend[-1].step >= _STEPS_TO_GET_UNDER_WAY

    @property
    def has_settled(self) -> bool:
        """The last third of training has changed little, so more of the same will not mend what is wrong."""
        if not self.trend:
            return True
        now = self.trend[-1]
        is_late = (now.epoch >= 2 and now.step >= _STEPS_TO_GET_UNDER_WAY) or now.step >= _STEPS_TO_SETTLE
        return is_late and not now.scores.loss < _SETTLED * self.earlier.scores.loss

    def examples(self, among: np.ndarray, by: np.ndarray | None = None) -> list[int]:
        """The dataset indices of these outcomes, from the highest `by` down; by default, from the highest loss."""
        outcomes = self.held_out.outcomes
        rows = np.flatnonzero(among & (outcomes.indices >= 0))
        order = np.argsort(-(outcomes.loss if by is None else by)[rows], kind="stable")
        return outcomes.indices[rows[order[:_MOST_EXAMPLES]]].tolist()

    def grouping_for_classes(self) -> str | None:
        return next((name for name in ("label", "soft_label") if name in self.profiles.groupings), None)
