"""Means and covariances of what layers read, gathered in passing."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.model.runner import Runner


class Moments:
    """Of rows of numbers, summed around the first batch's mean so that float32 products lose nothing."""

    count = 0

    def add(self, rows: Tensor) -> None:
        rows = rows.float()
        if not self.count:
            self._origin = rows.mean(0)
            self._sum = torch.zeros(rows.shape[1], dtype=torch.float64)
            self._products = rows.new_zeros(rows.shape[1], rows.shape[1])
        rows = rows - self._origin
        self.count += len(rows)
        self._sum += rows.sum(0).cpu()
        self._products.addmm_(rows.T, rows)

    @property
    def mean(self) -> Tensor:
        return self._origin.cpu() + self._sum / self.count

    @property
    def covariance(self) -> Tensor:
        offset = self._sum / self.count
        return self._products.cpu().double() / self.count - torch.outer(offset, offset)


class _AllSeen(Exception):
    """Ends a forward pass whose remainder is of no interest."""


def inputs_and_outputs(runner: Runner, batch: Any, paths: Iterable[str]) -> dict[str, tuple[Tensor, Tensor]]:
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    modules = {runner.model.get_submodule(path): path for path in paths}

    def note(module: nn.Module, args: tuple, output: Tensor) -> None:
        seen[modules[module]] = args[0], output.clone()  # The next activation may work in place.
        if len(seen) == len(modules):
            raise _AllSeen

    with ExitStack() as stack, torch.no_grad():
        stack.push(lambda kind, *_: kind is _AllSeen)
        for module in modules:
            stack.enter_context(module.register_forward_hook(note))
        runner.logits(runner.prepare(batch))
    return seen


def unit_rows(reader: nn.Module, inputs: Tensor, units: int) -> Tensor:
    """[examples x positions, units]."""
    if isinstance(reader, nn.Linear):
        return inputs.reshape(-1, units, reader.in_features // units).mT.reshape(-1, units)
    return inputs.movedim(1, -1).reshape(-1, units)


def output_rows(reader: nn.Module, outputs: Tensor) -> Tensor:
    return (outputs if isinstance(reader, nn.Linear) else outputs.movedim(1, -1)).flatten(0, -2)


def patch_rows(reader: nn.Module, inputs: Tensor) -> Tensor:
    """[outputs, features]: what each output is computed from, in the order of the flattened weights."""
    if not isinstance(reader, nn.Conv1d | nn.Conv2d):
        return inputs.flatten(0, -2)
    mode = "constant" if reader.padding_mode == "zeros" else reader.padding_mode
    patches = F.pad(inputs, reader._reversed_padding_repeated_twice, mode)
    for axis, (size, stride, dilation) in enumerate(
        zip(reader.kernel_size, reader.stride, reader.dilation, strict=True)
    ):
        patches = patches.unfold(2 + axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return patches.movedim(1, inputs.ndim - 1).flatten(inputs.ndim - 1).flatten(0, -2)
