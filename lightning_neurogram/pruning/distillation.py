"""Trains a pruned model, briefly and without labels, to give the original's outputs."""

from collections.abc import Collection
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.pruning.outputs import OriginalOutputs, Outputs

_BATCH_SIZE, _LEAST_BATCHES = 32, 40
_RATES = (4e-3, 3e-4)  # Learning rates, tried in this order, as shares of each tensor's RMS weight.
_WARM_UP = 0.1  # The share of the steps.
_VALIDATION_EVERY = 10  # One batch in this many is not trained on, and shows whether the training helped.


class Distillation:
    """Trains smaller models on one sample. A batch is identified by the bytes of its examples' indices."""

    def __init__(self, outputs: Outputs, sample: Sample) -> None:
        self._outputs, self._runner = outputs, outputs.task.runner
        self._sample = sample.in_batches_of(int(np.clip(len(sample) // _LEAST_BATCHES, 4, _BATCH_SIZE)))
        self._originals = OriginalOutputs(outputs, sample.options)
        self._batches = self._sample.map(lambda batch: batch.indices.tobytes())
        self._validation_batches = set(self._batches[len(self._batches) // 2 % _VALIDATION_EVERY :: _VALIDATION_EVERY])

    def improve(self, model: nn.Module, paths: Collection[str], epochs: int) -> None:
        """Trains the parameters of the modules at `paths`, in place and in eval mode, for up to `epochs` in all.

        Each learning rate gets one epoch until one helps, and that one gets the remaining epochs. Training that does
        not lower the divergence on the validation batches is undone. Weights of under 32 bits are not trained.
        """
        own = (model.get_submodule(path).named_parameters(path, recurse=False) for path in paths)
        weights = {name: weight for named in own for name, weight in named}
        is_precise = all(weight.dtype in (torch.float32, torch.float64) for weight in weights.values())
        if not (is_precise and epochs and len(self._batches) > len(self._validation_batches)):
            return
        lowest = self._divergence(model)

        def helps(rate: float, epochs: int) -> bool:
            nonlocal lowest
            start = {name: weight.detach().clone() for name, weight in weights.items()}
            try:
                self._train(model, weights, rate, epochs)
            except RuntimeError as error:  # The model has no backward pass in eval mode.
                if is_out_of_memory(error):
                    raise
            before, lowest = lowest, min(lowest, self._divergence(model))
            for name, weight in weights.items():
                weight.grad, weight.data = None, weight.data if lowest < before else start[name]
            return lowest < before

        for tried, rate in enumerate(_RATES[:epochs], 1):
            if helps(rate, 1):
                if epochs > tried:
                    helps(rate, epochs - tried)
                return

    def _train(self, model: nn.Module, weights: dict[str, nn.Parameter], rate: float, epochs: int) -> None:
        steps = epochs * (len(self._batches) - len(self._validation_batches))
        groups = [{"params": [one], "lr": rate * float(one.square().mean().sqrt())} for one in weights.values()]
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
            if batch.indices.tobytes() not in self._validation_batches:
                found = self._runner.on(model).privately(partial(gradients, batch, self._originals.of(batch)))
                for weight, gradient in zip(weights.values(), found, strict=True):
                    weight.grad = torch.empty_like(weight).copy_(gradient)
                optimizer.step()
                schedule.step()

        self._sample.map_shuffled(step, epochs, "matching the original's outputs")

    def _divergence(self, model: nn.Module) -> float:
        """From the original's outputs, summed over the validation batches."""

        def of(batch: Batch) -> float:
            return (
                self._originals.divergence_of(model, batch)
                if batch.indices.tobytes() in self._validation_batches
                else 0
            )

        return sum(self._sample.map(of))
