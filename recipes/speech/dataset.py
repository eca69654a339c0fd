"""Utterances as padded batches of like length."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import BatchSampler, Dataset, Sampler

from lightning_neurogram import NeurogramError
from recipes.speech.corpora import Utterance
from recipes.speech.features import STEP_MS

BLANK, SPACE = "<blank>", "_"
LETTERS = [BLANK, SPACE, "'", *"abcdefghijklmnopqrstuvwxyz"]
SILENCES = {"pau", "sil", "ssil", "h#"}
_POOL = 20  # Batches' worth of utterances that are sorted by length together.
_PADDED_TO = 16  # Few different lengths let a backend reuse its convolution plans.


def spelled(text: str) -> list[str]:
    """Lower case, with punctuation taken as a gap between words."""
    words = re.sub(r'[-,.;:!?"()\u2013\u2014\u201c\u201d]', " ", text.lower().replace("\u2019", "'")).split()
    if foreign := sorted(set("".join(words)) - set(LETTERS[2:])):
        raise NeurogramError(f"its transcript has {', '.join(map(repr, foreign))}, outside the alphabet")
    return list(SPACE.join(words))


def pronounced(phones: Sequence[tuple[float, str]]) -> list[str]:
    """A run of silences is one."""
    runs = itertools.groupby(name for _, name in phones)
    return [name for key, run in runs for name in ([key] if key in SILENCES else run)]


@dataclass(frozen=True)
class Item:
    utterance: Utterance
    features: Path
    steps: int
    transcript: list[str] | None  # None where the targets are the phones of the steps.


class Utterances(Dataset):
    """Its attributes are the ones that `Frames` takes names and units from."""

    step_ms = STEP_MS

    def __init__(self, items: Sequence[Item], classes: list[str], phone_names: list[str], band_hz: list[float]) -> None:
        self.items, self.classes, self.phone_names, self.band_hz = items, classes, phone_names, band_hz

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self.items[index]
        ends, names = zip(*item.utterance.phones, strict=True) if item.utterance.phones else ((), ())
        numbers = torch.tensor([*map(self.phone_names.index, names), -1])
        phones = numbers[np.searchsorted(ends, np.arange(item.steps) * STEP_MS / 1000, side="right")]
        return {
            "features": torch.from_numpy(np.load(item.features)).float(),
            "targets": phones if item.transcript is None else torch.tensor([*map(self.classes.index, item.transcript)]),
            "phones": phones,
            "speaker": item.utterance.speaker,
        }


def collate(examples: list[dict[str, Any]]) -> dict[str, Any]:
    def padded(name: str, length: int, value: int) -> Tensor:
        return torch.stack([F.pad(one[name], (0, length - one[name].shape[-1]), value=value) for one in examples])

    lengths, target_lengths = (torch.tensor([len(one[name]) for one in examples]) for name in ("phones", "targets"))
    steps = -(-int(lengths.max()) // _PADDED_TO) * _PADDED_TO
    return {
        "features": padded("features", steps, 0),
        "lengths": lengths,
        "targets": padded("targets", steps if lengths.equal(target_lengths) else int(target_lengths.max()), -1),
        "target_lengths": target_lengths,
        "phones": padded("phones", steps, -1),
        "speaker": [one["speaker"] for one in examples],
    }


class BatchesByLength(BatchSampler):
    def __init__(self, sampler: Sampler, batch_size: int, drop_last: bool, lengths: Sequence[int]) -> None:
        super().__init__(sampler, batch_size, drop_last)
        self.lengths = lengths

    def __iter__(self) -> Iterator[list[int]]:
        order, size = list(self.sampler), self.batch_size
        for start in range(0, len(order), _POOL * size):
            pool = sorted(order[start : start + _POOL * size], key=self.lengths.__getitem__)
            starts = torch.randperm(-(-len(pool) // size)) * size
            yield from (pool[first : first + size] for first in starts.tolist())
