"""Restores the global, class and closure variables that the user's code refers to, since a copy shares them."""

import io
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

GENERATORS = (torch.Generator, np.random.RandomState, np.random.Generator, random.Random)
_DEEPEST, _LONGEST, _SMALL_BYTES = 5, 100, 2**18
_MISSING = object()


class OutsideState(ExitStack):
    """On exit, restores every variable that was reached from a call of `remember`."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}

    def remember(self, value: Any, depth: int = 0) -> None:
        """Saves the state that a class or a function refers to; of a library's, only the random generators."""
        if id(value) in self._seen or depth > _DEEPEST or isinstance(value, ModuleType | str | int | float | None):
            return
        self._seen[id(value)] = value
        for part in self._parts_of(value):
            self.remember(part, depth + 1)

    def _parts_of(self, value: Any) -> Iterator[Any]:
        """Arranges for the value to be restored, and yields what it refers to."""
        if isinstance(value, GENERATORS):
            _keep_generator(self, value)
        elif isinstance(value, type):
            yield from _library_generators(value)
            for owner in filter(_is_users_class, value.__mro__):
                own = {name: part for name, part in vars(owner).items() if not name.startswith("__") or callable(part)}
                self.callback(_restore_attributes, owner, own)
                yield from own.values()
        elif isinstance(value, FunctionType):
            yield from self._variables_of(value)
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, list | dict | set | deque | tuple):
            if not isinstance(value, tuple):
                self.callback(_refill, value, list(value.items() if isinstance(value, dict) else value))
            if len(value) <= _LONGEST:
                yield from list(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, Tensor | np.ndarray):
            self._keep_array(value)
        elif isinstance(value, io.IOBase):
            with suppress(OSError, ValueError):
                if value.readable() and not value.writable():
                    self.callback(value.seek, value.tell())
        elif isinstance(attributes := getattr(value, "__dict__", None), dict):
            kind: type = type(value)
            if _is_users_class(kind):
                yield from (attributes, kind)
            else:  # Such as a library's transform, which may hold a generator or more transforms.
                parts = (item for part in attributes.values() for item in (part if isinstance(part, list) else [part]))
                yield from (part for part in parts if isinstance(part, GENERATORS) or _is_transform(part))

    def _variables_of(self, function: FunctionType) -> Iterator[Any]:
        """Arranges for the globals and closure cells that a user's function names to be restored, and yields them."""
        yield getattr(function, "__wrapped__", None)
        if not _is_users_file(function.__code__.co_filename):
            return
        namespace = function.__globals__
        own = {name: namespace[name] for name in _names_in(function.__code__) if name in namespace}
        self.callback(namespace.update, own)
        yield from own.values()
        yield from function.__defaults__ or ()
        for cell in function.__closure__ or ():
            if (content := _content(cell)) is not _MISSING:
                self.callback(setattr, cell, "cell_contents", content)
                yield content

    def _keep_array(self, array: Tensor | np.ndarray) -> None:
        if isinstance(array, np.ndarray):
            if array.nbytes <= _SMALL_BYTES and array.flags.writeable:
                self.callback(np.copyto, array, array.copy())
        elif type(array) is Tensor and not (array.is_sparse or array.is_inference()) and array.nbytes <= _SMALL_BYTES:
            self.callback(_restore_tensor, array, array.detach().clone())


def _keep_generator(stack: ExitStack, generator: Any) -> None:
    """Makes the stack restore a random generator's state on exit."""
    if isinstance(generator, np.random.Generator):
        stack.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    elif isinstance(generator, random.Random):
        with suppress(NotImplementedError):  # `SystemRandom` has no state.
            stack.callback(generator.setstate, generator.getstate())
    else:
        stack.callback(generator.set_state, generator.get_state())


def _refill(container: Any, items: list) -> None:
    is_dict = isinstance(container, dict)
    now = [part for pair in container.items() for part in pair] if is_dict else list(container)
    before = [part for pair in items for part in pair] if is_dict else items
    if len(now) != len(before) or any(one is not other for one, other in zip(now, before, strict=True)):
        container.clear()
        if is_dict:
            for key, value in items:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(items)


def _restore_attributes(owner: type, saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        if vars(owner).get(name, _MISSING) is not value:
            setattr(owner, name, value)


def _restore_tensor(tensor: Tensor, saved: Tensor) -> None:
    if tensor.shape == saved.shape and not tensor.is_meta and not torch.equal(tensor, saved):
        tensor.data.copy_(saved)


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_transform(value: Any) -> bool:
    return callable(value) and not isinstance(value, type | torch.nn.Module)


@cache
def _library_generators(kind: type) -> list[Any]:
    return [value for owner in kind.__mro__ for value in vars(owner).values() if isinstance(value, GENERATORS)]


@cache
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


@cache
def _is_users_class(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    if package != "__main__" and package in sys.stdlib_module_names:
        return False
    return package == "__main__" or _is_users_file(getattr(sys.modules.get(package), "__file__", None) or "")


@cache
def _is_users_file(path: str) -> bool:
    libraries = (random.__file__.removesuffix("random.py"), __file__.rpartition("capture")[0], "<frozen")
    return not (path.startswith(libraries) or "site-packages" in path or "dist-packages" in path)
