"""Lets a snapshot run the model and read the data without leaving a trace on training."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset, Sampler

from lightning_neurogram.capture.ranks import Ranks

_GENERATOR_HOLDERS = ("dataset", "datasets", "sampler", "_sampler", "batch_sampler", "collate_fn", "transform",
                      "transforms", "target_transform")  # fmt: skip


@contextmanager
def isolated(model: nn.Module, data: object, ranks: Ranks) -> Iterator[None]:
    """Eval mode with gradients allowed. Afterwards, modules and random generators are as they were."""
    with ExitStack() as stack:
        ranks.together(lambda: _isolate(stack, model, data))
        _share_first_ranks_buffers(model, ranks)
        yield


def _isolate(stack: ExitStack, model: nn.Module, data: object) -> None:
    stack.enter_context(torch.inference_mode(False))
    if "torch._dynamo" in sys.modules:  # Nothing is compiled without it, and importing it takes a second.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.callback(torch.clear_autocast_cache)
    stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)  # It hides the layers inside it, and nests their tensors.
    modules = list(model.modules())
    _keep_global_generators(stack, device_of(model))
    _keep_own_generators(stack, [data, *modules])
    for module in modules:
        _lend(stack, module)
    if any(isinstance(module, nn.RNNBase) for module in modules):  # cuDNN's refuse backward in eval mode.
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False


def device_of(model: nn.Module) -> torch.device:
    tensor = next(model.parameters(), None)
    return torch.device("cpu") if tensor is None else tensor.device


def seed_host_generators(seed: int) -> None:
    """Make random transforms repeat. Only for use inside `isolated`, or in a loader's worker."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)


def _keep_global_generators(stack: ExitStack, device: torch.device) -> None:
    stack.callback(torch.set_rng_state, torch.get_rng_state())
    stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
    stack.callback(random.setstate, random.getstate())
    if device.type != "cpu":
        backend = torch.get_device_module(device)
        stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)


def _keep_own_generators(stack: ExitStack, holders: list[Any]) -> None:
    """Loaders, datasets, transforms and modules may each hold a generator of their own."""
    seen = set()
    while holders:
        holder = holders.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, torch.Generator | np.random.RandomState):
                stack.callback(value.set_state, value.get_state())  # type: ignore[arg-type]
            elif isinstance(value, np.random.Generator):
                stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
            elif type(value) is random.Random:
                stack.callback(value.setstate, value.getstate())
            elif name in _GENERATOR_HOLDERS or isinstance(value, DataLoader | Dataset | Sampler):
                holders.extend(value if name.endswith("s") and isinstance(value, list) else [value])


def _lend(stack: ExitStack, module: nn.Module) -> None:
    """Put one module in eval mode, on copies of whatever its forward may write to."""
    stack.callback(setattr, module, "training", module.training)
    if not isinstance(module, torch.jit.ScriptModule):
        stack.callback(_refill, vars(module), dict(vars(module)))
        stack.callback(_refill, module._buffers, dict(module._buffers))
        module._buffers.update({name: buffer.clone() for name, buffer in module._buffers.items() if buffer is not None})
    for parameter in module.parameters(recurse=False):  # Max-norm layers give theirs new data in `forward`.
        if not is_lazy(parameter):
            stack.callback(_restore_data, parameter, parameter.data)
    if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
        stack.callback(setattr, module, "weight", module.weight)  # A look-up renormalises its rows in place.
        module.weight = nn.Parameter(module.weight.detach().clone())
    module.training = False  # Not `eval()`: overrides of it merge adapters into the weights, and the like.


def _restore_data(parameter: nn.Parameter, data: torch.Tensor) -> None:
    if parameter.data_ptr() != data.data_ptr():
        parameter.data = data


def _refill(target: dict[str, Any], saved: dict[str, Any]) -> None:
    for name in target.keys() - saved.keys():
        del target[name]
    target.update(saved)


def _share_first_ranks_buffers(model: nn.Module, ranks: Ranks) -> None:
    """Batch-norm statistics drift apart between ranks, and it is rank 0's that validation and checkpoints use."""
    if ranks.size == 1:
        return
    lent = (module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule))
    buffers = [buffer for module in lent for buffer in module.buffers(recurse=False)]
    values = ranks.broadcast([buffer.cpu() for buffer in buffers] if ranks.rank == 0 else [])
    for buffer, value in zip(buffers, values, strict=False):
        if buffer.shape == value.shape:  # Caches may have grown differently.
            buffer.detach().copy_(value)
