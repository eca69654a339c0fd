"""What a dataset or a loader can say about itself without an example being read."""

from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
)


def population(loader: DataLoader) -> np.ndarray:
    """The dataset indices that a loader draws from. A sampler may hold it to its side of a split."""
    batches = loader.batch_sampler
    sampler: Any = batches.sampler if type(batches) is BatchSampler else batches
    if isinstance(sampler, DistributedSampler):  # Lightning's wrapper keeps the user's own sampler inside.
        sampler = getattr(sampler.dataset, "_sampler", sampler)
    if type(sampler) in (SequentialSampler, RandomSampler):
        return np.arange(len(sampler.data_source))
    if isinstance(sampler, DistributedSampler):
        return np.arange(len(sampler.dataset))  # type: ignore[arg-type]
    return np.unique(np.hstack([np.zeros(0, int), *sampler]))


def listed_labels(dataset: Any) -> np.ndarray | None:
    """The class numbers that the dataset lists. They may not be the ones that it yields: check."""
    if isinstance(dataset, Subset):
        labels = listed_labels(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        parts = [labels for part in dataset.datasets if (labels := listed_labels(part)) is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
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
    while isinstance(dataset, Subset | ConcatDataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return getattr(dataset, name, None)


def listed_class_names(dataset: Any, model: nn.Module, count: int) -> list[str] | None:
    """The names of exactly `count` classes, from torchvision's or Hugging Face's conventions."""
    lists = [listed_attribute(dataset, name) for name in ("classes", "class_names")]
    if isinstance(features := listed_attribute(dataset, "features"), dict):
        lists += [getattr(features.get(name), "names", None) for name in ("label", "labels")]
    for module in model.modules():
        names = getattr(getattr(module, "config", None), "id2label", None)
        if isinstance(names, dict) and names.get(0) != "LABEL_0":
            lists.append([names[number] for number in sorted(names)])
    fitting = (names for names in lists if isinstance(names, list | tuple | np.ndarray) and len(names) == count)
    return next(([str(name) for name in names] for names in fitting), None)
