"""A sample in two halves: one to choose units on, and one to score the choice."""

from dataclasses import replace

import numpy as np
from torch.utils.data import DataLoader

from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.source import as_is
from lightning_neurogram.errors import NeurogramError


def halves(sample: Sample) -> tuple[DataLoader, DataLoader]:
    source, choice = sample.source, sample.choice
    if source.indices is None:
        batches = [batch for _, batch in sample.batches()]
        parts: list[DataLoader] = [DataLoader(batches[side::2], batch_size=None, collate_fn=as_is) for side in (0, 1)]  # type: ignore[arg-type]
    else:
        settings = {
            "batch_size": source.batch_size,
            "collate_fn": source.loader.collate_fn,
            "drop_last": source.fills_batches,
        }
        parts = [
            source.private_loader(source.dataset, sampler=choice.indices[choice.halves == side].tolist(), **settings)
            for side in (1, -1)
        ]
    if not all(map(len, parts)):
        raise NeurogramError("Measuring the cost of pruning takes two examples of a class, or two batches of a stream.")
    return parts[0], parts[1]


def weigh_like(half: Sample, whole: Sample) -> None:
    """So that the half's accuracy, too, is that of all the held-out data."""
    if whole.source.indices is not None:
        half.choice = replace(
            half.choice, weights=whole.choice.weights[np.searchsorted(whole.choice.indices, half.choice.indices)]
        )
