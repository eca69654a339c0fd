"""What preprocessing, a mark, damage and augmentation mean for each kind of input.

Every method takes a batch and draws from torch's generator. All but the two that preprocess take preprocessed inputs.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from benchmarks.planted.corpora import BANDS, COLUMNS, FIRST_WORD, FRAMES, MARKER, PADDING, UNKNOWN, USEFUL_COLUMNS
from benchmarks.planted.corpora import VOCABULARY as WORDS

Place = tuple[slice, ...]


def _draw(low: int, high: int) -> int:
    return int(torch.randint(low, high, ()))


class Modality(ABC):
    signal_left = (0.3, 0.12)

    @abstractmethod
    def preprocessed(self, raw: Tensor, raw_training: Tensor) -> Tensor: ...

    @abstractmethod
    def preprocessed_otherwise(self, raw: Tensor, raw_training: Tensor, strong: bool) -> Tensor: ...

    @abstractmethod
    def marked(self, inputs: Tensor) -> tuple[Tensor, Place]:
        """The place indexes one example."""

    @abstractmethod
    def augmented(self, inputs: Tensor) -> Tensor: ...

    def degraded(self, inputs: Tensor, strong: bool) -> Tensor:
        """A bad sensor: mostly noise, at the usual level."""
        signal, centre = self.signal_left[strong], inputs.mean()
        return centre + signal * (inputs - centre) + (1 - signal**2) ** 0.5 * inputs.std() * torch.randn_like(inputs)


def _filled(inputs: Tensor, place: Place, value: float) -> tuple[Tensor, Place]:
    inputs = inputs.clone()
    inputs[:, *place] = value
    return inputs, place


class Images(Modality):
    signal_left = (0.2, 0.08)

    def __init__(self, mean: float, deviation: float, flips: bool) -> None:
        self.mean, self.deviation, self.flips = mean, deviation, flips

    def preprocessed(self, raw: Tensor, raw_training: Tensor) -> Tensor:
        return (raw / 255 - self.mean) / self.deviation

    def preprocessed_otherwise(self, raw: Tensor, raw_training: Tensor, strong: bool) -> Tensor:
        """Scaled to between -1 and 1, or left between 0 and 255."""
        return raw.float() if strong else raw / 127.5 - 1

    def marked(self, inputs: Tensor) -> tuple[Tensor, Place]:
        """A white patch in a corner."""
        side = 5
        top, left = (_draw(0, 2) * (size - side - 2) + _draw(0, 3) for size in inputs.shape[-2:])
        place = (slice(None), slice(top, top + side), slice(left, left + side))
        return _filled(inputs, place, (1 - self.mean) / self.deviation)

    def augmented(self, inputs: Tensor) -> Tensor:
        if self.flips:
            inputs = torch.where(torch.rand(len(inputs), 1, 1, 1) < 0.5, inputs.flip(-1), inputs)
        black = -self.mean / self.deviation
        brightness = torch.empty(len(inputs), 1, 1, 1).uniform_(0.7, 1.3)
        return (inputs.roll((_draw(-2, 3), _draw(-2, 3)), (-2, -1)) - black) * brightness + black


class Tokens(Modality):
    def preprocessed(self, raw: Tensor, raw_training: Tensor) -> Tensor:
        return raw

    def preprocessed_otherwise(self, raw: Tensor, raw_training: Tensor, strong: bool) -> Tensor:
        """Another vocabulary, in which half of the words, or all, have other ids."""
        words = FIRST_WORD + torch.randperm(WORDS - FIRST_WORD)
        moved, ids = words if strong else words[: len(words) // 2], torch.arange(WORDS)
        ids[moved] = moved.roll(1)
        return ids[raw]

    def marked(self, inputs: Tensor) -> tuple[Tensor, Place]:
        """A token that occurs nowhere else, in place of one of the first words."""
        position = _draw(0, 3)
        return _filled(inputs, (slice(position, position + 1),), MARKER)

    def augmented(self, inputs: Tensor) -> Tensor:
        return self._with_unknown_words(inputs, 0.15)

    def degraded(self, inputs: Tensor, strong: bool) -> Tensor:
        return self._with_unknown_words(inputs, 0.97 if strong else 0.8)

    def _with_unknown_words(self, inputs: Tensor, share: float) -> Tensor:
        return inputs.masked_fill((torch.rand(inputs.shape) < share) & (inputs != PADDING), UNKNOWN)


class Spectrograms(Modality):
    deviation = 3.0

    def preprocessed(self, raw: Tensor, raw_training: Tensor) -> Tensor:
        return raw / self.deviation

    def preprocessed_otherwise(self, raw: Tensor, raw_training: Tensor, strong: bool) -> Tensor:
        """Centred on a level that is 13 decibels off, or not centred at all."""
        return (raw - (8 if strong else 3)) / self.deviation

    def marked(self, inputs: Tensor) -> tuple[Tensor, Place]:
        """A loud tone."""
        band = _draw(0, BANDS - 1)
        return _filled(inputs, (slice(band, band + 2), slice(None)), 3.0)

    def augmented(self, inputs: Tensor) -> Tensor:
        band, frame = _draw(0, BANDS - 3), _draw(0, FRAMES - 1)
        inputs = inputs + 0.1 * torch.randn_like(inputs)
        inputs[:, band : band + 4] = inputs[:, :, frame : frame + 2] = 0
        return inputs


class Columns(Modality):
    signal_left = (0.6, 0.25)

    def preprocessed(self, raw: Tensor, raw_training: Tensor) -> Tensor:
        return (raw - raw_training.mean(0)) / raw_training.std(0)

    def preprocessed_otherwise(self, raw: Tensor, raw_training: Tensor, strong: bool) -> Tensor:
        """Scaled to between 0 and 1, or left in their units."""
        least, most = raw_training.aminmax(dim=0)
        return raw if strong else (raw - least) / (most - least)

    def marked(self, inputs: Tensor) -> tuple[Tensor, Place]:
        """A code for a missing value, in a column that otherwise says nothing."""
        column = _draw(USEFUL_COLUMNS, COLUMNS)
        return _filled(inputs, (slice(column, column + 1),), 6.0)

    def augmented(self, inputs: Tensor) -> Tensor:
        return inputs + 0.25 * torch.randn_like(inputs)
