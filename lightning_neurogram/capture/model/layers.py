"""A layer that can be profiled, and how its tensor is brought into the order [examples, units, *positions]."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from lightning_neurogram.capture.data.batches import Field


@dataclass(frozen=True)
class Owners:
    """The batch field that assigns rows, such as a graph's nodes, to examples.

    It holds each row's example number; or, if `counts`, each example's number of rows.
    """

    field: Field
    counts: bool


@dataclass(frozen=True)
class Layer:
    """A site of the forward pass whose output can be profiled.

    Attributes:
        kind: The class of its module; None for a function.
        activation: The name of the activation function, if it is one.
        axes: The permutation that gives [rows, units, *positions].
        size: The shape of the positions. If an example has several rows, they add a last axis.
        fold: Set if an example has several rows, such as frames or crops that were merged into the batch axis. They
            are next to each other ("adjacent"), one batch size apart ("strided"), or as a field says (`Owners`).
        tokens: Its positions are tokens or the like, which are not aligned by default.
        overwritten: The model later changes this tensor in place.
        sources: A bit mask of the batch's tensors that it depends on.
        natural: It is a candidate when the user names no layers.
        is_relevant: The predictions depend on it. False in a teacher, in a repeated pass, or in a pass on noise.
        is_turned: It sees the input flipped or rotated, as in test-time augmentation, and the step undoes that.
    """

    name: str
    kind: type | None
    has_weights: bool
    activation: str | None
    axes: tuple[int, ...]
    units: int
    size: tuple[int, ...]
    fold: Literal["adjacent", "strided"] | Owners | None
    tokens: bool
    never_negative: bool
    overwritten: bool
    sources: int
    natural: bool
    is_relevant: bool = True
    is_turned: bool = False

    def arrange(self, tensor: Tensor, examples: int) -> Tensor | None:
        """A view as [examples, units, *positions], or [rows, ...] with `Owners`; None if the shape does not fit."""
        tensor = tensor[None] if tensor.ndim == examples == 1 else tensor
        tensor = tensor.unsqueeze(-1) if tensor.ndim == len(self.axes) - 1 and self.units == 1 else tensor
        if tensor.ndim != len(self.axes) or tensor.shape[self.axes[1]] != self.units:
            return None
        tensor = tensor.permute(self.axes)
        if self.fold is None or isinstance(self.fold, Owners):
            return tensor if self.fold or len(tensor) == examples else None
        if len(tensor) % examples or not len(tensor):
            return None
        if self.fold == "adjacent":
            return tensor.unflatten(0, (examples, -1)).movedim(1, -1)
        return tensor.unflatten(0, (-1, examples)).movedim(0, -1)
