"""Trains a pruned model, briefly and without labels, to give the original's outputs."""

from collections.abc import Collection
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import Batch, checksum
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.pruning.outputs import Outputs

_BATCH_SIZE, _LEAST_BATCHES = 32, 40
_RATE = 3e-3  # A step changes a weight by up to this share of its layer's typical weight.
_WARM_UP = 0.1
_CHECKING_EVERY = 10  # One batch in so many only tells whether the training has helped.


class Distillation:
    """The original's outputs are kept while the cache has room, and serve for every smaller model."""

    def __init__(self, outputs: Outputs, sample: Sample) -> None:
        self._outputs, self._runner = outputs, outputs.task.runner
        self._sample = sample.in_batches_of(int(np.clip(len(sample) // _LEAST_BATCHES, 4, _BATCH_SIZE)))
        self._wanted: dict[tuple[bytes, float], list[Tensor]] = {}
        self._room = sample.options.cache_mb * MEGABYTE
        self._batches = self._sample.map(lambda batch: batch.indices.tobytes())
        self._checking = set(self._batches[len(self._batches) // 2 % _CHECKING_EVERY :: _CHECKING_EVERY])

    def improve(self, model: nn.Module, paths: Collection[str], epochs: int) -> None:
        """In place and in eval mode, the weights of these modules; unless that helps no examples that it left out."""
        steps = epochs * (len(self._batches) - len(self._checking))
        own = (model.get_submodule(path).named_parameters(path, recurse=False) for path in paths)
        weights = {name: weight for named in own for name, weight in named}
        if not steps or any(weight.dtype not in (torch.float32, torch.float64) for weight in weights.values()):
            return
        before, start = self._divergence(model), {name: weight.detach().clone() for name, weight in weights.items()}
        try:
            self._train(model, weights, epochs, steps)
        except RuntimeError as error:  # The model has no backward pass in eval mode.
            if is_out_of_memory(error):
                raise
        has_helped = self._divergence(model) < before
        for name, weight in weights.items():
            weight.grad, weight.data = None, weight.data if has_helped else start[name]

    def _train(self, model: nn.Module, weights: dict[str, nn.Parameter], epochs: int, steps: int) -> None:
        groups = [{"params": [one], "lr": _RATE * float(one.square().mean().sqrt())} for one in weights.values()]
        optimizer = torch.optim.Adam(groups, eps=1e-12, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (_WARM_UP * steps + 1), 1 - step / steps)
        )

        def gradients(batch: Batch, wanted: list[Tensor], private: PrivateModel) -> tuple[Tensor, ...]:
            private.model.requires_grad_(False)
            trained = [private.model.get_parameter(name).requires_grad_() for name in weights]
            with torch.enable_grad():
                divergence = self._outputs.divergence(self._outputs.of(private, batch, attached=True), wanted)
                return torch.autograd.grad(divergence, trained, materialize_grads=True)

        def step(batch: Batch) -> None:
            if batch.indices.tobytes() not in self._checking:
                found = self._runner.on(model).privately(partial(gradients, batch, self._originals(batch)))
                for weight, gradient in zip(weights.values(), found, strict=True):
                    weight.grad = torch.empty_like(weight).copy_(gradient)
                optimizer.step()
                schedule.step()

        self._sample.map_shuffled(step, epochs, "matching the original's outputs")

    def _divergence(self, model: nn.Module) -> float:
        def of(batch: Batch) -> float:
            if batch.indices.tobytes() not in self._checking:
                return 0
            wanted = self._originals(batch)
            found = self._runner.on(model).privately(lambda private: self._outputs.of(private, batch))
            return float(self._outputs.divergence(found, wanted))

        return sum(self._sample.map(of))

    def _originals(self, batch: Batch) -> list[Tensor]:
        """The checksum tells a batch that was read again, with other random transforms."""
        key = batch.indices.tobytes(), float(checksum(batch.content))
        if (found := self._wanted.get(key)) is None:
            with torch.random.fork_rng([]):  # The smaller model has to draw the same numbers.
                found = self._runner.privately(lambda private: self._outputs.of(private, batch))
            if (size := sum(one.nbytes for one in found)) <= self._room:
                self._wanted[key], self._room = found, self._room - size
        return found
