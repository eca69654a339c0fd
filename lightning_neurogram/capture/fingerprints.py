"""Fingerprints: a hash of each example's inputs, the same in any batch and with any amount of padding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.padding import valid_steps
from lightning_neurogram.capture.readout import Reader

_MOST_VALUES = 4096  # Per field and example. A larger field is subsampled with strides.
_AS_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _Part:
    """One tensor of the batch that is hashed."""

    field: Field
    example_axis: int
    strides: tuple[int, ...]
    time_axis: int | None  # None unless the tensor is padded.


@dataclass(frozen=True)
class Fingerprints:
    """Computes a batch's fingerprints, as a weighted sum of the inputs' bit patterns.

    An integer sum is exact in any order of addition, and padding with zeros does not change it.
    """

    parts: tuple[_Part, ...]
    lengths: Reader | None

    @classmethod
    def of(
        cls,
        fields: Mapping[Field, Any],
        sources: int,
        examples: int,
        lengths: Reader | None = None,
        padded: tuple[int, int] = (-1, 0),
    ) -> "Fingerprints | None":
        """From the trial batch. None if a tensor that the model reads cannot be split into examples.

        Args:
            fields: The batch's parts.
            sources: A bit mask of the `fields` that the model reads.
            examples: The batch size.
            lengths: Reads a batch's unpadded lengths.
            padded: The padded axis of the model's input, counted from the end, and its size.
        """
        parts = []
        for bit, (field, values) in enumerate(fields.items()):
            if not sources >> bit & 1 or getattr(values, "ndim", 1) == 0:
                continue
            is_plain = isinstance(values, Tensor) and values.layout == torch.strided and not values.is_complex()
            if not is_plain or field.is_late or examples not in values.shape[:2]:
                return None
            axis = values.shape.index(examples)
            shape, (time, steps) = values.movedim(axis, 0).shape[1:], padded
            is_padded = len(shape) >= -time and shape[time:][:1] == (steps,)
            parts.append(_Part(field, axis, _strides(shape), time if is_padded else None))
        return cls(tuple(parts), lengths) if parts else None

    def if_possible(self, batch: Any) -> Tensor | None:
        """As a call, but returns None if the batch's structure differs from the trial batch's."""
        try:
            return self(batch)
        except (LookupError, AttributeError, TypeError, ValueError, RuntimeError):
            return None

    def __call__(self, batch: Any) -> Tensor:
        """[examples], on the batch's device."""
        lengths, sums = None if self.lengths is None else self.lengths(batch), []
        for number, part in enumerate(self.parts):
            values = part.field(batch).detach().movedim(part.example_axis, 0)
            if part.time_axis is not None and (valid := valid_steps(lengths, values, part.time_axis)) is not None:
                values = values.masked_fill(~valid, 0)
            if max(part.strides, default=1) > 1:
                values = values[(slice(None), *(slice(None, None, stride) for stride in part.strides))]
            # A float64's low bits are often all zero, which would make a weak hash.
            values = values.float() if values.dtype == torch.float64 else values
            bits = values.view(_AS_INTEGERS[values.element_size()])
            weights = _weights(number, tuple(bits.shape[1:]), bits.device)
            sums.append((bits * weights).reshape(len(bits), -1).sum(1))
        return sum((one.to(sums[0].device) for one in sums[1:]), sums[0])


def _strides(shape: torch.Size) -> tuple[int, ...]:
    strides = [1] * len(shape)
    while math.prod(sizes := [-(-size // stride) for size, stride in zip(shape, strides, strict=True)]) > _MOST_VALUES:
        strides[int(np.argmax(sizes))] *= 2
    return tuple(strides)


@lru_cache(maxsize=256)
def _weights(number: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A weight for each value of a part: the product of a random odd number for its index along each axis.

    A longer axis leaves the earlier weights as they are, so the amount of padding does not matter.
    """
    weights = np.full(1, 2 * number + 1)
    for axis, size in enumerate(shape):
        weights = weights[..., None] * (np.random.default_rng([number, axis]).integers(2**63, size=size) | 1)
    with torch.inference_mode(False):
        return torch.from_numpy(weights).to(device, non_blocking=True)
