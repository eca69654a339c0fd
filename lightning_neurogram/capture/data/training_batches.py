"""What is kept of the training data as it passes: a bounded sample of batches, and each example's fingerprint."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import bytes_in, likely_size
from lightning_neurogram.capture.data.source import on_host
from lightning_neurogram.capture.fingerprints import Fingerprints

_MOST_EXAMPLES, _MOST_BATCHES, _MOST_FINGERPRINTS = 2048, 128, 2**21
_PARTS_TO_JOIN = 256


class TrainingSample:
    """Keeps every nth batch of an epoch, on the CPU. Whenever that exceeds the limits, n is doubled.

    The batches are replaced in epochs 2, 4, 8 and so on, in case the data changes during training.
    """

    def __init__(self, most_bytes: float, ranks: int) -> None:
        self._most_bytes, self._most_examples = most_bytes, _MOST_EXAMPLES / ranks
        self._kept: dict[int, tuple[Any, int, int]] = {}  # By position in the epoch: (batch, examples, bytes).
        self._stride = 1

    @property
    def batches(self) -> list[Any]:
        return [self._kept[place][0] for place in sorted(self._kept)]

    @property
    def examples(self) -> int:
        return sum(examples for _, examples, _ in self._kept.values())

    def add(self, batch: Any, epoch: int, place: int) -> None:
        """`epoch` counts from 1 in this process, and `place` from 0 in the epoch."""
        is_power_of_two = epoch.bit_count() <= 1
        if not is_power_of_two or place % self._stride or (size := bytes_in(batch)) > self._most_bytes:
            return
        self._kept[place] = on_host(batch), likely_size(batch), size
        while len(self._kept) > 1 and self._is_too_large():
            self._stride *= 2
            self._kept = {place: kept for place, kept in self._kept.items() if not place % self._stride}

    def _is_too_large(self) -> bool:
        _, examples, sizes = zip(*self._kept.values(), strict=True)
        return sum(examples) > self._most_examples or sum(sizes) > self._most_bytes or len(sizes) > _MOST_BATCHES


class TrainingFingerprints:
    """Collects the training examples' fingerprints. It gives up at the first batch that lacks the held-out fields."""

    def __init__(self) -> None:
        self._is_readable = True
        self._parts: list[Tensor] = []
        self._known = np.zeros(0, np.int64)

    def add(self, batch: Any, read: Fingerprints) -> None:
        if not self._is_readable or len(self._known) >= _MOST_FINGERPRINTS:
            return
        if (marks := read.if_possible(batch)) is None:
            self._is_readable = False
            return
        self._parts.append(marks)
        if len(self._parts) >= max(_PARTS_TO_JOIN, len(self._known) // _PARTS_TO_JOIN):
            self.known()

    def known(self) -> np.ndarray:
        """The distinct fingerprints so far, sorted."""
        if self._parts:
            self._known, self._parts = np.union1d(self._known, torch.cat(self._parts).cpu().numpy()), []
        return self._known
