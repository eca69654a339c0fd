"""A run's training examples: kept as they go by, and run again beside a snapshot's held-out ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_neurogram.capture.data.batches import likely_size
from lightning_neurogram.capture.data.training_batches import TrainingFingerprints, TrainingSample
from lightning_neurogram.capture.ranks import Interrupted, Ranks
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.profiling.training import for_training_examples, replay_training


class TrainingData:
    """Attributes:
    has_like_values: Their profiles are computed as the held-out ones are.
    per_example: The seconds that the last replay took for each.
    fingerprints_on_rank_zero: Those of all ranks' examples, as last gathered; None if there are none.
    """

    def __init__(self, options: Options, ranks: Ranks, clock: Clock, say: Callable[[str], None]) -> None:
        self.has_like_values, self.per_example, self._has_failed = True, 0.0, False
        self.fingerprints_on_rank_zero: np.ndarray | None = None
        self._ranks, self._clock, self._say = ranks, clock, say
        self._sample, self._fingerprints = (
            TrainingSample(options.cache_mb * MEGABYTE, ranks.size),
            TrainingFingerprints(),
        )
        self._epoch: int | None = None
        self._trouble: str | None = None
        self._epochs = self._place = self._gathered = 0
        self._last_epoch_to_read: int | None = None

    @property
    def has_seen_batches(self) -> bool:
        return self._epoch is not None

    @property
    def is_usable(self) -> bool:
        """Batches have gone by, and running them has not failed."""
        return self.has_seen_batches and not self._has_failed

    @property
    def kept(self) -> int:
        """The examples on this rank."""
        return self._sample.examples

    def keep(self, batch: Any, epoch: int, ready: SetUp | None) -> None:
        """Before the step, which may change it. Not on all ranks together."""
        if epoch != self._epoch:
            self._epoch, self._epochs, self._place = epoch, self._epochs + 1, 0
        self._has_failed |= ready is not None and ready.runner.is_sharded
        try:
            if self.is_usable and self._trouble is None:
                self._sample.add(batch, self._epochs, self._place)
        except Exception as error:  # Training must not notice, and the other ranks learn of it in `replay`.
            self._trouble = f"keeping a batch failed with {error!r}"
        if ready is not None and (read := ready.evidence.fingerprints) is not None:
            if self._last_epoch_to_read is None:  # One whole epoch shows every example.
                self._last_epoch_to_read = self._epochs + (self._place > 1)
            if self._epochs <= self._last_epoch_to_read:
                self._fingerprints.add(batch, read)
        self._place += 1

    def gather_fingerprints(self) -> None:
        own = self._fingerprints.known()
        if (count := sum(self._ranks.gather(len(own)))) > self._gathered:
            self._gathered, parts = count, self._ranks.gather(own)
            self.fingerprints_on_rank_zero = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))

    def replay(self, ready: SetUp, most_examples: float) -> Result | None:
        """Of about so many on each rank. If that cannot be done, the log says why, and it is not tried again."""
        batches, start = [] if self._trouble else self._sample.batches, self._clock.now()
        sizes = self._ranks.gather([likely_size(batch) for batch in batches])
        count = min(map(len, sizes))
        if not count or (own := for_training_examples(ready)) is None:
            reason = self._trouble or "Options(cache_mb) has no room for a batch"
            self._give_up("windows cannot be compared" if count else reason)
            return None
        wanted = int(np.clip(most_examples / np.mean(sizes[0][:count]), 1, count))
        chosen = np.linspace(0, count - 1, wanted).round().astype(int)
        try:
            result = replay_training(own, [batches[place] for place in chosen])
        except Interrupted:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._give_up(f"running a training batch as a held-out one failed with {error!r}")
            return None
        self.per_example = (self._clock.now() - start) / sum(sizes[0][place] for place in chosen)
        self.has_like_values = not ready.request.mask and ready.request.options.aggregate == "mean"
        return result

    def _give_up(self, reason: str) -> None:
        self._has_failed = True
        self._say(f"training examples are not compared with the held-out ones: {reason}")
