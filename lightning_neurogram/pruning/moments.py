"""Means and covariances of what layers read, gathered in passing."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.arithmetic import exact_products
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.model.tracing import StepFinished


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
        with exact_products(rows.device):
            self._products.addmm_(rows.T, rows)

    @property
    def mean(self) -> Tensor:
        return self._origin.cpu() + self._sum / self.count

    @property
    def covariance(self) -> Tensor:
        offset = self._sum / self.count
        return self._products.cpu().double() / self.count - torch.outer(offset, offset)


def inputs_and_outputs(runner: Runner, batch: Batch, paths: Collection[str]) -> dict[str, tuple[Tensor, Tensor]]:
    """Of each module's first call."""

    def run(private: PrivateModel) -> dict[str, tuple[Tensor, Tensor]]:
        seen: dict[str, tuple[Tensor, Tensor]] = {}

        def note(path: str, module: nn.Module, args: tuple, output: Tensor) -> None:
            seen.setdefault(path, (args[0], output.clone()))  # The next activation may work in place.
            if len(seen) == len(paths):
                raise StepFinished

        for path in paths:
            private.model.get_submodule(path).register_forward_hook(partial(note, path))
        with suppress(StepFinished), torch.no_grad():
            private.call(private.prepare(batch))
        return seen

    return runner.privately(run)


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
