"""Reads single held-out examples by their dataset indices, on this rank alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.profiling.set_up import SetUp


def read_by_index(set_up: SetUp, indices: np.ndarray, read: Callable[[Any], list]) -> dict[int, Any]:
    """As `run_by_index`, for a function that needs only the batch, as the validation step would get it."""
    return run_by_index(set_up, indices, lambda private, batch: read(private.prepare(batch)))


def run_by_index(set_up: SetUp, indices: np.ndarray, work: Callable[[PrivateModel, Batch], list]) -> dict[int, Any]:
    """By dataset index, that example's entry in the list that `work` returns for a copy of the model and a batch.

    Of a stream, only the batches that were kept can be read. Indices that are not found are left out.
    """
    source, found = set_up.sample.source, dict[int, Any]()

    def scan(private: PrivateModel) -> None:
        def note(batches: list[Batch]) -> None:
            for batch in (one for one in batches if np.isin(one.indices, indices).any()):
                found.update(zip(batch.indices.tolist(), work(private, batch), strict=True))

        if source is None:
            note(set_up.sample.kept_batches)
            return
        # The user's collate function may sort or drop examples, so it gets one at a time.
        size = source.batch_size if source.loader.collate_fn is default_collate else 1
        source.read([indices[start : start + size] for start in range(0, len(indices), size)], note)

    if len(indices):
        with isolated(set_up.runner.model):
            set_up.runner.privately(scan)
    return {index: found[index] for index in indices.tolist() if index in found}
