"""Wraps torch's private names and global switches, so that a new version of torch needs changes only here."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils.data import DataLoader, DistributedSampler

_PACKAGES_OF_SHARDING_HOOKS = (
    "torch.distributed.fsdp",
    "torch.distributed._composable.fsdp",
    "torch.distributed.tensor",
)


def eager(value: Any) -> Any:
    """Returns the module or function inside a `torch.compile` wrapper. Any other value is returned as it is."""
    own = getattr(value, "__dict__", {})
    if isinstance(value, nn.Module):
        return own["_modules"].get("_orig_mod", value)
    return own.get("_torchdynamo_orig_callable", value)


def plain_path(path: str) -> str:
    """Removes the parts that `torch.compile` adds to the path of a module or parameter."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def is_compiled(model: nn.Module) -> bool:
    """Whether any module or method of the model is compiled."""
    return any(
        eager(module) is not module
        or module._compiled_call_impl is not None
        or any(inspect.isfunction(value) and eager(value) is not value for value in vars(module).values())
        for module in model.modules()
    )


def drop_compiled_call(module: nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def is_inside_compiled_function() -> bool:
    """Whether a `torch.compile` wrapper is on the call stack, even if it runs eagerly, as under `forced_eager`."""
    frame: FrameType | None = sys._getframe() if _has_compiler() else None
    while frame is not None:
        code = frame.f_code
        wraps = code.co_name == "compile_wrapper" or (code.co_name == "_fn" and "callback" in code.co_freevars)
        if wraps and code.co_filename.endswith("eval_frame.py"):
            return True
        frame = frame.f_back
    return False


def forced_eager() -> AbstractContextManager:
    """Within the block, compiled code runs eagerly, so that hooks cause no new compilation."""
    return torch.compiler.set_stance("force_eager") if _has_compiler() else nullcontext()


def without_grad_decorators(method: Callable) -> Callable:
    """A method without the `torch.no_grad()` or `torch.inference_mode()` that decorates it."""
    while isinstance(method, MethodType) and method.__func__.__code__.co_name == "decorate_context":
        method = MethodType(method.__func__.__wrapped__, method.__self__)  # type: ignore[attr-defined]
    return method


@contextmanager
def without_cudnn() -> Iterator[None]:
    """Disables cuDNN within the block. `cudnn.flags` would raise if the user has set `fp32_precision`."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


@contextmanager
def without_fused_rnns() -> Iterator[None]:
    """Within the block, RNNs run as separate operations, and not as one kernel of cuDNN or MKL-DNN."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        with without_cudnn():
            yield
    finally:
        torch.backends.mkldnn.enabled = before


def version_of(tensor: Tensor) -> int:
    """Returns a count that rises with each in-place change. Inference tensors have none, and always give 0."""
    return 0 if tensor.is_inference() else tensor._version


def is_weight(value: Any) -> bool:
    """Whether the value is a parameter, or a view of one."""
    return isinstance(value, Tensor) and isinstance(value if value._base is None else value._base, nn.Parameter)


def drop_workers(loader: DataLoader) -> None:
    """Detaches a copied loader from the original's persistent workers."""
    loader._iterator = None


def wrapped_sampler(sampler: DistributedSampler) -> Any:
    """Returns the user's sampler if Lightning has wrapped it in this one, and otherwise this one."""
    return getattr(sampler.dataset, "_sampler", sampler)


def _has_compiler() -> bool:
    """Whether Dynamo is imported. If not, nothing is compiled, and importing it to check would take a second."""
    return "torch._dynamo" in sys.modules


def is_distributed(tensor: Any) -> bool:
    """Whether it is a `DTensor`. The class is checked by name, since importing it takes a second."""
    return type(tensor).__name__ == "DTensor"


def is_sharded(model: nn.Module) -> bool:
    """Whether FSDP2 or tensor parallelism has split the model's weights over the ranks."""
    return any(map(is_distributed, model.parameters())) or any(map(sharding_hooks, model.modules()))


def sharding_hooks(module: nn.Module) -> list[Callable]:
    """Returns the forward hooks that FSDP2 or tensor parallelism has put on the module."""
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return [hook for hook in hooks if (getattr(hook, "__module__", None) or "").startswith(_PACKAGES_OF_SHARDING_HOOKS)]


def is_innermost(mode: TorchFunctionMode) -> bool:
    return torch.overrides._get_current_function_mode() is mode


def map_leaves(function: Callable[[Any], Any], arguments: Any) -> Any:
    return _pytree.tree_map(function, arguments)
