"""Runs the user's code on a batch, each time on a new private copy of the model."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import Batch, map_tensors
from lightning_neurogram.capture.model.copying import Copier, copied, on_private_copies
from lightning_neurogram.capture.model.isolation import device_of, seed_device_generator
from lightning_neurogram.capture.model.sharding import replace_shards
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.integrations.torch_internals import is_weight

T = TypeVar("T")


class Harness:
    """How to prepare a batch for a model and call its steps. This base class is for a plain `nn.Module`, with no steps.

    Attributes:
        validation_step: The name of the model's method that evaluates a batch, if it has one.
        training_step: The name of its method that computes a batch's training loss, if it has one.
    """

    validation_step: str | None = None
    training_step: str | None = None

    def private_model(self, model: nn.Module, copier: Copier) -> nn.Module:
        return copier.copy(model).eval()

    def prepare(self, model: nn.Module, batch: Any) -> Any:
        """Turns a loader's batch into what the model or its step takes, with the right device and dtype."""
        return _on_device_of(model, self.cast(model, batch))

    def cast(self, model: nn.Module, batch: Any) -> Any:
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
        if dtype == torch.float32:
            return batch
        return map_tensors(batch, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def precision(self) -> AbstractContextManager:
        return nullcontext()

    def call_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        raise NotImplementedError

    def loss_of_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        """Runs the step and returns its loss, if it has one."""
        return None

    def like_held_out(self, training: Any, held_out: Any) -> Any:
        """A prepared training batch in the form of a held-out one."""
        return training

    def companions(self) -> list[Any]:
        """The user's objects other than the model and the data, such as a DataModule, which may have class names."""
        return []

    def with_start_hooks(self, model: nn.Module, is_needed: bool) -> "Harness | None":
        """A harness that also runs the model's hooks for the start of an evaluation and of a batch; None if not useful.

        Args:
            model: The model whose hooks they are.
            is_needed: The step fails without them.
        """
        return None

    def remarks(self) -> list[str]:
        """Sentences for the log about how the model is run."""
        return []


@dataclass(frozen=True)
class PrivateModel:
    """A copy of the model, in eval mode."""

    model: nn.Module
    runner: "Runner"
    copier: Copier

    def prepare(self, batch: Batch) -> Any:
        """Prepares a copy of the batch, since hooks and steps may change it in place."""
        content = copied(batch.content)
        if batch.is_prepared:
            return _on_device_of(self.model, content)
        return self.runner.harness.prepare(self.model, content)

    def call(self, content: Any) -> Any:
        harness, call = self.runner.harness, self.runner.call
        with harness.precision():
            if isinstance(call, str):
                return harness.call_step(call, self.model, content)
            return self.copier.copy(call)(self.model, content)


@dataclass(frozen=True)
class Runner:
    """Runs the user's code on private copies of a model. Use it inside `isolated`.

    Attributes:
        model: The original, which is copied and never run.
        call: The name of one of the harness's steps, or a function of the model and the batch.
        tensors: By name, values that the copies get instead of the model's own parameters or buffers.
        draws_on_device: The code uses the random generator of the model's device.
        is_sharded: This rank lacks most weights, so the copies get random ones. They show only the model's structure.
    """

    model: nn.Module
    harness: Harness
    call: str | Callable[[nn.Module, Any], Any] = ""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    draws_on_device: bool = False
    is_sharded: bool = False

    def privately(self, work: Callable[[PrivateModel], T]) -> T:
        """Runs `work` on a new copy. It may be started twice; see `on_private_copies`."""

        def on_a_copy(copier: Copier) -> T:
            if self.draws_on_device:
                seed_device_generator(device_of(self.model))
            if self.is_sharded:
                replace_shards(self.model, copier)
            for name, own in tensors_of(self.model).items() if self.tensors and not self.is_sharded else ():
                if name in self.tensors and self.tensors[name].shape == own.shape:  # A buffer may have been resized.
                    values = copier.copy(self.tensors[name].to(own.device))
                    copier.replace(own, nn.Parameter(values, own.requires_grad) if is_weight(own) else values)
            return work(PrivateModel(self.harness.private_model(self.model, copier), self, copier))

        return on_private_copies(on_a_copy)

    def on(self, model: nn.Module) -> "Runner":
        return replace(self, model=model, tensors={})

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> "Runner":
        return replace(self, tensors=tensors)

    def with_first_ranks_buffers(self, ranks: Ranks) -> "Runner":
        """Uses rank 0's buffers, as validation and checkpoints do. Batch-norm statistics differ between ranks."""
        if ranks.size == 1:
            return self
        own = self.model.named_buffers() if ranks.rank == 0 else ()
        return self.with_tensors({**ranks.broadcast({name: buffer.cpu() for name, buffer in own}), **self.tensors})


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(), *model.named_buffers()])


def _on_device_of(model: nn.Module, batch: Any) -> Any:
    device = device_of(model)
    return map_tensors(batch, lambda tensor: tensor.to(device))
