"""Lets a copy of a sharded model run on one rank alone, with random weights that take almost no memory."""

import math

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.model.copying import Copier
from lightning_neurogram.integrations.torch_internals import is_distributed, sharding_hooks


def replace_shards(model: nn.Module, copier: Copier) -> None:
    """Makes the copier replace the model's sharded weights, and disable the hooks that would gather them."""
    for module in model.modules():
        for hook in sharding_hooks(module):
            copier.replace(hook, _no_hook)
    for weight in filter(is_distributed, model.parameters()):
        copier.replace(weight, nn.Parameter(_random_like(weight), weight.requires_grad))


def _random_like(weight: Tensor) -> Tensor:
    """Random values in the weight's shape, as a view of one short vector: each row is the last, shifted by one."""
    numbers = torch.randn(sum(weight.shape) + 1, generator=torch.Generator().manual_seed(0))
    numbers = (numbers / math.sqrt(weight.shape[1:].numel())).to(weight.device, weight.dtype)
    return numbers.as_strided(weight.shape, (1,) * weight.ndim)


def _no_hook(*arguments: object) -> None:
    pass
