"""The outputs that a smaller model has to reproduce, and how far it is from them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Batch, checksum
from lightning_neurogram.capture.model.isolation import same_generators_afterwards
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.tracing import ModuleTree
from lightning_neurogram.capture.observer import Focus, Observer, observed
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.pruning.graph import logits_of_whole_step
from lightning_neurogram.tasks.bound import BoundTask

_TEMPERATURE = 2  # Softens the probabilities, so that confident predictions still rank the other classes.


@dataclass(frozen=True)
class Outputs:
    """Runs a model for a list of tensors: the output that the task scores, then the output of each side reader.

    Attributes:
        side_readers: The paths of the layers that read prunable units but do not lead to the scored output, such as a
            second head.
    """

    task: BoundTask
    side_readers: Collection[str]

    def of(self, private: PrivateModel, batch: Batch, attached: bool = False) -> list[Tensor]:
        """The outputs for one batch. With `attached`, the scored one keeps its autograd graph."""
        focus = Focus(self.task.output_readout, attached=attached)
        if not self.side_readers:
            logits = observed(private, focus, batch).logits
            if logits is None:
                raise RuntimeError("The step did not get to its output.")
            return [logits]
        seen: dict[str, Tensor] = {}

        def note(path: str, module: nn.Module, args: tuple, output: Tensor) -> None:
            seen.setdefault(path, output.to(torch.float32, copy=True))

        for path in self.side_readers:
            private.model.get_submodule(path).register_forward_hook(partial(note, path))
        content = private.prepare(batch)
        return [
            logits_of_whole_step(Observer(ModuleTree(private.model), focus, content), private, content),
            *seen.values(),
        ]

    def of_model(self, model: nn.Module, batch: Batch) -> list[Tensor]:
        """The outputs of any model of this architecture, which runs on a private copy."""
        return self.task.runner.on(model).privately(lambda private: self.of(private, batch))

    def divergence(self, found: Sequence[Tensor], wanted: Sequence[Tensor]) -> Tensor:
        """The sum over the outputs: KL divergence for class logits, otherwise half the MSE over the variance."""
        total = torch.zeros((), device=wanted[0].device)
        for number, (own, other) in enumerate(zip(found, wanted, strict=True)):
            own, other = _finite(own), _finite(other)
            if (axis := self._class_axis(number, other)) is None:
                total = total + F.mse_loss(own, other) / (2 * _variance(other))
            else:
                own, other = ((one / _TEMPERATURE).log_softmax(axis) for one in (own, other))
                total = total + F.kl_div(own, other, reduction="none", log_target=True).sum(axis).mean()
        return total

    def probe(self, outputs: Sequence[Tensor]) -> Tensor:
        """A random scalar to backpropagate in place of a loss, which needs no labels.

        The expected outer product of its gradient is the Gauss-Newton curvature of `divergence`. So one backward pass
        estimates how much an error in any unit would add to that.
        """
        total = torch.zeros((), device=outputs[0].device)
        for number, output in enumerate(map(_finite, outputs)):
            noise, values = torch.randn(output.shape).to(output), output.detach()
            if (axis := self._class_axis(number, values)) is None:
                weights = noise / (_variance(values) * values.numel()).sqrt()
            else:
                shares = (values / _TEMPERATURE).softmax(axis)
                noise = noise * shares.sqrt()
                weights = (noise - shares * noise.sum(axis, keepdim=True)) / _TEMPERATURE
                weights = weights / (values.numel() / values.shape[axis]) ** 0.5
            total = total + (weights * output).sum()
        return total

    def _class_axis(self, number: int, output: Tensor) -> int | None:
        """The axis of the classes if output `number` is class logits, and otherwise None."""
        task = self.task
        if number or not task.has_predictions or task.targets in ("number", "classes") or task.classes < 2:
            return None
        axes = [axis for axis in range(1, output.ndim) if output.shape[axis] == task.classes]
        return axes[0] if len(axes) == 1 else None


class OriginalOutputs:
    """The full model's outputs for each batch, cached up to `Options.cache_mb`."""

    def __init__(self, outputs: Outputs, options: Options) -> None:
        self._outputs, self._room = outputs, options.cache_mb * MEGABYTE
        self._kept: dict[tuple[bytes, float], list[Tensor]] = {}

    def of(self, batch: Batch) -> list[Tensor]:
        key = batch.indices.tobytes(), float(checksum(batch.content))  # Random transforms change a reread batch.
        if (found := self._kept.get(key)) is None:
            with same_generators_afterwards():  # So that the smaller model draws the same random numbers.
                found = self._outputs.of_model(self._outputs.task.runner.model, batch)
            if (size := sum(one.nbytes for one in found)) <= self._room:
                self._kept[key], self._room = found, self._room - size
        return found

    def divergence_of(self, model: nn.Module, batch: Batch) -> float:
        wanted, found = self.of(batch), self._outputs.of_model(model, batch)
        return float(self._outputs.divergence(found, wanted))

    def change_of_other_heads(self, model: nn.Module, batch: Batch) -> list[float]:
        """For each side reader, the mean squared change of its output, over the variance of the original's."""
        wanted, found = self.of(batch), self._outputs.of_model(model, batch)
        return [
            float(F.mse_loss(own, other) / _variance(other)) for own, other in zip(found[1:], wanted[1:], strict=True)
        ]


def _finite(output: Tensor) -> Tensor:
    """Replaces NaNs and infinities, since models mask classes with minus infinity."""
    return output.nan_to_num(0, 1e4, -1e4)


def _variance(values: Tensor) -> Tensor:
    return (values.var(correction=0) if values.numel() > 1 else values.square().sum()) + 1e-12
