"""Reduces logits to a few numbers at each position, without ever copying those of a large vocabulary."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_neurogram.tasks.logits import standard_logits

_FEW_CLASSES, _BLOCK = 256, 256  # Above this many classes, the highest logit is searched in blocks of this many.
_AT_ONCE_ON_HOST, _AT_ONCE_ON_DEVICE = 2**19, 2**24  # Logits.


class Predictions(NamedTuple):
    """What is kept of the logits if each position has one label. Each is [examples, *positions]."""

    labels: Tensor  # -1 for none.
    predicted: Tensor
    confidence: Tensor
    loss: Tensor


@dataclass(frozen=True)
class LogitsFormat:
    """How a step lays out its logits and labels. An instance is the `Readout.summarise` of a `Positions` task.

    Attributes:
        outputs: The number of logits at each position.
        class_axis: Their axis, after any flattening is undone; None if a single logit has no axis of its own.
        time_first: The axis of positions comes before that of examples.
        has_sigmoids: Each output has a sigmoid of its own, and there is no softmax.
        are_probabilities: The outputs have been through the sigmoid or the softmax already.
        ignored: Labels to leave out, besides those that are negative or too high for the outputs.
    """

    outputs: int
    class_axis: int | None
    time_first: bool = False
    has_sigmoids: bool = False
    are_probabilities: bool = False
    ignored: tuple[int, ...] = ()

    @property
    def classes(self) -> int:
        return max(self.outputs, 2)

    @property
    def multilabel(self) -> bool:
        return self.has_sigmoids and self.outputs > 1

    def __call__(self, logits: Tensor, targets: Any, grid: tuple[int, ...] | None) -> tuple[Tensor, ...]:
        """Returns the `Predictions`; if `multilabel`, targets and probabilities, [examples, classes, *positions].

        `grid` is the shape that the targets had, if the step flattened them for its loss.
        """
        logits, targets = self.arranged(logits, torch.as_tensor(targets).to(logits.device), grid)
        logits = standard_logits(logits, self.are_probabilities, self.has_sigmoids)
        if self.multilabel:
            return targets.float().masked_fill(~((targets >= 0) & (targets <= 1)), -1), logits.float().sigmoid()
        labels = self.labels(targets if targets.ndim < logits.ndim else _class_numbers(targets))
        flat = logits.flatten(2)
        predicted, top, total = _softmax_terms(flat) if self.outputs <= _FEW_CLASSES else _softmax_terms_in_blocks(flat)
        own = flat.gather(1, labels.flatten(1)[:, None].clamp(min=0))[:, 0]
        confidence, loss = 1 / total, total.log() + top - own
        return Predictions(labels, *(part.view(labels.shape) for part in (predicted, confidence, loss)))

    def labels(self, targets: Tensor) -> Tensor:
        """The targets as class numbers, with -1 for those that are left out."""
        labels = (targets.nan_to_num(-1).round() if targets.is_floating_point() else targets).long()
        is_out = (labels < 0) | (labels >= self.classes)
        for ignored in self.ignored:
            is_out |= labels == ignored
        return labels.masked_fill(is_out, -1)

    def arranged(self, logits: Tensor, targets: Tensor, grid: tuple[int, ...] | None) -> tuple[Tensor, Tensor]:
        """The logits as [examples, outputs, *positions], and the targets in that shape or as [examples, *positions]."""
        logits = unflattened(logits, grid)
        has_rows = self.outputs > 1 and targets.numel() == logits.numel()
        targets = self._in_order(targets.reshape(logits.shape)) if has_rows else targets
        logits = self._in_order(logits)
        if has_rows:
            return logits, targets
        if self.time_first:
            return logits, targets.reshape(logits.shape[2], len(logits)).T
        return logits, targets.reshape(len(logits), *logits.shape[2:])

    def _in_order(self, tensor: Tensor) -> Tensor:
        tensor = tensor[..., None] if self.class_axis is None else tensor.movedim(self.class_axis, -1)
        return (tensor.transpose(0, 1) if self.time_first else tensor).movedim(-1, 1)


def unflattened(logits: Tensor, grid: tuple[int, ...] | None) -> Tensor:
    """Undoes the flattening of logits for a loss. `grid` is the shape that the targets had before, if any."""
    if grid is None:
        return logits
    if logits.numel() == torch.Size(grid).numel():
        return logits.reshape(grid)
    # Masks of [examples, 1, height, width] have a channel axis that is no axis of positions.
    return logits.unflatten(0, [size for axis, size in enumerate(grid) if size > 1 or axis != 1 or len(grid) < 4])


def _class_numbers(rows: Tensor) -> Tensor:
    highest, numbers = rows.max(1)
    return numbers.masked_fill(highest <= 0, -1)


def _softmax_terms(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For logits of [examples, classes, positions]: the likeliest class, its logit, and the sum of exp(logits - it)."""
    top, predicted = logits.max(1)
    return predicted, top.float(), (logits - top[:, None].float()).exp_().sum(1)


def _softmax_terms_in_blocks(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`_softmax_terms` for a large vocabulary, a few positions at a time."""
    rows = max((_AT_ONCE_ON_HOST if logits.is_cpu else _AT_ONCE_ON_DEVICE) // logits.shape[1], 1)
    blocks, totals = [], []
    # Reuse one buffer. New ones, allocated between the small results, fragment the heap by hundreds of megabytes.
    odds = logits.new_empty(min(rows, logits.shape[2]), logits.shape[1], dtype=torch.float32)
    for part in (part for example in logits for part in example.T.split(rows)):
        whole = part.shape[1] // _BLOCK * _BLOCK
        highest = torch.column_stack([part[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2), part[:, -_BLOCK:].amax(1)])
        blocks.append(highest)
        totals.append(torch.sub(part, highest.amax(1, keepdim=True).float(), out=odds[: len(part)]).exp_().sum(1))
    # On a CPU `amax` is many times faster than `argmax`, so only the block with the highest logit is searched.
    starts = (torch.cat(blocks).argmax(1) * _BLOCK).clamp(max=logits.shape[1] - _BLOCK).view(len(logits), 1, -1)
    top, within = logits.gather(1, starts + torch.arange(_BLOCK, device=logits.device)[:, None]).max(1)
    return starts[:, 0] + within, top.float(), torch.cat(totals).view(len(logits), -1)
