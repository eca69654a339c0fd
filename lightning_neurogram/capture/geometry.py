"""The receptive field of an output frame in each layer. It is measured from gradients, so any architecture works."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

PROBE_DISTANCE = 8  # Frames between the two whose gradients are compared.
_UNBOUNDED_WINDOW = 33  # Frames.


@dataclass(frozen=True)
class Track:
    """Maps output frames to a layer's time steps: frame t depends on `width` steps, from step `t * rate + start`.

    Attributes:
        axis: Which of the layer's position axes is time.
        bounded: False if a frame depends on all steps, as with attention. `width` is then a fixed window.
    """

    axis: int
    rate: float
    start: float
    width: int
    bounded: bool

    @classmethod
    def from_sizes(cls, size: tuple[int, ...], frames: int) -> "Track":
        """An unbounded track, from sizes alone. It assumes that the longest axis is time, with equal margins."""
        steps = max(size)
        rate = _rounded_rate(steps / frames)
        width = int(_UNBOUNDED_WINDOW * rate) | 1
        return cls(size.index(steps), rate, (steps - 1 - (frames - 1) * rate) / 2 - width // 2, width, False)

    @classmethod
    def measured(cls, first: Tensor, second: Tensor, frame: int, frames: int) -> "Track":
        """From the saliency, [*positions], of `frame` and of the frame `PROBE_DISTANCE` after it."""
        for axis, steps in enumerate(first.shape):
            reaches = [
                (saliency.movedim(axis, 0).reshape(steps, -1) != 0).any(1).nonzero() for saliency in (first, second)
            ]
            if not all(len(reach) and reach[0] > 0 and reach[-1] < steps - 1 for reach in reaches):
                continue
            (low, high), (next_low, next_high) = ((int(reach[0]), int(reach[-1])) for reach in reaches)
            if (moved := next_low + next_high - low - high) > 0:
                rate = _rounded_rate(moved / 2 / PROBE_DISTANCE)
                shift = round(rate * PROBE_DISTANCE)
                low, high = min(low, next_low - shift), max(high, next_high - shift)
                return cls(axis, rate, low - frame * rate, high - low + 1, True)
        return cls.from_sizes(tuple(first.shape), frames)

    def steps(self, frames: Tensor) -> Tensor:
        """[frames, width]: the steps in each frame's window."""
        return self._first_steps(frames)[:, None] + torch.arange(self.width, device=frames.device)

    def frames_of(self, steps: Any) -> Any:
        """The number of frames that this many steps give, assuming equal margins at both ends."""
        return (steps - 2 * self.start - self.width) // self.rate + 1

    def centres(self, frames: Tensor) -> Tensor:
        return self._first_steps(frames) + self.width // 2

    def _first_steps(self, frames: Tensor) -> Tensor:
        return (frames * self.rate + self.start).floor().long()


def strides_and_fields(tracks: Mapping[str, Track], of_input: Track) -> dict[str, tuple[float, int | None]]:
    """Each layer's stride and receptive field, in steps of the input. The field is None where it is unbounded."""
    fields = {}
    for name, track in tracks.items():
        stride = of_input.rate / track.rate
        fields[name] = stride, round(of_input.width - (track.width - 1) * stride) if of_input.bounded else None
    return fields


def _rounded_rate(rate: float) -> float:
    """Rounds to n or 1/n, since strides and upsampling factors are whole numbers."""
    return round(rate) if rate > 0.75 else 1 / round(1 / rate)
