"""Held-out data in two halves: one to choose units on, and one to score the choice."""

import itertools
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from lightning_neurogram.capture.reading import Source, as_is
from lightning_neurogram.errors import NeurogramError

_MOST_STREAMED_BATCHES = 200


def halves(data: Any, seed: int) -> tuple[DataLoader, DataLoader]:
    source = Source(data, seed)
    if source.indices is None:
        batches = list(itertools.islice(source.stream(), _MOST_STREAMED_BATCHES))
        parts = [DataLoader(part, batch_size=None, collate_fn=as_is) for part in (batches[::2], batches[1::2])]  # type: ignore[arg-type,var-annotated]
    else:
        order = np.random.default_rng([seed, 1]).permutation(source.indices)
        settings = {"batch_size": source.batch_size, "collate_fn": source.loader.collate_fn}
        parts = [
            source.private_loader(source.dataset, sampler=sorted(part.tolist()), **settings)
            for part in (order[::2], order[1::2])
        ]
    if not all(map(len, parts)):
        raise NeurogramError("Measuring the cost of pruning takes at least two examples, or two batches of a stream.")
    return parts[0], parts[1]
