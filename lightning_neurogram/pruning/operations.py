"""Counts a model's operations, predicts them for fewer units, and times a smaller model against the original."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.integrations.torch_internals import without_fused_rnns
from lightning_neurogram.pruning.outputs import Outputs
from lightning_neurogram.pruning.resizing import CoupledUnits, LinearOrConv


class Operations:
    """Multiplications and additions per example of the trial batch, as torch's `FlopCounterMode` counts them.

    Attributes:
        whole: The count for the full model.
    """

    def __init__(self, outputs: Outputs, layers: Sequence[CoupledUnits]) -> None:
        producing = {path: n for n, layer in enumerate(layers) for path in (*layer.producers, *layer.per_unit)}
        reading = {path: n for n, layer in enumerate(layers) for path in layer.readers}
        self._outputs, self._layers, model = outputs, len(layers), outputs.task.runner.model
        owners = {layer.heads.owner: number for number, layer in enumerate(layers) if layer.heads}
        weighted = [path for path, module in model.named_modules() if isinstance(module, LinearOrConv)]
        self.whole, counts = self._counted(model, [*weighted, *owners])
        for owner in owners:  # Without its projections, an attention's count is its query-key and value products.
            counts[owner] -= sum(counts[path] for path in weighted if path.startswith(f"{owner}.".lstrip(".")))
        self._counts = np.array(list(counts.values()))
        # For each counted module, the layer that it produces and the one that it reads; `len(layers)` for none.
        self._producing, self._reading = (
            np.array([one.get(path, len(layers)) for path in counts]) for one in (producing | owners, reading)
        )

    def of(self, model: nn.Module) -> float:
        """The count for another model, such as a pruned one."""
        return self._counted(model, [])[0]

    def expected(self, shares: np.ndarray) -> float:
        """Predicts the count when each layer keeps this share of its units."""
        shares = np.append(shares, 1)
        return self.whole - float(self._counts @ (1 - shares[self._producing] * shares[self._reading]))

    def slopes(self, shares: np.ndarray) -> np.ndarray:
        """The derivative of `expected` with respect to each layer's share."""
        shares, producing, reading = np.append(shares, 1), self._producing, self._reading
        sums = partial(np.bincount, minlength=self._layers + 1)
        return (sums(producing, self._counts * shares[reading]) + sums(reading, self._counts * shares[producing]))[:-1]

    def _counted(self, model: nn.Module, paths: Sequence[str]) -> tuple[float, dict[str, float]]:
        """The model's total, and the count within each module at `paths`."""
        task = self._outputs.task

        def run(private: PrivateModel) -> tuple[float, dict[str, float]]:
            counter, counts, examples = FlopCounterMode(display=False), dict.fromkeys(paths, 0.0), task.trial.examples

            def note(path: str, sign: int, *unused: object) -> None:
                counts[path] += sign * counter.get_total_flops() / examples

            private.model.requires_grad_(False)
            for path in counts:
                private.model.get_submodule(path).register_forward_pre_hook(partial(note, path, -1))
                private.model.get_submodule(path).register_forward_hook(partial(note, path, 1), prepend=True)
            with sdpa_kernel(SDPBackend.MATH), without_fused_rnns(), counter:  # It cannot look into fused kernels.
                self._outputs.of(private, task.trial.batch)
            return counter.get_total_flops() / examples, counts

        return task.runner.on(model).privately(run)


def times_as_fast(outputs: Outputs, smaller: nn.Module, batch: Batch, rounds: int = 3) -> float:
    """The original's time for one batch over the smaller model's, each the best of a few alternating passes."""

    def seconds(private: PrivateModel) -> float:
        start = time.perf_counter()
        output: Tensor = outputs.of(private, batch)[0]
        output.sum().item()  # Waits for the device.
        return time.perf_counter() - start

    runners = outputs.task.runner, outputs.task.runner.on(smaller)
    with torch.no_grad():
        before, after = np.min([[runner.privately(seconds) for runner in runners] for _ in range(rounds)], 0)
    return float(before / after)
