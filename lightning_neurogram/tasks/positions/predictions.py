"""Reduces logits to a few numbers at each position, without ever copying those of a large vocabulary."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_FEW_CLASSES, _BLOCK = 256, 256
_AT_ONCE_ON_HOST, _AT_ONCE_ON_DEVICE = 2**19, 2**24


@dataclass(frozen=True)
class Form:
    """How a step lays out its logits and its labels.

    Attributes:
        outputs: At each position.
        class_axis: Once a flattened tensor has its grid back; None if one logit has no axis of its own.
        time_first: The positions come before the examples.
        has_sigmoids: Each output is a yes or a no.
        ignored: Labels to leave out, besides those that no output stands for.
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
        """The label (-1 for none), the prediction, its confidence and the label's loss, each [examples, *positions].

        If it is multi-label, the targets and the probabilities, each [examples, classes, *positions].
        """
        logits, targets = self.arranged(logits, torch.as_tensor(targets).to(logits.device), grid)
        if self.are_probabilities:
            logits = logits.float().logit(1e-7) if self.has_sigmoids else logits.float().clamp(min=1e-30).log()
        if self.multilabel:
            return targets.float().masked_fill(~((targets >= 0) & (targets <= 1)), -1), logits.float().sigmoid()
        if self.outputs == 1:
            logits = torch.cat([-logits, logits], 1) / 2
        labels = self.labels(targets if targets.ndim < logits.ndim else _hard(targets))
        flat = logits.flatten(2)
        predicted, top, total = _of_few(flat) if self.outputs <= _FEW_CLASSES else _of_many(flat)
        own = flat.gather(1, labels.flatten(1)[:, None].clamp(min=0))[:, 0]
        return labels, *(part.view(labels.shape) for part in (predicted, 1 / total, total.log() + top - own))

    def labels(self, targets: Tensor) -> Tensor:
        labels = (targets.nan_to_num(-1).round() if targets.is_floating_point() else targets).long()
        is_out = (labels < 0) | (labels >= self.classes)
        for ignored in self.ignored:
            is_out |= labels == ignored
        return labels.masked_fill(is_out, -1)

    def arranged(self, logits: Tensor, targets: Tensor, grid: tuple[int, ...] | None) -> tuple[Tensor, Tensor]:
        """Views: [examples, outputs, *positions], and the targets likewise or without that axis."""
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
    if grid is None:
        return logits
    if logits.numel() == torch.Size(grid).numel():
        return logits.reshape(grid)
    return logits.unflatten(0, [size for axis, size in enumerate(grid) if size > 1 or axis != 1 or len(grid) < 4])


def _hard(rows: Tensor) -> Tensor:
    highest, numbers = rows.max(1)
    return numbers.masked_fill(highest <= 0, -1)


def _of_few(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From [examples, classes, positions]: the likeliest class, its logit, and all odds against it summed."""
    top, predicted = logits.max(1)
    return predicted, top.float(), (logits - top[:, None].float()).exp_().sum(1)


def _of_many(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same, a few positions at a time."""
    rows = max((_AT_ONCE_ON_HOST if logits.is_cpu else _AT_ONCE_ON_DEVICE) // logits.shape[1], 1)
    blocks, totals = [], []
    # One buffer for all: between the small results, fresh ones fragment the heap by hundreds of megabytes.
    odds = logits.new_empty(min(rows, logits.shape[2]), logits.shape[1], dtype=torch.float32)
    for part in (part for example in logits for part in example.T.split(rows)):
        whole = part.shape[1] // _BLOCK * _BLOCK
        highest = torch.column_stack([part[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2), part[:, -_BLOCK:].amax(1)])
        blocks.append(highest)
        totals.append(torch.sub(part, highest.amax(1, keepdim=True).float(), out=odds[: len(part)]).exp_().sum(1))
    # A CPU finds a maximum many times faster than its place, so only the best block is searched.
    starts = (torch.cat(blocks).argmax(1) * _BLOCK).clamp(max=logits.shape[1] - _BLOCK).view(len(logits), 1, -1)
    top, within = logits.gather(1, starts + torch.arange(_BLOCK, device=logits.device)[:, None]).max(1)
    return starts[:, 0] + within, top.float(), torch.cat(totals).view(len(logits), -1)
