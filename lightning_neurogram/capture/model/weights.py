"""Tracks how far a model's weights change between snapshots, and which of them never do."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from lightning_neurogram.integrations.torch_internals import is_distributed, plain_path

_MOST_VALUES = 4096  # About this many values of each tensor are sampled.
_DIVERGED = 1e6


class WeightHistory:
    """Keeps a subsample of each parameter, to measure its change.

    For a parameter that seems unchanged it also compares the sum of all values, since the subsample may miss the few
    rows that an update touched, as in an embedding.

    Attributes:
        unmoved: By name, the step since which a parameter has required gradients and not changed.
        with_gradients: The names of the parameters that got a gradient while they were unchanged.
    """

    def __init__(self, model: nn.Module, step: int) -> None:
        self._model = model
        self._samples: dict[str, np.ndarray] = {}
        self._sums: dict[str, float] = {}
        self._waiting: dict[str, nn.Parameter] = {}
        self.unmoved: dict[str, int] = {}
        self.with_gradients: set[str] = set()
        self.update(step, {})

    def have_diverged(self) -> bool:
        """Whether any sampled weight is now NaN, infinite or larger than a million."""
        samples = _on_host([_sample(weight) for weight in parameters_of(self._model).values()])
        return not all((abs(sample) < _DIVERGED).all() for sample in samples)

    def note_gradients(self) -> None:
        """Call it after a backward pass."""
        for name in [name for name, weight in self._waiting.items() if weight.grad is not None]:
            self.with_gradients.add(name)
            del self._waiting[name]

    def update(self, step: int, layers: Mapping[str, str | None]) -> dict[str, float]:
        """Returns each layer's relative weight change since the last update: the norm of the change over the old norm.

        `layers` maps a module's path to the profiled layer that its weights count for.
        """
        weights, before = parameters_of(self._model), self._samples
        self._samples = dict(zip(weights, _on_host([_sample(one) for one in weights.values()]), strict=True))
        squares: dict[str | None, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for name, now in self._samples.items():
            if (then := before.get(name)) is not None and then.shape == now.shape and len(now):
                sums = np.array([np.square(now - then, dtype=float).sum(), np.square(then, dtype=float).sum()])
                squares[layers.get(owner_of(name, layers))] += sums * weights[name].numel() / len(now)
            if not weights[name].requires_grad:
                self._sums.pop(name, None)
                self.unmoved.pop(name, None)
            elif name not in self._sums:
                self._sums[name], self.unmoved[name] = np.nan, step
            elif then is None or not np.array_equal(now, then):
                self.unmoved.pop(name, None)
        self._check_sums(weights)
        return {layer: float(np.sqrt(moved / size)) for layer, (moved, size) in squares.items() if layer and size}

    def _check_sums(self, weights: Mapping[str, nn.Parameter]) -> None:
        names = [name for name in self.unmoved if name in weights]
        sums = _on_host([weights[name].detach().sum(dtype=torch.float32)[None] for name in names])
        for name, total in zip(names, sums, strict=True):
            if np.isnan(self._sums[name]):
                self._sums[name] = total.item()
        self.unmoved = {
            name: self.unmoved[name] for name, total in zip(names, sums, strict=True) if total == self._sums[name]
        }
        self._waiting = {name: weights[name] for name in self.unmoved if name not in self.with_gradients}


def parameters_of(model: nn.Module) -> dict[str, nn.Parameter]:
    """The floating-point parameters that this process has in full, by name."""
    named = model.named_parameters()
    return {
        plain_path(n): one for n, one in named if one.is_floating_point() and not (is_lazy(one) or is_distributed(one))
    }


def owner_of(parameter: str, modules: Collection[str]) -> str:
    """The path of the innermost of these modules that holds it; "" if none does."""
    path = parameter.rpartition(".")[0]
    while path and path not in modules:
        path = path.rpartition(".")[0]
    return path


def looks_trained(weights: Iterable[Tensor]) -> bool:
    """Guesses by kurtosis: initial weights are uniform or normal, and training gives most matrices heavier tails."""
    samples = [one - one.mean() for one in _on_host([_sample(one) for one in weights if one.ndim > 1]) if one.any()]
    heavy = [np.mean(one**4) > (3 + 4 * np.sqrt(24 / len(one))) * np.mean(one**2) ** 2 for one in samples]
    return sum(heavy) > len(heavy) / 3


def _sample(weight: Tensor) -> Tensor:
    return weight.detach().flatten()[:: weight.numel() // _MOST_VALUES | 1].float()


def _on_host(parts: list[Tensor]) -> list[np.ndarray]:
    """Moves them to the CPU in one transfer."""
    if not parts:
        return []
    joined = torch.cat([part.to(parts[0].device) for part in parts]).cpu().numpy()
    return np.split(joined, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
