"""Keeps some training batches, and replays them for the checks that compare training and held-out examples."""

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
    """Holds a sample of this rank's training batches, and a fingerprint of every training example.

    Attributes:
        is_comparable: The training profiles are computed as the held-out ones are, so they can be shown side by side.
        seconds_per_example: What the latest replay took.
        fingerprints_on_rank_zero: The fingerprints of all ranks, as last gathered, or None if there are none.
    """

    def __init__(self, options: Options, ranks: Ranks, clock: Clock, report: Callable[[str], None]) -> None:
        self.is_comparable, self.seconds_per_example, self._has_failed = True, 0.0, False
        self.fingerprints_on_rank_zero: np.ndarray | None = None
        self._ranks, self._clock, self._report = ranks, clock, report
        self._sample = TrainingSample(options.cache_mb * MEGABYTE, ranks.size)
        self._fingerprints = TrainingFingerprints()
        self._epoch: int | None = None
        self._keeping_failure: str | None = None
        self._epochs_seen = self._batch_index = self._fingerprints_gathered = 0
        self._last_epoch_to_fingerprint: int | None = None

    @property
    def has_seen_batches(self) -> bool:
        return self._epoch is not None

    @property
    def is_usable(self) -> bool:
        """Whether there have been training batches, and replaying them has not failed."""
        return self.has_seen_batches and not self._has_failed

    @property
    def kept(self) -> int:
        """The number of examples that this rank has kept."""
        return self._sample.examples

    def keep(self, batch: Any, epoch: int, ready: SetUp | None) -> None:
        """Call it before the training step, which may change the batch. It does not wait for other ranks."""
        if epoch != self._epoch:
            self._epoch, self._epochs_seen, self._batch_index = epoch, self._epochs_seen + 1, 0
        self._has_failed |= ready is not None and ready.runner.is_sharded
        try:
            if self.is_usable and self._keeping_failure is None:
                self._sample.add(batch, self._epochs_seen, self._batch_index)
        except Exception as error:  # This must not stop training. `replay` reports it, on all ranks.
            self._keeping_failure = f"keeping a batch failed with {error!r}"
        if ready is not None and (read := ready.evidence.fingerprints) is not None:
            if self._last_epoch_to_fingerprint is None:  # One whole epoch covers every example.
                self._last_epoch_to_fingerprint = self._epochs_seen + (self._batch_index > 1)
            if self._epochs_seen <= self._last_epoch_to_fingerprint:
                self._fingerprints.add(batch, read)
        self._batch_index += 1

    def gather_fingerprints(self) -> None:
        own = self._fingerprints.known()
        if (count := sum(self._ranks.gather(len(own)))) > self._fingerprints_gathered:
            self._fingerprints_gathered, parts = count, self._ranks.gather(own)
            self.fingerprints_on_rank_zero = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))

    def replay(self, ready: SetUp, most_examples: float) -> Result | None:
        """Runs the model on about `most_examples` of each rank's kept examples.

        If that fails, it logs why and returns None, and `is_usable` is false from then on.
        """
        batches, start = [] if self._keeping_failure else self._sample.batches, self._clock.now()
        sizes = self._ranks.gather([likely_size(batch) for batch in batches])
        count = min(map(len, sizes))
        if not count or (own := for_training_examples(ready)) is None:
            reason = self._keeping_failure or "Options(cache_mb) has no room for a batch"
            self._give_up("windows cannot be compared" if count else reason)
            return None
        wanted = int(np.clip(most_examples / np.mean(sizes[0][:count]), 1, count))
        chosen = np.linspace(0, count - 1, wanted).round().astype(int)
        try:
            result = replay_training(own, [batches[index] for index in chosen])
        except Interrupted:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._give_up(f"running a training batch as a held-out one failed with {error!r}")
            return None
        self.seconds_per_example = (self._clock.now() - start) / sum(sizes[0][index] for index in chosen)
        self.is_comparable = not ready.request.mask and ready.request.options.aggregate == "mean"
        return result

    def _give_up(self, reason: str) -> None:
        self._has_failed = True
        self._report(f"training examples are not compared with the held-out ones: {reason}")
