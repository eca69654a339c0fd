"""The input of every check: all that is known at one snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.trend import Point

# Why a module's weights do not change: it lacks an optimizer, gradients, or updates that survive rounding.
Reason = Literal["optimizer", "gradients", "updates"]

_MOST_EXAMPLES = 1000  # That one finding lists.
_FIRST_STEPS, _STEPS_FOR_A_PLATEAU = 100, 2000
_EARLY_PLATEAU = 1000  # Steps.
_STILL_FALLING = 0.85  # The held-out loss is still falling if it is under this share of the `earlier` one.


@dataclass(frozen=True)
class StillModule:
    """A module whose weights require gradients but have not changed.

    Attributes:
        layer: The profiled layer that it leads to, if any.
        steps: For how many steps they have not changed.
        is_backbone: It looks like a pretrained backbone that is frozen on purpose: no module before it changes either,
            and their weights look trained.
    """

    path: str
    layer: str | None
    reason: Reason
    steps: int
    is_backbone: bool


@dataclass(frozen=True, eq=False)
class Case:
    """One snapshot, as the checks see it.

    Attributes:
        held_out: The per-example tables of the held-out data.
        doubt: For each row of `held_out.outcomes`, how likely its label is wrong; see `doubt.py`.
        is_whole: No held-out examples were left out to save time.
        trend: The scores of the fit's snapshots, up to and including this one. Empty outside a fit.
        is_last: No training follows this snapshot.
        training: The tables of a sample of training examples, if they were run for this snapshot.
        training_fingerprints: The sorted checksums of all training inputs so far.
        still: The modules whose weights have not changed.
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
        """The name of the last profiled layer."""
        return self.held_out.activations.deepest

    @property
    def points(self) -> Sequence[Point]:
        """The trend; outside a fit, this snapshot alone."""
        return self.trend or [Point.of(0, 0, 0, self.profiles)]

    @property
    def earlier(self) -> Point:
        """The snapshot to measure recent progress from: the last in the first two thirds of the steps, or the first."""
        points = self.points
        return next((one for one in reversed(points) if 3 * one.step <= 2 * points[-1].step), points[0])

    @property
    def is_past_first_steps(self) -> bool:
        """Whether mistakes can be taken seriously. In the first steps of a fit, they say nothing about the data."""
        return not self.trend or self.is_last or self.trend[-1].step >= _FIRST_STEPS

    @property
    def has_plateaued(self) -> bool:
        """Whether the held-out loss has stopped falling much, so that more training would not fix what is wrong."""
        if not self.trend:
            return True
        now = self.trend[-1]
        is_late = (now.epoch >= 2 and now.step >= _FIRST_STEPS) or now.step >= _STEPS_FOR_A_PLATEAU
        return is_late and not now.scores.loss < _STILL_FALLING * self.earlier.scores.loss

    @property
    def may_be_on_early_plateau(self) -> bool:
        """Whether a stall may still pass. CTC models and segmenters predict only blanks or background for a while."""
        return self.held_out.targets == "positions" and not self.is_last and self.points[-1].step < _EARLY_PLATEAU

    def examples(self, among: np.ndarray, by: np.ndarray | None = None) -> list[int]:
        """Dataset indices for `Finding.examples`: the outcomes in the mask `among`, by descending `by` or loss."""
        outcomes = self.held_out.outcomes
        rows = np.flatnonzero(among & (outcomes.indices >= 0))
        order = np.argsort(-(outcomes.loss if by is None else by)[rows], kind="stable")
        return outcomes.indices[rows[order[:_MOST_EXAMPLES]]].tolist()

    def grouping_for_classes(self) -> str | None:
        """The name of the grouping whose groups are the classes, if the run has one."""
        return next((name for name in ("label", "soft_label") if name in self.profiles.groupings), None)
