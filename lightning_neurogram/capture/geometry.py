"""Where an output frame lies in each layer: measured from gradients, so it holds for any architecture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

PROBE_DISTANCE = 8  # Frames between the two whose gradients are compared.
_UNBOUNDED_WINDOW = 33  # Frames.


@dataclass(frozen=True)
class Track:
    """Frame t depends on `width` steps of a layer, from step `t * rate + start`, along the position axis `axis`.

    Where it depends on all of them, as under attention, `bounded` is false and the window is a fixed stretch.
    """

    axis: int
    rate: float
    start: float
    width: int
    bounded: bool

    @classmethod
    def from_sizes(cls, size: tuple[int, ...], frames: int) -> "Track":
        """Takes the longest axis for time, and the margins to be equal."""
        steps = max(size)
        rate = _tidy(steps / frames)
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
                rate = _tidy(moved / 2 / PROBE_DISTANCE)
                shift = round(rate * PROBE_DISTANCE)
                low, high = min(low, next_low - shift), max(high, next_high - shift)
                return cls(axis, rate, low - frame * rate, high - low + 1, True)
        return cls.from_sizes(tuple(first.shape), frames)

    def steps(self, frames: Tensor) -> Tensor:
        """[frames, width]: each one's window."""
        return (frames * self.rate + self.start).floor().long()[:, None] + torch.arange(
            self.width, device=frames.device
        )

    def frames_of(self, steps: Any) -> Any:
        """How many frames so many steps give, if the margin after them equals the one before."""
        return (steps - 2 * self.start - self.width) // self.rate + 1

    def centres(self, frames: Tensor) -> Tensor:
        return (frames * self.rate + self.start).floor().long() + self.width // 2


def strides_and_fields(tracks: Mapping[str, Track], of_input: Track) -> dict[str, tuple[float, int | None]]:
    """Each layer's stride and receptive field, in steps of the input. The field is None where it is unbounded."""
    fields = {}
    for name, track in tracks.items():
        stride = of_input.rate / track.rate
        fields[name] = stride, round(of_input.width - (track.width - 1) * stride) if of_input.bounded else None
    return fields


def _tidy(rate: float) -> float:
    """Strides are whole numbers, one way or the other."""
    return round(rate) if rate > 0.75 else 1 / round(1 / rate)
