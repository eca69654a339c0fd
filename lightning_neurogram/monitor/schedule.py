"""When snapshots are due."""

from enum import Enum

from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.monitor.budget import Clock

ADAPTIVE = "adaptive"
_LONG_SILENCE_SECONDS, _STEPS_BETWEEN_CLOCK_CHECKS = 20 * 60, 16
_SECONDS_BETWEEN_WATCHED = 60
_WANTED_CHANGE = 0.12
_DENSEST = 20  # An adaptive interval is at least this fraction of the steps so far, or noise alone would set the pace.


class Due(Enum):
    """Why a snapshot is due, which decides what it may cost."""

    ASKED = "the user's schedule names it"
    REGULAR = "an epoch has ended, or much has changed, or much time has passed"
    EXTRA = "maps change fast in the first epoch"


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

    @property
    def has_budget(self) -> bool:
        return self.every_n_epochs is None and self.every_n_steps is None

    def after_step(self, step: int, epoch: int) -> Due | None:
        before, self._seen = self._seen, step
        if self.every_n_steps is not None:
            return Due.ASKED if step // self.every_n_steps > before // self.every_n_steps else None
        if self.adaptive and step >= self._next_adaptive and step > before:
            return Due.REGULAR
        if self.is_default and epoch == 0 and _powers_of_four_up_to(step) > _powers_of_four_up_to(before):
            return Due.EXTRA
        if self.is_default and step // _STEPS_BETWEEN_CLOCK_CHECKS > before // _STEPS_BETWEEN_CLOCK_CHECKS:
            return self._after(_LONG_SILENCE_SECONDS)
        return None

    def after_epoch(self, epoch: int) -> Due | None:
        if self.every_n_epochs is not None:
            return Due.ASKED if (epoch + 1) % self.every_n_epochs == 0 else None
        return Due.REGULAR if self.is_default else None

    def at_validation(self) -> Due | None:
        """For one inside an epoch."""
        return self._after(_SECONDS_BETWEEN_WATCHED) if self.is_default else None

    def taken(self, step: int, change: float | None) -> None:
        """`change` is rank 0's measure of how far the profiles moved since the snapshot before."""
        interval, self._last_snapshot = step - self._last_snapshot, step
        self.clock.last_snapshot = self.clock.now()
        if self.adaptive:
            stretch = min(max(_WANTED_CHANGE / (change or 1e-9), 0.5), 2)
            self._next_adaptive = self.ranks.broadcast(
                step + max(round(interval * stretch + 0.25), step // _DENSEST, 1)
            )

    def _after(self, seconds: float) -> Due | None:
        return Due.REGULAR if self.ranks.broadcast(self.clock.now() - self.clock.last_snapshot > seconds) else None


def _powers_of_four_up_to(step: int) -> int:
    return (step.bit_length() + 1) // 2
