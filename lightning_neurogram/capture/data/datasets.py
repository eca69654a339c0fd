"""What can be learned from a dataset's or a loader's attributes, without reading an example."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
)

from lightning_neurogram.integrations.torch_internals import wrapped_sampler


def is_indexed(loader: Any) -> bool:
    """Whether it is a plain `DataLoader` over a map-style dataset, so that a batch can be made from any indices."""
    is_plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return is_plain and not isinstance(loader.dataset, IterableDataset) and loader.batch_sampler is not None


def population(loader: DataLoader, most_batches: int | None = None) -> np.ndarray:
    """The dataset indices that a loader draws from. It may advance the sampler, so pass a copy."""
    if most_batches is not None:
        return _all_of(itertools.islice(loader.batch_sampler or (), most_batches))
    sampler = _sampler_of(loader)
    if isinstance(sampler, DistributedSampler):
        sampler = wrapped_sampler(sampler)
    if type(sampler) in (SequentialSampler, RandomSampler):
        return np.arange(len(sampler.data_source))
    if isinstance(sampler, DistributedSampler):
        return np.arange(len(sampler.dataset))  # type: ignore[arg-type]
    return _all_of(sampler)


def reading_order(loader: Any) -> np.ndarray | None:
    """The dataset indices in the order in which this rank's loader yields them; None if that cannot be predicted."""
    if not is_indexed(loader) or not getattr(loader, "in_order", True):
        return None
    sampler = _sampler_of(loader)
    if type(sampler) is SequentialSampler:
        return np.arange(len(sampler))
    is_listed = isinstance(sampler, list | range | np.ndarray) and sampler is loader.sampler
    return np.array(list(sampler)) if is_listed or type(sampler) is DistributedSampler else None


def unpadded_length(loader: Any) -> float:
    """How many of this rank's examples come before those that a distributed sampler repeats to even out the ranks."""
    sampler = _sampler_of(loader) if isinstance(loader, DataLoader) else None
    if not isinstance(sampler, DistributedSampler) or sampler.drop_last:
        return np.inf
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]


def share_number(loader: Any) -> int | None:
    """The rank of the loader's `DistributedSampler`, if it has one. Under tensor parallelism, processes share one."""
    sampler = _sampler_of(loader) if isinstance(loader, DataLoader) else None
    return sampler.rank if isinstance(sampler, DistributedSampler) else None


def _sampler_of(loader: DataLoader) -> Any:
    batches = loader.batch_sampler
    return batches.sampler if type(batches) is BatchSampler else batches


def _all_of(indices: Iterable) -> np.ndarray:
    return np.unique(np.hstack([np.zeros(0, int), *indices]))


def listed_labels(dataset: Any) -> np.ndarray | None:
    """The labels in a dataset's attributes, such as `targets`. Callers must check them: a transform may change them."""
    if isinstance(dataset, Subset):
        labels = listed_labels(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        filled = [part for part in dataset.datasets if len(part)]  # type: ignore[arg-type]
        parts = [labels for part in filled if (labels := listed_labels(part)) is not None]
        return np.concatenate(parts) if len(parts) == len(filled) else None
    if isinstance(dataset, TensorDataset):
        columns: list[Any] = [tensor.cpu() for tensor in dataset.tensors[1:2] if not tensor.is_floating_point()]
    else:
        columns = [getattr(dataset, name, None) for name in ("targets", "labels", "_labels")]
    for column in columns:
        if hasattr(column, "__len__") and len(column) == len(dataset) and np.ndim(next(iter(column))) == 0:
            labels = np.asarray(column.cpu() if hasattr(column, "cpu") else column)
            if labels.dtype.kind in "iu":
                return labels.astype(int)
    return None


def listed_attribute(dataset: Any, name: str) -> Any:
    """An attribute of the dataset, or of the one inside a `Subset` or a `ConcatDataset`; None if it has none."""
    while isinstance(dataset, Subset | ConcatDataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return getattr(dataset, name, None)


def names_of_feature(feature: Any) -> Any:
    """The class names of a Hugging Face `ClassLabel` feature, or of a sequence of them."""
    return getattr(getattr(feature, "feature", feature), "names", None)


def listed_class_names(dataset: Any, model: nn.Module, count: int) -> list[str] | None:
    """The names of exactly `count` classes, from torchvision's or Hugging Face's conventions."""
    lists = [listed_attribute(dataset, name) for name in ("classes", "class_names")]
    if isinstance(features := listed_attribute(dataset, "features"), dict):
        lists += [names_of_feature(features.get(name)) for name in ("label", "labels", "ner_tags", "tags")]
    for module in model.modules():
        names = getattr(getattr(module, "config", None), "id2label", None)
        if isinstance(names, dict) and names.get(0) != "LABEL_0":
            lists.append([names[number] for number in sorted(names)])
    fitting = (names for names in lists if isinstance(names, list | tuple | np.ndarray) and len(names) == count)
    return next(([str(name) for name in names] for names in fitting), None)
