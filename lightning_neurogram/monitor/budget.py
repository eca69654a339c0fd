"""The callback's time: what it has spent, what a snapshot costs, and what the budget leaves."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHARE, _GRACE_SECONDS = 0.05, 10
_SHARE_WITH_PRUNING, _LEAST_FOR_PRUNING = 0.03, 2


class Clock:
    """Splits the time since it was made into ours and training's.

    Attributes:
        capturing: What running the model takes in a snapshot of the usual effort.
        recording: What the rest of a snapshot takes, whatever its effort.
    """

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.now = now
        self.started = self.resumed = self.last_used = now()
        self.spent = self.capturing = self.recording = self._forgiven = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self.resumed = self.now()
        try:
            yield
        finally:
            self.last_used = self.now()
            self.spent += self.last_used - self.resumed

    def forgive_the_start(self) -> None:
        """The first snapshot is taken whatever it costs, so it uses up the grace at most."""
        self._forgiven = max(self.spent - _GRACE_SECONDS, 0)

    def cost(self, share: float) -> float:
        """The seconds of a snapshot with that share of the usual work."""
        return share * self.capturing + self.recording

    def affords(self, share: float) -> bool:
        return self.cost(share) <= self._allowance

    def for_pruning(self) -> float:
        """What is left of a smaller share; of the grace, which is meant for snapshots, only a little."""
        return min(self._allowance, max(_LEAST_FOR_PRUNING, self._left_of(_SHARE_WITH_PRUNING)))

    @property
    def _allowance(self) -> float:
        """The seconds that are left of the budget."""
        return self._left_of(SHARE) + _GRACE_SECONDS

    def _left_of(self, share: float) -> float:
        return share * (self.now() - self.started - self.spent) - self.spent + self._forgiven
