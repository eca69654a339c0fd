"""Saves and restores the global state that running a model or reading data can change, such as random generators."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture.arithmetic import any_algorithms
from lightning_neurogram.integrations.torch_internals import forced_eager, without_cudnn


@contextmanager
def isolated(model: nn.Module) -> Iterator[None]:
    """Runs the block in eager mode under `no_grad`, but outside inference mode, so that it can turn gradients on.

    Afterwards, the global random generators and torch's settings are as they were.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(forced_eager())
        stack.enter_context(any_algorithms(device_of(model)))
        stack.callback(torch.clear_autocast_cache)
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # The fast path skips inner modules and uses nested tensors.
        # cuDNN's RNNs have no backward pass in eval mode.
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            stack.enter_context(without_cudnn())
        stack.enter_context(same_generators_afterwards(device_of(model)))
        yield


@contextmanager
def same_generators_afterwards(device: torch.device | None = None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())
        if device is not None:
            stack.callback(_restore_device_generator, device, device_generator_state(device))
        yield


def device_of(model: nn.Module) -> torch.device:
    tensor = next(model.parameters(), None)
    return torch.device("cpu") if tensor is None else tensor.device


def device_generator_state(device: torch.device) -> torch.Tensor | None:
    return None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def has_drawn_since(state: torch.Tensor | None, device: torch.device) -> bool:
    """Whether the device's random generator has been used since it had this state."""
    return state is not None and not torch.equal(torch.get_device_module(device).get_rng_state(device), state)


def seed_device_generator(device: torch.device) -> None:
    """Seeds the device's generator from the CPU's. Only for a model that uses it, since restoring it has a cost."""
    torch.get_device_module(device).manual_seed(int(torch.randint(2**31, ())))


def seed_host_generators(seed: int) -> None:
    """Make random transforms repeat. Only for use inside `isolated`, or in a loader's worker."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)


def _restore_device_generator(device: torch.device, state: torch.Tensor | None) -> None:
    """Restores it only if it has changed, because setting CUDA's generator makes cuDNN rebuild its dropout state."""
    if has_drawn_since(state, device):
        torch.get_device_module(device).set_rng_state(state, device)
