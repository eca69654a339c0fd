"""When snapshots are due, and whether there is time for them."""

from collections.abc import Sequence

from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import log
from lightning_neurogram.monitor.budget import SHARE, Clock

ADAPTIVE = "adaptive"
_LONG_SILENCE_SECONDS, _STEPS_BETWEEN_CLOCK_CHECKS = 20 * 60, 16
_WANTED_CHANGE = 0.12
_DENSEST = 20  # An adaptive interval is at least this fraction of the steps so far, or noise alone would set the pace.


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
        self._has_saved = False

    def due_after_step(self, step: int, epoch: int) -> bool:
        before, self._seen = self._seen, step
        if self.every_n_steps is not None:
            return step // self.every_n_steps > before // self.every_n_steps
        if self.adaptive and step >= self._next_adaptive and step > before:
            return self._first_affordable([1]) is not None
        if self.is_default and epoch == 0 and _powers_of_four_up_to(step) > _powers_of_four_up_to(before):
            return self._first_affordable([1]) is not None
        if self.is_default and step // _STEPS_BETWEEN_CLOCK_CHECKS > before // _STEPS_BETWEEN_CLOCK_CHECKS:
            silent = self.clock.now() - self.clock.last_used > _LONG_SILENCE_SECONDS
            return self.ranks.broadcast(silent and self.clock.affords(1))
        return False

    def due_after_epoch(self, epoch: int, shares: Sequence[float]) -> int | None:
        """Which effort to take, if any, given each one's share of the usual work, in falling order."""
        if self.every_n_epochs is not None:
            return 0 if (epoch + 1) % self.every_n_epochs == 0 else None
        return self._first_affordable(shares) if self.is_default else None

    def taken(self, step: int, change: float | None) -> None:
        """`change` is rank 0's measure of how far the profiles moved since the snapshot before."""
        interval, self._last_snapshot = step - self._last_snapshot, step
        if self.adaptive:
            stretch = min(max(_WANTED_CHANGE / (change or 1e-9), 0.5), 2)
            self._next_adaptive = self.ranks.broadcast(
                step + max(round(interval * stretch + 0.25), step // _DENSEST, 1)
            )

    def _first_affordable(self, shares: Sequence[float]) -> int | None:
        first = self.ranks.broadcast(next((n for n, share in enumerate(shares) if self.clock.affords(share)), None))
        if first != 0 and not self._has_saved and self.ranks.rank == 0:
            log.info(
                f"Neurogram: skipping snapshots (each takes {self.clock.cost(1):.1f} s), or taking them from fewer "
                f"examples, to stay within {SHARE:.0%} of the training time. Set every_n_epochs or every_n_steps to "
                "have them all whole."
            )
        self._has_saved |= first != 0
        return first


def _powers_of_four_up_to(step: int) -> int:
    return (step.bit_length() + 1) // 2
