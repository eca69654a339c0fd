"""When snapshots are due, and whether there is time for them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import log

ADAPTIVE = "adaptive"
_SHARE, _GRACE_SECONDS = 0.05, 10
_LEAST_FOR_PRUNING = 2
_LONG_SILENCE_SECONDS, _STEPS_BETWEEN_CLOCK_CHECKS = 20 * 60, 16
_WANTED_CHANGE = 0.12
_DENSEST = 20  # An adaptive interval is at least this fraction of the steps so far, or noise alone would set the pace.


class Clock:
    """Splits the time since it was made into ours and training's."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.now = now
        self.started = self.resumed = self.last_used = now()
        self.spent = self.last_cost = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self.resumed = self.now()
        try:
            yield
        finally:
            self.last_used = self.now()
            self.last_cost = self.last_used - self.resumed
            self.spent += self.last_cost

    @property
    def training(self) -> float:
        return self.now() - self.started - self.spent

    @property
    def allowance(self) -> float:
        """The seconds that are left of the budget."""
        return _SHARE * self.training + _GRACE_SECONDS - self.spent

    def for_pruning(self) -> float:
        """What is left of the share; of the grace, which is meant for snapshots, only a little."""
        return min(self.allowance, max(_LEAST_FOR_PRUNING, self.allowance - _GRACE_SECONDS))


class Schedule:
    """Every rank asks the same questions at the same steps. Whatever depends on the clock, rank 0 decides."""

    def __init__(
        self, every_n_epochs: int | None, every_n_steps: int | str | None, step: int, clock: Clock, ranks: Ranks
    ) -> None:
        self.every_n_epochs, self.clock, self.ranks = every_n_epochs, clock, ranks
        self.every_n_steps = every_n_steps if isinstance(every_n_steps, int) else None
        self.adaptive = every_n_steps == ADAPTIVE
        self.is_default = every_n_epochs is None and every_n_steps is None
        self._seen = self._last_snapshot = step
        self._next_adaptive = step + max(step // _DENSEST, 1)
        self._has_skipped = False

    def due_after_step(self, step: int, epoch: int) -> bool:
        before, self._seen = self._seen, step
        if self.every_n_steps is not None:
            return step // self.every_n_steps > before // self.every_n_steps
        if self.adaptive and step >= self._next_adaptive and step > before:
            return self._affordable()
        if self.is_default and epoch == 0 and _powers_of_four_up_to(step) > _powers_of_four_up_to(before):
            return self._affordable()
        if self.is_default and step // _STEPS_BETWEEN_CLOCK_CHECKS > before // _STEPS_BETWEEN_CLOCK_CHECKS:
            silent = self.clock.now() - self.clock.last_used > _LONG_SILENCE_SECONDS
            return self.ranks.broadcast(silent and self.clock.last_cost <= self.clock.allowance)
        return False

    def due_after_epoch(self, epoch: int) -> bool:
        if self.every_n_epochs is not None:
            return (epoch + 1) % self.every_n_epochs == 0
        return self.is_default and self._affordable()

    def taken(self, step: int, change: float | None) -> None:
        """`change` is rank 0's measure of how far the profiles moved since the snapshot before."""
        interval, self._last_snapshot = step - self._last_snapshot, step
        if self.adaptive:
            stretch = min(max(_WANTED_CHANGE / (change or 1e-9), 0.5), 2)
            self._next_adaptive = self.ranks.broadcast(
                step + max(round(interval * stretch + 0.25), step // _DENSEST, 1)
            )

    def _affordable(self) -> bool:
        affordable = self.ranks.broadcast(self.clock.last_cost <= self.clock.allowance)
        if not affordable and not self._has_skipped and self.ranks.rank == 0:
            log.info(
                f"Neurogram: skipping snapshots (each takes {self.clock.last_cost:.1f} s) as needed to stay within "
                f"{_SHARE:.0%} of the training time. Set every_n_epochs or every_n_steps to have them all."
            )
        self._has_skipped |= not affordable
        return affordable


def _powers_of_four_up_to(step: int) -> int:
    return (step.bit_length() + 1) // 2
