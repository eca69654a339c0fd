"""A run's time: what has been spent, what a snapshot costs, and what the budget leaves."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Allowance:
    """A share of the training time, plus some seconds that let a short run have its snapshots too."""

    share: float
    seconds: float


FOR_EPOCHS = Allowance(0.03, 8)
FOR_EXTRAS = Allowance(0.001, 2)  # Snapshots inside the first epoch, and feature maps before the last snapshot.
FOR_DRAWING = Allowance(0.001, 2)  # Of all snapshots but the last, with their layouts.
FOR_FIRST_SNAPSHOT = Allowance(0, 1)
FOR_LAST_MAPS = Allowance(0.002, 1)
FOR_MEASURING = Allowance(0.001, 1)  # The separation and the findings of all snapshots but the last.
FOR_COMPARISONS = Allowance(0.002, 1.5)  # With training examples; but for the last, and those that a symptom calls for.
FOR_ONE_COMPARISON = Allowance(0.0005, 0.6)
FOR_ALL = Allowance(0.04, 12)  # Here the larger of the two counts, and not their sum.
FOR_PRUNING = Allowance(0.003, 4)  # As far as `FOR_ALL` leaves that.
FOR_PRUNING_CURVES = Allowance(0.0005, 1)  # Beyond it, only the answer itself is measured, and no comparison.


class Clock:
    """Splits the time since it was made into ours and training's.

    Attributes:
        per_pass: What replaying takes for one example, forwards.
        recording: What storing a snapshot takes, whatever its size.
        drawing: What laying out and drawing snapshots has taken so far.
        last_drawing: What that took for the last one that had time.
    """

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.now = now
        self.started = self.last_snapshot = now()
        self.per_pass = self.recording = self.drawing = self.last_drawing = self._spent = self._excluded = 0.0
        self._running_since: float | None = None

    @property
    def spent(self) -> float:
        return self._spent + (0 if self._running_since is None else self.now() - self._running_since)

    @contextmanager
    def running(self) -> Iterator[None]:
        is_outermost = self._running_since is None
        if is_outermost:
            self._running_since = self.now()
        try:
            yield
        finally:
            if is_outermost:
                self._spent, self._running_since = self.spent, None

    def exclude_setup_time(self) -> None:
        """The set-up and the first snapshot happen whatever they cost, and pay for imports that no later one does."""
        self._excluded, self.recording = self.spent, 0

    def exclude(self, seconds: float) -> None:
        """For work that had to be done whatever it cost, and that later snapshots should not pay for."""
        self._excluded += seconds

    def granted(self, allowance: Allowance) -> float:
        """In seconds, whatever has been spent."""
        return allowance.share * (self.now() - self.started - self.spent) + allowance.seconds

    def left_in_all(self) -> float:
        return max(self.granted(FOR_ALL) - FOR_ALL.seconds, FOR_ALL.seconds) - self.spent

    def left_of(self, allowance: Allowance) -> float:
        return self.granted(allowance) - (self.spent - self._excluded)
