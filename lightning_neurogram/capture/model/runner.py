"""A model, its task, and how a batch is made ready for it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import map_tensors
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.tasks.classification import Task, logits_of


@dataclass(frozen=True)
class Runner:
    model: nn.Module
    task: Task
    transfer: Callable[[Any], Any] | None = None
    precision: Callable[[], AbstractContextManager] = nullcontext
    position: int = 0  # Of the logits, if the model returns a tuple.

    def prepare(self, batch: Any) -> Any:
        """A copy of the batch on the model's device: hooks and models may change theirs in place."""
        return (self.transfer or self._transfer)(map_tensors(batch, torch.clone))

    def logits(self, batch: Any) -> Tensor:
        return logits_of(self.output(batch), self.position)

    def output(self, batch: Any) -> Any:
        with self.precision():
            return self.task.forward(self.model, batch)

    def _transfer(self, batch: Any) -> Any:
        """What a Trainer would do, a LightningModule's own hooks included."""
        device = device_of(self.model)
        dtype = next((p.dtype for p in self.model.parameters() if p.is_floating_point()), torch.float32)
        if dtype != torch.float32:
            batch = map_tensors(batch, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
        module: Any = self.model
        if not hasattr(module, "on_after_batch_transfer"):
            return map_tensors(batch, lambda tensor: tensor.to(device))
        batch = module.transfer_batch_to_device(module.on_before_batch_transfer(batch, 0), device, 0)
        return module.on_after_batch_transfer(batch, 0)
