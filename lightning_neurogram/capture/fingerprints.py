"""A number for each example that is the same whenever its inputs are, in any batch and however far it is padded."""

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

_MOST_VALUES = 4096  # Of one field of one example. Of more, every nth counts.
_AS_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _Part:
    field: Field
    example_axis: int
    strides: tuple[int, ...]
    time_axis: int | None  # If it is padded.


@dataclass(frozen=True)
class Fingerprints:
    """A weighted sum of the inputs' bits. In integers it is exact in any order, and zeros add nothing to it."""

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
        """None unless every tensor that the model reads, each a bit of `sources`, has an axis of examples.

        Args:
            padded: The axis of the model's input that `lengths` are about, from the end, and its size.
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
            parts.append(
                _Part(
                    field, axis, _strides(shape), time if shape[time:][:1] == (steps,) and len(shape) >= -time else None
                )
            )
        return cls(tuple(parts), lengths) if parts else None

    def if_possible(self, batch: Any) -> Tensor | None:
        """None for a batch of another form than the trial's."""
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
            values = values.float() if values.dtype == torch.float64 else values  # Its low bits are often all zero.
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
    """Products of an odd number for each place along each axis, so a longer axis only adds new ones."""
    weights = np.full(1, 2 * number + 1)
    for axis, size in enumerate(shape):
        weights = weights[..., None] * (np.random.default_rng([number, axis]).integers(2**63, size=size) | 1)
    with torch.inference_mode(False):
        return torch.from_numpy(weights).to(device, non_blocking=True)
