"""A copy of a sharded model that runs by itself. Its weights are made up, and take next to no memory."""

import math

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.model.copying import Copier
from lightning_neurogram.integrations.torch_internals import is_distributed, sharding_hooks


def replace_shards(model: nn.Module, copier: Copier) -> None:
    for module in model.modules():
        for hook in sharding_hooks(module):
            copier.replace(hook, _no_hook)
    for weight in filter(is_distributed, model.parameters()):
        copier.replace(weight, nn.Parameter(_made_up(weight), weight.requires_grad))


def _made_up(weight: Tensor) -> Tensor:
    """Each row is the one before, moved by one: as random as the model needs, from a single vector."""
    numbers = torch.randn(sum(weight.shape) + 1, generator=torch.Generator().manual_seed(0))
    numbers = (numbers / math.sqrt(weight.shape[1:].numel())).to(weight.device, weight.dtype)
    return numbers.as_strided(weight.shape, (1,) * weight.ndim)


def _no_hook(*arguments: object) -> None:
    pass
