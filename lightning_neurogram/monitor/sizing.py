"""How large a replay the time budget allows. Rank 0's clock decides for all."""

from collections.abc import Sequence

import numpy as np

from lightning_neurogram.capture.data.sizes import WHOLE, SnapshotSize
from lightning_neurogram.errors import log
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.schedule import Due
from lightning_neurogram.profiling.set_up import SetUp

_EXTRAS_TO_COME = 8  # One of them may take this part of what is left for all.


class Sizing:
    def __init__(self, clock: Clock, has_budget: bool) -> None:
        self.clock, self.has_budget = clock, has_budget
        self._has_saved = False

    def first(self, ready: SetUp) -> SnapshotSize:
        """Once a smaller replay has been timed."""
        left = self.clock.granted(budget.FOR_FIRST_SNAPSHOT) - ready.passes(ready.sizes[-1]) * self.clock.per_pass
        return self._largest(ready, ready.sizes, left) or ready.sizes[-1]

    def replayed(self, ready: SetUp, due: Due) -> SnapshotSize | None:
        """None if there is no time for it."""
        if due is Due.ASKED:
            return ready.sizes[0]
        if due is Due.EXTRA:
            left = self.clock.left_of(budget.FOR_EXTRAS) - self.clock.recording
            preferred = self._largest(ready, ready.sizes, left / _EXTRAS_TO_COME)
            return preferred or self._largest(ready, ready.sizes[-1:], left / 4 - self.clock.last_drawing)
        size = self._largest(ready, ready.sizes, self.clock.left_of(budget.FOR_EPOCHS) - self.clock.recording)
        if size != ready.sizes[0]:
            self._say_once(ready)
        return size

    def affords_watching(self, ready: SetUp, due: Due) -> bool:
        affords = ready.sample.ranks.broadcast(self.clock.recording <= self.clock.left_of(budget.FOR_EPOCHS))
        if not affords and due is Due.REGULAR:
            self._say_once(ready)
        return affords or due is Due.ASKED

    def affords_drawing(self) -> bool:
        """Only rank 0 asks."""
        clock = self.clock
        return not self.has_budget or clock.drawing + clock.last_drawing < clock.granted(budget.FOR_DRAWING)

    def maps(self, ready: SetUp, due: Due) -> SnapshotSize | None:
        """For the feature maps of a watched snapshot before the last."""
        usual = ready.sizes[0].mapped
        sizes = [size for size in self._for_maps(ready) if size.mapped <= usual]
        if due is Due.ASKED or not sizes:
            return next(iter(sizes), None)
        seconds = self.clock.left_of(budget.FOR_EXTRAS) / _EXTRAS_TO_COME
        if ready.plan.maps_only_place_units:
            return self._largest(ready, sizes[:1], seconds)
        return self._largest(ready, sizes, seconds) or sizes[-1]

    def last_maps(self, ready: SetUp) -> SnapshotSize | None:
        """None if no layer has feature maps."""
        sizes = self._for_maps(ready)
        if not sizes or not self.has_budget or not ready.plan.maps_only_place_units:
            return next(iter(sizes), None)
        return self._largest(ready, sizes, self.clock.granted(budget.FOR_LAST_MAPS)) or sizes[-1]

    def last(self, ready: SetUp) -> SnapshotSize:
        """For a last snapshot that cannot be watched: the whole sample, and its feature maps as above."""
        maps = self.last_maps(ready)
        return SnapshotSize(mapped=maps.mapped) if maps and ready.task.independent else WHOLE

    def _for_maps(self, ready: SetUp) -> list[SnapshotSize]:
        tiers = [np.inf, *ready.sample.tiers[::-1]] if ready.plan.has_maps else []
        return [SnapshotSize(tier, tier) for tier in tiers]

    def _largest(self, ready: SetUp, sizes: Sequence[SnapshotSize], seconds: float) -> SnapshotSize | None:
        fitting = (size for size in sizes if ready.passes(size) * self.clock.per_pass <= seconds)
        return ready.sample.ranks.broadcast(next(fitting, None))

    def _say_once(self, ready: SetUp) -> None:
        if not self._has_saved and ready.sample.ranks.rank == 0:
            log.info(
                f"Neurogram: skipping snapshots, or taking them from fewer examples, to stay within "
                f"{budget.FOR_EPOCHS.share:.0%} of the training time. Set every_n_epochs or every_n_steps to have "
                "them all whole."
            )
        self._has_saved = True
