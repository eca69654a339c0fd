"""Brings held-out data into a form that `set_up` takes: a `Source` to read by index, or a list of batches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.datasets import is_indexed
from lightning_neurogram.capture.data.sample import numbered_over_ranks, share_of
from lightning_neurogram.capture.data.source import Source, as_loader, read_prefix
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE, Options


@dataclass(frozen=True)
class HeldOut:
    """All ranks call the constructors together. `most_batches` is the limit on a validation's batches, if any.

    Attributes:
        data: A source that all ranks share, or this rank's batches.
        dataset: The user's own object. It is only asked for the names of classes and the like.
    """

    data: Source | list[Batch]
    dataset: Any

    @classmethod
    def given(cls, data: Any, options: Options, ranks: Ranks, most_batches: int | None = None) -> "HeldOut":
        """From a loader or a dataset that the Trainer does not read. Of a stream, the first batches are kept."""
        loader = ranks.together(lambda: as_loader(data))
        if is_indexed(loader):
            if (source := _shared_source(loader, options, ranks, most_batches, keeps_connections=True)) is None:
                raise NeurogramError(
                    "The ranks have different held-out datasets. Give each the same one, as Neurogram(data=dataset); "
                    "they then share its examples."
                )
            return cls(source, loader.dataset)
        total = options.max_examples if most_batches is None else 1
        batches = ranks.on_first(lambda: read_prefix(loader, options.seed, total, options.cache_mb * MEGABYTE))
        return cls(share_of(batches, ranks), getattr(loader, "dataset", loader))

    @classmethod
    def validated(cls, loader: Any, options: Options, ranks: Ranks, most_batches: int | None) -> "HeldOut | None":
        """From a loader that validation also reads. None if it is a stream, or if a copy of it cannot be read."""
        if not all(ranks.gather(is_indexed(loader))):
            return None
        try:
            source = _shared_source(loader, options, ranks, most_batches, keeps_connections=False)
            if source is not None:
                ranks.together(lambda: source.trial_batch(1))
        except Exception:  # The copy may lack an open file or connection. A real fault will show in the validation.
            return None
        return None if source is None else cls(source, loader.dataset)

    @classmethod
    def kept(cls, batches: list[Batch], loader: Any, ranks: Ranks) -> "HeldOut | None":
        """From the batches that each rank kept of a validation. None if any rank has none."""
        own = numbered_over_ranks(batches, ranks)
        return cls(own, getattr(loader, "dataset", loader)) if own else None


def _shared_source(
    loader: Any, options: Options, ranks: Ranks, most_batches: int | None, keeps_connections: bool
) -> Source | None:
    """A source with the indices of all ranks; None if the ranks have different datasets."""
    source = ranks.together(lambda: Source.of(loader, options.seed, keeps_connections, most_batches))
    if ranks.size == 1:
        return source
    if len(set(ranks.gather(len(loader.dataset)))) > 1:
        return None
    # A sampler may show each rank its own share only.
    source = replace(source, indices=np.unique(np.concatenate(ranks.gather(source.indices))))
    return source if len(set(ranks.gather(ranks.together(source.fingerprint)))) == 1 else None
