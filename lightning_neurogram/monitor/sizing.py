"""Chooses how many examples a replay runs, so that it fits the time budget."""

from collections.abc import Sequence

import numpy as np

from lightning_neurogram.capture.data.sizes import WHOLE, SnapshotSize
from lightning_neurogram.errors import log
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.schedule import Due
from lightning_neurogram.profiling.set_up import SetUp

_EXTRAS_TO_COME = 8  # The time left of `FOR_EXTRAS` is divided by this, to leave some for later snapshots.


class Sizing:
    """All ranks call its methods together, and rank 0's clock decides. Lists of sizes go from largest to smallest."""

    def __init__(self, clock: Clock, has_budget: bool) -> None:
        self.clock, self.has_budget = clock, has_budget
        self._has_logged = False

    def first(self, ready: SetUp) -> SnapshotSize:
        """Returns the size of the first snapshot. Call it after a replay of the smallest size has been timed."""
        left = self.clock.granted(budget.FOR_FIRST_SNAPSHOT) - ready.passes(ready.sizes[-1]) * self.clock.per_pass
        return self._largest_within(ready, ready.sizes, left) or ready.sizes[-1]

    def replayed(self, ready: SetUp, due: Due) -> SnapshotSize | None:
        """Returns the size of a snapshot between the first and the last, or None if there is no time for any."""
        if due is Due.ASKED:
            return ready.sizes[0]
        if due is Due.EXTRA:
            left = self.clock.left_of(budget.FOR_EXTRAS) - self.clock.storing_seconds
            preferred = self._largest_within(ready, ready.sizes, left / _EXTRAS_TO_COME)
            return preferred or self._largest_within(
                ready, ready.sizes[-1:], left / 4 - self.clock.last_drawing_seconds
            )
        size = self._largest_within(
            ready, ready.sizes, self.clock.left_of(budget.FOR_EPOCHS) - self.clock.storing_seconds
        )
        if size != ready.sizes[0]:
            self._log_once(ready)
        return size

    def affords_watching(self, ready: SetUp, due: Due) -> bool:
        """Watching runs no extra pass, so the only cost to check is that of storing the snapshot."""
        affords = ready.sample.ranks.broadcast(self.clock.storing_seconds <= self.clock.left_of(budget.FOR_EPOCHS))
        if not affords and due is Due.REGULAR:
            self._log_once(ready)
        return affords or due is Due.ASKED

    def affords_drawing(self) -> bool:
        """Called on rank 0 only."""
        clock = self.clock
        return not self.has_budget or clock.drawing_seconds + clock.last_drawing_seconds < clock.granted(
            budget.FOR_DRAWING
        )

    def maps(self, ready: SetUp, due: Due) -> SnapshotSize | None:
        """Returns the size of the replay that adds feature maps to a watched snapshot, or None for no replay."""
        usual = ready.sizes[0].mapped
        sizes = [size for size in self._map_sizes(ready) if size.mapped <= usual]
        if due is Due.ASKED or not sizes:
            return next(iter(sizes), None)
        seconds = self.clock.left_of(budget.FOR_EXTRAS) / _EXTRAS_TO_COME
        if ready.plan.maps_only_place_units:
            return self._largest_within(ready, sizes[:1], seconds)
        return self._largest_within(ready, sizes, seconds) or sizes[-1]

    def last_maps(self, ready: SetUp) -> SnapshotSize | None:
        """Returns the size of the replay for the last snapshot's feature maps, or None if no layer has any."""
        sizes = self._map_sizes(ready)
        if not sizes or not self.has_budget or not ready.plan.maps_only_place_units:
            return next(iter(sizes), None)
        return self._largest_within(ready, sizes, self.clock.granted(budget.FOR_LAST_MAPS)) or sizes[-1]

    def last(self, ready: SetUp) -> SnapshotSize:
        """Returns the size of a last snapshot that is not watched: the whole sample, with maps as in `last_maps`."""
        maps = self.last_maps(ready)
        return SnapshotSize(mapped=maps.mapped) if maps and ready.task.independent else WHOLE

    def _map_sizes(self, ready: SetUp) -> list[SnapshotSize]:
        tiers = [np.inf, *ready.sample.tiers[::-1]] if ready.plan.has_maps else []
        return [SnapshotSize(tier, tier) for tier in tiers]

    def _largest_within(self, ready: SetUp, sizes: Sequence[SnapshotSize], seconds: float) -> SnapshotSize | None:
        fitting = (size for size in sizes if ready.passes(size) * self.clock.per_pass <= seconds)
        return ready.sample.ranks.broadcast(next(fitting, None))

    def _log_once(self, ready: SetUp) -> None:
        if not self._has_logged and ready.sample.ranks.rank == 0:
            log.info(
                f"Neurogram: skipping snapshots, or taking them from fewer examples, to stay within "
                f"{budget.FOR_EPOCHS.share:.0%} of the training time. Set every_n_epochs or every_n_steps to have "
                "them all whole."
            )
        self._has_logged = True
