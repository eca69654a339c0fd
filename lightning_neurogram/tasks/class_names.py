"""The names of a model's classes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import nn

from lightning_neurogram.capture.data.datasets import listed_class_names
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError


def class_names_for(request: Request, dataset: Any, model: nn.Module, classes: int) -> list[str]:
    """The names that the user gave, or else the dataset's or the model's, or else the numbers."""
    given = request.class_names
    if given is not None and len(given) != classes:
        raise NeurogramError(f"class_names has {len(given)} names, but the model has {classes} classes.")
    names = listed_class_names(dataset, model, classes) if given is None else given
    return unique_names(dict(enumerate(map(str, range(classes) if names is None else names))))


def unique_names(names: Mapping[int, str]) -> list[str]:
    """Adds the class number to each name that occurs twice, as "crane" does in ImageNet."""
    counts = Counter(names.values())
    if len(counts) == len(names):
        return list(names.values())
    return unique_names({number: name if counts[name] == 1 else f"{name} ({number})" for number, name in names.items()})
