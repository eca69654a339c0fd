"""A layer that can be profiled, and how its tensor is brought into the order [examples, units, *positions]."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from lightning_neurogram.capture.data.batches import Field


@dataclass(frozen=True)
class Owners:
    """The field that tells which example each row belongs to, as for a graph's nodes: by number, or by `counts`."""

    field: Field
    counts: bool


@dataclass(frozen=True)
class Layer:
    """A site whose output has units.

    Attributes:
        kind: The class of its module; None for a function.
        axes: The order that gives [rows, units, *positions].
        size: Of the positions. Rows that are folded into an example add a last one.
        fold: How each example has several rows: side by side, a batch apart, or as a field says.
        tokens: Its positions have meanings of their own, so they are not aligned by default.
        overwritten: The model later changes this tensor in place.
        sources: A bit for each tensor of the batch that it depends on.
        natural: Among those that are picked when the user names none.
        is_relevant: It is of the pass that counts, and not of a teacher's, a repeated one or one on noise.
        is_turned: It sees the input flipped or rotated, and the step turns its output back.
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
        """A view; None if the tensor does not have this layer's form. With `Owners`, the first axis is the rows."""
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
