"""Measures each reader's inputs, and how much the outputs depend on them, in one forward and backward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.pruning.moments import Moments, subsampled, unit_rows
from lightning_neurogram.pruning.outputs import Outputs
from lightning_neurogram.pruning.resizing import CoupledUnits

_ROWS_PER_UNIT, _LEAST_ROWS = 20, 20_000  # More rows cost time and change nothing.
_SKETCH_COLUMNS = 256  # The gradients are summed, with random signs, into this many.
_GRADIENT_EXPONENT = 0.5  # A position's weight is its gradient's norm to this power. With more, a few would dominate.


class ReaderStatistics:
    """The statistics of the units that one layer takes as input.

    Attributes:
        moments: Their mean and covariance. Each position is weighted by its gradient, so padding does not count.
    """

    def __init__(self, reader: nn.Module, units: int, sample_size: int) -> None:
        self.moments, self._reader, self._units = Moments(units), reader, units
        self._rows_per_example = max(_ROWS_PER_UNIT * units, _LEAST_ROWS) / sample_size
        self._sketch = torch.zeros(_SKETCH_COLUMNS, units)
        self._loss_of_mean_ablations = 0.0

    def add(self, inputs: Tensor, gradients: Tensor, examples: int) -> None:
        values, slopes = (unit_rows(self._reader, one.float(), self._units, examples) for one in (inputs, gradients))
        weights = slopes.norm(dim=2).flatten() ** _GRADIENT_EXPONENT
        rows, counts = subsampled(weights, self._rows_per_example * examples)
        if not len(rows):
            return
        self.moments.add(values.flatten(0, 1)[rows], weights[rows] * counts)
        chosen = slopes.flatten(0, 1)[rows]
        scales = torch.randn(len(rows)).sign().to(chosen) * counts.sqrt()
        self._sketch.index_add_(0, torch.randint(_SKETCH_COLUMNS, (len(rows),)), (chosen * scales[:, None]).cpu())
        changes = (slopes * values).sum(1) - slopes.sum(1) * self.moments.mean.float().to(values.device)
        self._loss_of_mean_ablations += examples * float(changes.square().sum()) / 2

    @property
    def effects(self) -> Tensor:
        """[units, any]: an error `e` in the units adds about `(e @ effects).square().sum()` to the divergence.

        The sketch treats positions as independent, but errors at neighbouring positions add up. So it is rescaled to
        match a quantity that is summed over each example's positions: the cost of replacing each unit by its mean.
        """
        estimate = (self.moments.covariance.diagonal() * self._sketch.square().sum(0)).sum()
        return self._sketch.T * float(self._loss_of_mean_ablations / (estimate + 1e-300)) ** 0.5


def reader_statistics(
    layers: Sequence[CoupledUnits], outputs: Outputs, sample: Sample, check: Callable[[], None]
) -> dict[str, ReaderStatistics]:
    """The statistics of every reader of these layers, by its path. `check` is called before each batch."""
    runner = outputs.task.runner
    statistics = {
        path: ReaderStatistics(runner.model.get_submodule(path), layer.units, len(sample))
        for layer in layers
        for path in layer.readers
    }

    def add(batch: Batch) -> None:
        check()
        for path, pair in runner.privately(partial(_inputs_and_gradients, outputs, list(statistics), batch)).items():
            statistics[path].add(*pair, len(batch.indices))

    sample.map(add)
    return statistics


def _inputs_and_gradients(
    outputs: Outputs, paths: Sequence[str], batch: Batch, private: PrivateModel
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each reader's path, its input and the gradient of `Outputs.probe` with respect to that."""
    inputs: dict[str, Tensor] = {}

    def note(path: str, module: nn.Module, args: tuple) -> Any:
        if path in inputs:
            return None
        inputs[path] = args[0].clone().requires_grad_()  # A copy, so that other readers add no gradient to it.
        return (inputs[path], *args[1:])

    private.model.requires_grad_(False)
    for path in paths:
        private.model.get_submodule(path).register_forward_pre_hook(partial(note, path))
    with torch.enable_grad():
        probe = outputs.probe(outputs.of(private, batch, attached=True))
        try:
            gradients = torch.autograd.grad(probe, list(inputs.values()), materialize_grads=True)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            gradients = tuple(
                _gradient_of_reader(private.model.get_submodule(path), one) for path, one in inputs.items()
            )
    return {path: (one.detach(), gradient) for (path, one), gradient in zip(inputs.items(), gradients, strict=True)}


def _gradient_of_reader(reader: nn.Module, inputs: Tensor) -> Tensor:
    """A fallback for a model without a backward pass in eval mode: the gradient of the reader's own output."""
    inputs = inputs.detach().to(reader.get_parameter("weight").dtype).requires_grad_()
    output = reader(inputs)
    return torch.autograd.grad(output, inputs, torch.randn(output.shape).to(output) / (output.norm() + 1e-12))[0]
