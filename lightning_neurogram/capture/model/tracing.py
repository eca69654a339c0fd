"""Follows one step or forward pass, and gives every module output and activation call a stable name."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

from lightning_neurogram.capture.model.write_guard import written_by
from lightning_neurogram.integrations.torch_internals import is_innermost, plain_path
from lightning_neurogram.results.profiles import INPUT

_ACTIVATION_FUNCTIONS = frozenset(
    "relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish glu hardswish hardsigmoid hardtanh softplus "  # noqa: SIM905
    "softsign log_sigmoid sigmoid tanh".split()
)
INPUT_NAMES = (
    "x", "image", "images", "img", "input", "inputs", "pixel_values", "input_ids", "features", "data", "input_values",
)  # fmt: skip
_ACTIVATION_CLASS = re.compile(r"ReLU|ELU|SiLU|^GLU|Swish|Mish|Tanh|Sigmoid|Softplus|Softsign|Activation$", re.I)


class StepFinished(BaseException):
    """Ends a replayed step early. It is a `BaseException`, so that the user's `except Exception` does not catch it."""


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
        return tensor if self.packed is None else pad_packed_sequence(self.packed._replace(data=tensor), True)[0]

    def order(self, of_tensor: Tensor | None) -> Tensor | None:
        """The order of the rows of `dense`, which undoes the sorting that packing did."""
        unsorted = None if self.packed is None else self.packed.unsorted_indices
        return of_tensor if of_tensor is None or unsorted is None else of_tensor[unsorted]


def base_name(site: str) -> str:
    """A site's name without the number of a repeated call: "act" for "act#2"."""
    return site.partition("#")[0]


class ModuleTree:
    """A model's modules, as the tracer needs them.

    Attributes:
        paths: Each module's name.
        activations: The modules that are activation functions.
        weighted: The modules that have parameters, their own or their descendants'.
    """

    def __init__(self, model: nn.Module) -> None:
        # Metrics are skipped: they are not layers, and their hash changes with their state.
        modules = ((path, module) for path, module in model.named_modules() if not _is_metric(module))
        self.paths = {module: plain_path(path) for path, module in modules}
        self.activations = {module for module in self.paths if _is_activation(module)}
        self.weighted: set[nn.Module] = set()
        for module in reversed(self.paths):
            if next(module.parameters(recurse=False), None) is not None or any(
                child in self.weighted or next(child.parameters(), None) is not None for child in module.children()
            ):
                self.weighted.add(module)


@dataclass(frozen=True)
class Needs:
    """The part of a pass that must be traced, when no layer is a function call. Tracing less is faster.

    Attributes:
        modules: The modules to hook.
        functions_in_model: Whether torch calls inside the model must be seen too, besides those of the step.
    """

    modules: Collection[nn.Module]
    functions_in_model: bool


class PausableMode(TorchFunctionMode):
    """A `TorchFunctionMode` that can be switched off for a while, to save its overhead on each torch call."""

    _is_paused = False

    @contextmanager
    def active(self) -> Iterator[None]:
        with self:
            try:
                yield
            finally:
                self.resume()

    def pause(self) -> None:
        if is_innermost(self):
            self._is_paused = True
            self.__exit__(None, None, None)

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self.__enter__()


class Tracer(PausableMode):
    """Calls `visit` at each site of one pass. Hooks see the modules, and the function mode sees torch calls.

    Subclasses override `visit`, `give_model` and the `saw_` methods.

    Args:
        tree: The model's modules.
        needs_gradients: Turn gradients on, even for modules that the user's code calls under `no_grad`, such as a
            frozen backbone. A `no_grad` block that calls no module, such as one that writes to a weight, is left alone.
        needs: What to trace; by default everything.

    Attributes:
        stack: The modules that are running, outermost first.
        input: The first tensor that any module is given.
        model_input: The first tensor that a module with weights is given, after any preprocessing in the step.
    """

    def __init__(self, tree: ModuleTree, needs_gradients: bool = False, needs: Needs | None = None) -> None:
        super().__init__()
        self.tree, self.needs_gradients, self._needs = tree, needs_gradients, needs
        self.stack: list[nn.Module] = []
        self.input: Tensor | None = None
        self.model_input: Tensor | None = None
        self._calls: Counter[str] = Counter()
        self._last_weighted: nn.Module | None = None

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        """Called with each site's output. Returns the tensor that the model goes on with."""
        return tensor

    def give_model(self, tensor: Tensor) -> Tensor:
        """Called with the first input of a module with weights. Returns the tensor to use in its place."""
        return tensor

    def saw_call(self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Called after each torch function. `function` is its name, without leading or trailing underscores."""

    def saw_module(self, module: nn.Module, kwargs: dict[str, Any]) -> None:
        """Called before each module runs."""

    def saw_output(self, output: Any) -> None:
        """Called with the output of each outermost module that has weights."""

    @property
    def is_inside_model(self) -> bool:
        """False in the step's own code, and in its losses and metrics."""
        return not self.tree.weighted.isdisjoint(self.stack)

    def trace(self, call: Callable[[], Any]) -> Any:
        """Runs `call` with the hooks in place. Returns its result, or None if `StepFinished` ended it."""
        with ExitStack() as stack:
            for module in self.tree.paths if self._needs is None else self._needs.modules:
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(self.enter, with_kwargs=True))
                    stack.enter_context(module.register_forward_hook(self.leave))
            if self.needs_gradients:
                stack.enter_context(torch.enable_grad())
            try:
                with self.active():
                    return call()
            except StepFinished:
                return None

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result = _as_without_gradients(func, name, args, kwargs) if self.needs_gradients else func(*args, **kwargs)
        name = name.strip("_")
        self.saw_call(name, args, kwargs, result)
        if name not in _ACTIVATION_FUNCTIONS or self._needs is not None or not args:
            return result
        if not (self.stack and self.stack[-1] in self.tree.activations):  # An activation module is a site itself.
            owner = self._last_weighted if self._last_weighted is not None else next(reversed(self.stack), None)
            path = name if owner is None else f"{self.tree.paths[owner]}.{name}".lstrip(".")
            result = self.visit(Site(self._numbered(path), None, name, result is args[0]), result)
        return result

    def enter(self, module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
        """A forward pre-hook."""
        self.stack.append(module)
        if self.needs_gradients and module in self.tree.weighted and not torch.is_grad_enabled():
            torch.set_grad_enabled(True)  # The user's `no_grad` block restores the mode when it ends.
        if self._needs is not None and not self._needs.functions_in_model and module in self.tree.weighted:
            self.pause()
        self.saw_module(module, kwargs)
        enters_model = self.model_input is None and module in self.tree.weighted
        if self.input is not None and not enters_model:
            return None
        named = (kwargs[name] for name in INPUT_NAMES if name in kwargs)
        first = next(
            (value for value in (*args, *named, *kwargs.values()) if isinstance(value, Tensor | PackedSequence)), None
        )
        if first is None:
            return None
        packed = first if isinstance(first, PackedSequence) else None
        replacement = tensor = first if isinstance(first, Tensor) else first.data
        if enters_model:
            self.model_input = replacement = self.give_model(tensor)
        if self.input is None:
            self.input = replacement
            replacement = self.visit(Site(self._numbered(INPUT), packed=packed), replacement)
        if replacement is tensor:
            return None
        swap = partial(_swap, first, replacement if packed is None else packed._replace(data=replacement))
        return tuple(map(swap, args)), {name: swap(value) for name, value in kwargs.items()}

    def leave(self, module: nn.Module, args: tuple, output: Any) -> Any:
        """A forward hook."""
        tree = self.tree
        if module in tree.weighted and module not in tree.activations:
            self._last_weighted = module
        first = output[0] if type(output) in (tuple, list) and output else getattr(output, "last_hidden_state", output)
        packed = first if isinstance(first, PackedSequence) else None
        tensor = first if packed is None else packed.data
        if isinstance(tensor, Tensor) and tree.paths[module]:
            activation = type(module).__name__.lower() if module in tree.activations else None
            in_place = bool(args) and tensor is args[0]
            site = Site(self._numbered(tree.paths[module]), module, activation, in_place, packed)
            replacement = self.visit(site, tensor)
            if replacement is not tensor:
                output = _with_first(output, replacement if packed is None else packed._replace(data=replacement))
        while self.stack and self.stack.pop() is not module:  # An inner module that raised is still on it.
            pass
        if module in tree.weighted and not self.is_inside_model:
            self.saw_output(output)
            self.resume()
        return output

    def _numbered(self, path: str) -> str:
        self._calls[path] += 1
        return path if self._calls[path] == 1 else f"{path}#{self._calls[path]}"


def _as_without_gradients(func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Lets validation code run with gradients on, although it may write to weights or call `numpy()` on outputs."""
    if name in ("numpy", "__array__"):
        return func(args[0].detach(), *args[1:], **kwargs)
    if any(isinstance(target, nn.Parameter) for target in written_by(name, args, kwargs)):
        with torch.no_grad():
            return func(*args, **kwargs)
    return func(*args, **kwargs)


def _is_metric(module: nn.Module) -> bool:
    return any(cls.__module__ == "torchmetrics.metric" for cls in type(module).__mro__)


def _is_activation(module: nn.Module) -> bool:
    return _is_activations_name(type(module).__name__) and next(module.children(), None) is None


@cache
def _is_activations_name(name: str) -> bool:
    return bool(_ACTIVATION_CLASS.search(name))


def _swap(old: Any, new: Any, value: Any) -> Any:
    return new if value is old else value


def _with_first(output: Any, first: Any) -> Any:
    if type(output) in (tuple, list):
        return type(output)([first, *output[1:]])
    if hasattr(output, "last_hidden_state"):
        output.last_hidden_state = first
        return output
    return first
