"""Watches one forward pass, and gives every module output and activation call a stable name."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

from lightning_neurogram.results.profiles import INPUT

_FUNCTIONS = frozenset(
    "relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish glu hardswish hardsigmoid hardtanh softplus "  # noqa: SIM905
    "softsign log_sigmoid sigmoid tanh".split()
)
_ACTIVATION_CLASS = re.compile(r"ReLU|ELU|SiLU|^GLU|Swish|Mish|Tanh|Sigmoid|Softplus|Softsign|Activation$", re.I)


@dataclass(frozen=True)
class Site:
    """A place in the forward pass. A module's second call is `path#2`; `F.relu(self.fc(x))` is `fc.relu`."""

    name: str
    module: nn.Module | None = None
    activation: str | None = None
    in_place: bool = False
    packed: PackedSequence | None = None

    def dense(self, tensor: Tensor) -> Tensor:
        """The site's tensor, or its gradient, with the batch as an axis of its own."""
        if self.packed is None:
            return tensor
        return pad_packed_sequence(self.packed._replace(data=tensor), getattr(self.module, "batch_first", False))[0]


class Tracer(TorchFunctionMode):
    """Calls `visit` at each site. Module hooks see blocks and RNNs; the mode sees functions, in place or not."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.paths = {module: plain_path(path) for path, module in model.named_modules()}
        self._activations = {module for module in self.paths if _is_activation(module)}
        self._weighted = {module for module in self.paths if next(module.parameters(), None) is not None}
        self._active = False
        self.keeps_gradients = False

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        """Returns the tensor that the model goes on with."""
        return tensor

    def saw_call(self, function: str, args: Sequence[Any], result: Any) -> None:
        """Told of every torch function."""

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self.paths:
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            yield

    def trace(self, forward: Callable[[], Tensor]) -> Tensor:
        """Run `forward`, and return its logits from before any closing softmax or sigmoid."""
        self.stack: list[nn.Module] = []
        self.input: Tensor | None = None
        self.not_padding: Tensor | None = None
        self._calls: Counter[str] = Counter()
        self._last_weighted: nn.Module | None = None
        self._squashed: tuple[Tensor, Tensor] | None = None
        self._active = True
        try:
            with self:
                output = forward()
        finally:
            self._active = False  # Gradient checkpointing runs modules again in the backward pass.
        squashed, self._squashed = self._squashed, None
        if squashed is not None and _is_view_of(output, squashed[1]):
            return squashed[0].contiguous().as_strided(output.shape, output.stride())
        return output

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "_set_grad_enabled" and self.keeps_gradients:  # A frozen backbone may run under `no_grad`.
            return None
        result = func(*args, **kwargs)
        if name == "__get__":
            return result
        name = name.strip("_")
        self.saw_call(name, args, result)
        if name == "embedding" and self.not_padding is None and kwargs.get("padding_idx") is not None:
            self.not_padding = args[0] != kwargs["padding_idx"]
        if (
            name == "multi_head_attention_forward"
            and self.not_padding is None
            and kwargs.get("key_padding_mask") is not None
        ):
            self.not_padding = kwargs["key_padding_mask"] == 0
        if name in _FUNCTIONS and args and not (self.stack and self.stack[-1] in self._activations):
            owner = self._last_weighted if self._last_weighted is not None else next(reversed(self.stack), None)
            path = name if owner is None else f"{self.paths[owner]}.{name}".lstrip(".")
            result = self.visit(Site(self._numbered(path), None, name, result is args[0]), result)
        if name in ("softmax", "log_softmax", "sigmoid") and args and result is not args[0]:
            self._squashed = (args[0], result)
        return result

    def _enter(self, module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
        if not self._active:
            return None
        self.stack.append(module)
        if self.input is not None:
            return None
        self.input = next((value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)), None)
        if self.input is None:
            return None
        swap = partial(_swap, self.input, self.visit(Site(self._numbered(INPUT)), self.input))
        return tuple(map(swap, args)), {name: swap(value) for name, value in kwargs.items()}

    def _leave(self, module: nn.Module, args: tuple, output: Any) -> Any:
        if not self._active:
            return None
        if module in self._weighted and module not in self._activations:
            self._last_weighted = module
        first = output[0] if type(output) in (tuple, list) and output else getattr(output, "last_hidden_state", output)
        packed = first if isinstance(first, PackedSequence) else None
        tensor = first if packed is None else packed.data
        if isinstance(tensor, Tensor) and self.paths[module] and not hasattr(module, "_orig_mod"):
            activation = type(module).__name__.lower() if module in self._activations else None
            in_place = bool(args) and tensor is args[0]
            replacement = self.visit(
                Site(self._numbered(self.paths[module]), module, activation, in_place, packed), tensor
            )
            if replacement is not tensor:
                output = _with_first(output, replacement if packed is None else packed._replace(data=replacement))
        self.stack.pop()
        return output

    def _numbered(self, path: str) -> str:
        self._calls[path] += 1
        return path if self._calls[path] == 1 else f"{path}#{self._calls[path]}"


def plain_path(path: str) -> str:
    """A module's path, the same with and without torch.compile."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def _is_activation(module: nn.Module) -> bool:
    return next(module.children(), None) is None and bool(_ACTIVATION_CLASS.search(type(module).__name__))


def _is_view_of(view: Tensor, base: Tensor) -> bool:
    return view.numel() == base.numel() and view.data_ptr() == base.data_ptr() and base.is_contiguous()


def _swap(old: Tensor, new: Tensor, value: Any) -> Any:
    return new if value is old else value


def _with_first(output: Any, first: Any) -> Any:
    if type(output) in (tuple, list):
        return type(output)([first, *output[1:]])
    if hasattr(output, "last_hidden_state"):
        output.last_hidden_state = first
        return output
    return first
