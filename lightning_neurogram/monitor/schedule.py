"""Decides at which steps a snapshot is due."""

from enum import Enum

from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.monitor.budget import Clock

ADAPTIVE = "adaptive"
_LONGEST_GAP_SECONDS = 20 * 60
_SECONDS_BETWEEN_WATCHED = 60
_STEPS_BETWEEN_CLOCK_CHECKS = 16  # Each check is a broadcast to all ranks.
_WANTED_CHANGE = 0.12  # The adaptive schedule aims for this relative change of the profiles between snapshots.
# An adaptive interval is at least the steps so far divided by this. Otherwise noise would keep the intervals short.
_INTERVAL_DIVISOR = 20


class Due(Enum):
    """Why a snapshot is due, which decides how much time it may take. The strongest reason comes first."""

    ASKED = "the user's schedule names it, or the run ends"
    REGULAR = "an epoch has ended, or much has changed, or much time has passed"
    EXTRA = "maps change fast in the first epoch"


class Schedule:
    """All ranks call its methods at the same steps. Where the answer depends on the time, rank 0 decides for all."""

    def __init__(
        self, every_n_epochs: int | None, every_n_steps: int | str | None, step: int, clock: Clock, ranks: Ranks
    ) -> None:
        self.every_n_epochs, self.clock, self.ranks = every_n_epochs, clock, ranks
        self.every_n_steps = every_n_steps if isinstance(every_n_steps, int) else None
        self.is_adaptive = every_n_steps == ADAPTIVE
        self.is_default = every_n_epochs is None and every_n_steps is None
        self._previous_step = self._last_snapshot_step = step
        self._next_adaptive = step + max(step // _INTERVAL_DIVISOR, 1)

    @property
    def has_budget(self) -> bool:
        """Whether the time budget applies, as it does to the default and the adaptive schedule."""
        return self.every_n_epochs is None and self.every_n_steps is None

    def after_step(self, step: int, epoch: int) -> Due | None:
        before, self._previous_step = self._previous_step, step
        if self.every_n_steps is not None:
            return Due.ASKED if step // self.every_n_steps > before // self.every_n_steps else None
        if self.is_adaptive and step >= self._next_adaptive and step > before:
            return Due.REGULAR
        if self.is_default and epoch == 0 and _powers_of_four_up_to(step) > _powers_of_four_up_to(before):
            return Due.EXTRA
        if self.is_default and step // _STEPS_BETWEEN_CLOCK_CHECKS > before // _STEPS_BETWEEN_CLOCK_CHECKS:
            return self._due_after(_LONGEST_GAP_SECONDS)
        return None

    def after_epoch(self, epoch: int) -> Due | None:
        if self.every_n_epochs is not None:
            return Due.ASKED if (epoch + 1) % self.every_n_epochs == 0 else None
        return Due.REGULAR if self.is_default else None

    def at_validation(self) -> Due | None:
        """For a validation inside an epoch."""
        return self._due_after(_SECONDS_BETWEEN_WATCHED) if self.is_default else None

    def taken(self, step: int, change: float | None) -> None:
        """Notes a snapshot. `change` is how far the profiles moved since the previous one; only rank 0 knows it."""
        interval, self._last_snapshot_step = step - self._last_snapshot_step, step
        self.clock.last_snapshot_at = self.clock.now()
        if self.is_adaptive:
            factor = min(max(_WANTED_CHANGE / (change or 1e-9), 0.5), 2)
            # Adding 0.25 rounds upwards a little, so that an interval of one step can grow.
            self._next_adaptive = self.ranks.broadcast(
                step + max(round(interval * factor + 0.25), step // _INTERVAL_DIVISOR, 1)
            )

    def _due_after(self, seconds: float) -> Due | None:
        return Due.REGULAR if self.ranks.broadcast(self.clock.now() - self.clock.last_snapshot_at > seconds) else None


def _powers_of_four_up_to(step: int) -> int:
    """Counts those of 1, 4, 16, ... that are at most `step`."""
    return (step.bit_length() + 1) // 2
