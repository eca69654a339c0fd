"""A downsampled copy of each input, for comparing held-out examples with training ones. It is never written to disk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.padding import valid_steps

_MOST_CELLS, _MOST_TOKENS = 1024, 128


@dataclass(frozen=True)
class InputRows:
    """Downsamples the model's inputs to a fixed size. If the padding is known, time is averaged over the real steps.

    Attributes:
        grid: The shape that one example is averaged down to.
        example_axis: The input's batch axis.
        time_axis: The axis that may be padded, counted from the end.
        steps: The trial batch's size along `time_axis`.
    """

    grid: tuple[int, ...]
    example_axis: int
    time_axis: int
    steps: int

    @classmethod
    def of(cls, model_input: Tensor | None, examples: int, time_axis: int) -> "InputRows | None":
        """None if the input has no axis of examples. `time_axis` counts from the end, with the examples first."""
        if model_input is None or model_input.ndim < 2 or examples not in model_input.shape[:2]:
            return None
        if model_input.layout != torch.strided or model_input.is_complex():
            return None
        axis = model_input.shape.index(examples)
        grid = list(model_input.movedim(axis, 0).shape[1:])
        steps = grid[time_axis := max(time_axis, -len(grid))]
        while math.prod(grid) > _MOST_CELLS:
            longest = int(np.argmax(grid))
            grid[longest] = -(-grid[longest] // 2)
        return cls(tuple(grid), axis, time_axis, steps)

    def __call__(self, observer: Observer, rows: np.ndarray) -> dict[str, Tensor | np.ndarray]:
        """Columns for these rows of the batch; none if the input's form differs from the trial batch's.

        Token ids give "tokens", the first few. Any other input gives "cells", the downsampled values; "moments", the
        mean and the mean square; and "shape", the size before downsampling.
        """
        given = observer.model_input
        if given is None or given.ndim != len(self.grid) + 1 or given.shape[self.example_axis] != observer.examples:
            return {}
        values = given.detach().movedim(self.example_axis, 0)
        valid = valid_steps(observer.lengths, values, self.time_axis)
        if len(rows) < len(values):
            chosen = torch.from_numpy(rows).to(values.device, non_blocking=True)
            values, valid = values[chosen], None if valid is None else valid[chosen]
        if values.ndim == 2 and values.dtype in (torch.int64, torch.int32):
            tokens = (values if valid is None else values.masked_fill(~valid, -1))[:, :_MOST_TOKENS].long()
            return {"tokens": F.pad(tokens, (0, _MOST_TOKENS - tokens.shape[1]), value=-1)}
        values, grid, shape = values.to(torch.float32, copy=True), list(self.grid), list(values.shape[1:])
        squares = values.square()
        if valid is not None:
            steps = valid.sum(self.time_axis, keepdim=True).clamp(min=1)
            values, squares = (
                one.where(valid, 0).sum(self.time_axis, keepdim=True) / steps for one in (values, squares)
            )
            grid[self.time_axis] = shape[self.time_axis] = 1
        moments = torch.stack([values.flatten(1).mean(1), squares.flatten(1).mean(1)], 1)
        return {"cells": averaged_down(values, grid), "moments": moments, "shape": np.tile(shape, (len(values), 1))}


def averaged_down(values: Tensor, grid: Sequence[int]) -> Tensor:
    """Averages [examples, *sizes] down to [examples, *grid]. Adaptive pooling on MPS fails unless the sizes divide."""
    for axis, wanted in reversed(list(enumerate(grid, 1))):
        if (size := values.shape[axis]) != wanted:
            targets = torch.arange(size, device=values.device) * wanted // size
            shares = (targets[:, None] == torch.arange(wanted, device=values.device)).float()
            values = (values.movedim(axis, -1) @ (shares / shares.sum(0).clamp(min=1))).movedim(-1, axis)
    return values
