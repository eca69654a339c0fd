"""Previews of inputs for people to look at: small pictures, or text."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Field, arrays_in
from lightning_neurogram.capture.padding import valid_steps
from lightning_neurogram.results.example_table import Preview

SIDE = 48
_WIDEST = 4  # The most that a picture's width may be, as a multiple of its height limit.
_SHORTEST_SOUND = 1024  # A signal with at least this many samples is shown as a spectrogram.
_FLAT_IMAGES = range(49, 4097)  # A vector with a square number of values in this range is shown as an image.
_MOST_CHARACTERS = 400


@dataclass(frozen=True)
class InputField:
    """The part of a batch that is shown as an example's preview.

    Attributes:
        time_axis: The axis that may be padded, counted from the end.
    """

    field: Field
    example_axis: int
    time_axis: int

    @classmethod
    def of(cls, fields: Mapping[Field, Any], sources: int, examples: int, time_axis: int) -> "InputField | None":
        """Picks the most image-like tensor that the model reads, or else the longest text; None if there is neither.

        `sources` is a bit mask of the `fields` that the model reads.
        """
        read = [
            (field, values)
            for bit, (field, values) in enumerate(fields.items())
            if sources >> bit & 1 and isinstance(values, Tensor) and values.layout == torch.strided
            if examples in values.shape[:2] and not field.is_late
        ]
        if read:
            field, values = max(
                read, key=lambda one: ("mask" not in one[0].name, one[1].ndim, one[1].is_floating_point())
            )
            return cls(field, values.shape.index(examples), time_axis)
        texts = (field for field, values in fields.items() if isinstance(values, list | tuple))
        texts = (field for field in texts if len(fields[field]) == examples and isinstance(fields[field][0], str))
        longest = max(texts, key=lambda field: sum(len(str(one)) for one in fields[field]), default=None)
        return None if longest is None else cls(longest, 0, time_axis)

    def previews(self, batch: Any, lengths: Any, decode: Callable[[list[int]], str], side: int) -> list[Preview]:
        """A preview of each example, without its padding. A picture is at most `side` pixels high."""
        values = self.field(batch)
        if not isinstance(values, Tensor):
            return [str(text)[:_MOST_CHARACTERS] for text in values]
        values = values.detach().movedim(self.example_axis, 0).cpu()
        values = values[:, None] if values.ndim == 1 else values.abs() if values.is_complex() else values
        axis = max(self.time_axis, 1 - values.ndim)
        if (valid := valid_steps(lengths, values, axis)) is None:
            return [_preview(example, decode, side) for example in values]
        unpadded = (one.movedim(axis, -1)[..., real.flatten()] for one, real in zip(values, valid, strict=True))
        return [_preview(example, decode, side, is_over_time=True) for example in unpadded]


def thumbnail(batch: Any, row: int) -> np.ndarray | None:
    """One example as a uint8 picture of [SIDE, SIDE, 3]; None if the batch has no images or spectrograms."""
    images = next((array for array in arrays_in(batch) if isinstance(array, Tensor) and array.ndim in (3, 4)), None)
    if images is None:
        return None
    return _pixels(_channels_first(images[row].detach().float().cpu()), (SIDE, SIDE)).expand(-1, -1, 3).numpy()


def _preview(example: Tensor, decode: Callable[[list[int]], str], side: int, is_over_time: bool = False) -> Preview:
    """Token ids become text, a long signal a spectrogram, another vector a list of numbers, and the rest a picture."""
    count = example.shape[-1]
    if example.ndim == 1 and example.dtype in (torch.int32, torch.int64):
        return decode(example[:_MOST_CHARACTERS].tolist())[:_MOST_CHARACTERS]
    example = example.float()
    if example.ndim == 1 and count in _FLAT_IMAGES and math.isqrt(count) ** 2 == count and not is_over_time:
        example = example.view(math.isqrt(count), -1)
    elif count >= _SHORTEST_SOUND and example.numel() <= 2 * count:
        sound = example.reshape(-1, count).mean(0)
        power = torch.stft(sound, 256, 128, window=torch.hann_window(256), return_complex=True).abs() ** 2
        example, is_over_time = power.clamp(min=1e-8 * float(power.max()) + 1e-30).log(), True
    elif example.numel() in (0, count):
        return " ".join(f"{value:.3g}" for value in example.flatten()[:_MOST_CHARACTERS].tolist())[:_MOST_CHARACTERS]
    image = _channels_first(example)
    height, width = image.shape[1:]
    if is_over_time:  # A spectrogram has its lowest band at the bottom.
        image, size = image.flip(1), (min(height, side), min(max(width, min(height, side)), _WIDEST * side))
    else:
        scale = min(side / height, _WIDEST * side / width, 1)
        size = max(round(height * scale), 1), max(round(width * scale), 1)
    return _pixels(image, size).squeeze(2).numpy()


def _channels_first(example: Tensor) -> Tensor:
    """[1 or 3, height, width]; of a volume or a video, its middle slice."""
    while example.ndim > 3:
        example = example[:, example.shape[1] // 2]
    example = example.reshape(-1, *example.shape[-2:])
    example = example.movedim(-1, 0) if example.shape[-1] in (1, 3) and len(example) > 4 else example
    return example if len(example) == 3 else example.mean(0, keepdim=True)


def _pixels(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes to a uint8 picture of [height, width, channels], scaled so that its values span 0 to 255."""
    small = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0].nan_to_num(0, 0, 0)
    return ((small - small.min()) / (small.max() - small.min()).clamp(min=1e-12) * 255).byte().permute(1, 2, 0)
