"""The time budget: how many seconds each kind of work may take, and the clock that counts them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Allowance:
    """What one kind of work may take: a share of the training time so far, plus fixed seconds for short runs."""

    share: float
    seconds: float


# The first snapshot.
FOR_FIRST_SNAPSHOT = Allowance(0, 1)
# All later snapshots together. The next four are parts of it.
FOR_EPOCHS = Allowance(0.03, 8)
# Snapshots inside the first epoch, and the feature maps of snapshots before the last.
FOR_EXTRAS = Allowance(0.001, 2)
# The layouts and pictures of snapshots before the last.
FOR_DRAWING = Allowance(0.001, 2)
# The layers' separation and the findings of snapshots before the last.
FOR_MEASURING = Allowance(0.001, 1)
# Running training examples to compare them with held-out ones, where the comparison could be skipped.
FOR_COMPARISONS = Allowance(0.002, 1.5)
# One such comparison. The last snapshot always has one, and so does a snapshot with a new problem.
FOR_ONE_COMPARISON = Allowance(0.0005, 0.6)
# The feature maps of the last snapshot.
FOR_LAST_MAPS = Allowance(0.002, 1)
# Measuring the cost of pruning, as far as `FOR_ALL` has time left.
FOR_PRUNING = Allowance(0.003, 4)
# What that measurement gets in any case. Further pruning criteria are compared only within this time.
FOR_PRUNING_CURVES = Allowance(0.0005, 1)
# All work of a run. Unlike the others, it grants the larger of its two parts, and not their sum.
FOR_ALL = Allowance(0.04, 12)


class Clock:
    """Counts the seconds spent inside `running()`. All other time since the clock was made counts as training.

    It also holds the timings from which the cost of the next snapshot is estimated.

    Attributes:
        last_snapshot_at: The value of `now()` when the latest snapshot was taken.
        per_pass: The seconds that the latest replay took for each example's forward pass.
        storing_seconds: What the latest snapshot took to store, which does not depend on its number of examples.
        drawing_seconds: What all layouts and pictures have taken so far.
        last_drawing_seconds: What they took for the latest snapshot that had time for them.
    """

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.now = now
        self.started = self.last_snapshot_at = now()
        self.per_pass = self.storing_seconds = self.drawing_seconds = self.last_drawing_seconds = 0.0
        self._spent = self._excluded = 0.0
        self._running_since: float | None = None

    @property
    def spent(self) -> float:
        return self._spent + (0 if self._running_since is None else self.now() - self._running_since)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Counts the block's time as spent. Blocks may be nested."""
        is_outermost = self._running_since is None
        if is_outermost:
            self._running_since = self.now()
        try:
            yield
        finally:
            if is_outermost:
                self._spent, self._running_since = self.spent, None

    def exclude_setup_time(self) -> None:
        """Keeps the time so far out of the allowances. The set-up cannot be skipped, and includes one-off imports."""
        self._excluded, self.storing_seconds = self.spent, 0

    def exclude(self, seconds: float) -> None:
        """Keeps work that could not be skipped out of the allowances, so that it costs no later snapshot."""
        self._excluded += seconds

    def granted(self, allowance: Allowance) -> float:
        """Returns the allowance's seconds at this point of training, before anything spent is subtracted."""
        return allowance.share * (self.now() - self.started - self.spent) + allowance.seconds

    def left_in_all(self) -> float:
        """Returns the seconds left of `FOR_ALL`. Here excluded time counts too."""
        return max(self.granted(FOR_ALL) - FOR_ALL.seconds, FOR_ALL.seconds) - self.spent

    def left_of(self, allowance: Allowance) -> float:
        """Returns the allowance's seconds minus the time spent on any work that was not excluded."""
        return self.granted(allowance) - (self.spent - self._excluded)
