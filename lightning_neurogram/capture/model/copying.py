"""Copies of the user's model and data, on which the user's code can run without changing the originals.

Containers, objects, closures, random generators and small arrays are copied. Large arrays are shared to save memory;
if the code tries to write to one, the work starts again on a copy that shares nothing. `copy.deepcopy` would not do:
it fails on locks and open files, copies every weight, and leaves closures pointing at the original.
"""

import copy
import io
import itertools
import logging
import multiprocessing.connection
import multiprocessing.process
import multiprocessing.queues
import queue
import re
import socket
import subprocess
import threading
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader

from lightning_neurogram.capture.model.outside_state import GENERATORS, OutsideState
from lightning_neurogram.capture.model.write_guard import SharedWrite, WriteGuard
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.torch_internals import drop_compiled_call, drop_workers, eager

T = TypeVar("T")

_LARGE_BYTES, _LONG_LIST = 2**18, 1000
_HEAP_TYPE = 1 << 9  # CPython's `Py_TPFLAGS_HEAPTYPE`, which every class written in Python has.
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size})
_UNCHANGING = (type, ModuleType, Enum, PurePath, logging.Logger, np.generic, str, int, float, frozenset)
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_CONNECTIONS = (
    io.IOBase, socket.socket, subprocess.Popen, threading.Thread, Executor, queue.Queue, queue.SimpleQueue,
    multiprocessing.queues.Queue, multiprocessing.process.BaseProcess, multiprocessing.connection.Connection,
)  # fmt: skip
_TRACKERS = ("wandb", "mlflow", "neptune", "comet_ml", "clearml", "aim.", "tensorboard", "torch.utils.tensorboard")
_SHARDING = ("torch.distributed.fsdp", "torch.distributed._composable")
_PYTHON_BASES = (object, dict, OrderedDict, defaultdict, list, set, deque, SimpleNamespace)


class Unavailable(NeurogramError):
    """The user's code asked a copy for something that only the original can give."""


class NeverCopied:
    """A base class for objects that are replaced by a `StandIn` in a copy."""


class StandIn:
    """Replaces a logger, a socket or a running iterator in a copy. `next` raises, and any other use does nothing."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "StandIn":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "StandIn":
        return self

    __getitem__ = __setitem__ = __enter__ = __iter__ = __call__

    def __exit__(self, *exception: object) -> None:
        pass

    def __next__(self) -> Any:
        raise Unavailable(f"The code reads from a running {self.__name__}, which cannot be copied.")


class Copier:
    """Copies objects. Like the memo of `deepcopy`, it copies an object that occurs several times only once.

    Args:
        shares_large: Leave large arrays uncopied, and register them with `guard`.
        keeps_connections: Share running iterators, queues and sockets, instead of replacing them with stand-ins.
        on_code: Is called with each class and function that the copies may run.

    Attributes:
        guard: Enter it while the copies are in use, to catch writes to shared arrays.
        files: Closes the files that were opened again for the copies.
    """

    def __init__(
        self, shares_large: bool = False, keeps_connections: bool = False, on_code: Callable[[Any], object] = id
    ) -> None:  # fmt: skip
        self.shares_large, self.keeps_connections, self._on_code = shares_large, keeps_connections, on_code
        self.guard = WriteGuard()
        self.files = ExitStack()
        self._copies: dict[int, tuple[Any, Any]] = {}

    def replace(self, original: Any, twin: T) -> T:
        """Wherever the original occurs, the copies get `twin`."""
        self._copies[id(original)] = original, twin
        return twin

    def copy(self, value: Any) -> Any:
        kind: type = type(value)
        if kind in _ATOMS:
            return value
        if known := self._copies.get(id(value)):
            return known[1]
        if kind in (dict, OrderedDict, set) and not value:  # A fast path: each module has a dozen empty hook dicts.
            return self.replace(value, kind())
        return self.replace(value, _method_for(kind)(self, value))

    def _same(self, value: Any) -> Any:
        return value

    def _deep(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def _tensor(self, tensor: Tensor) -> Tensor:
        """Clones it, or shares a large one's memory. A parameter stays a parameter of the same class."""
        if is_lazy(tensor):
            return copy.deepcopy(tensor)
        twin = tensor.detach()
        if self.shares_large and tensor.layout == torch.strided and tensor.nbytes > _LARGE_BYTES:
            self.guard.protect(tensor)
        else:
            twin = twin.clone()
        if type(tensor) is nn.Parameter:
            twin = nn.Parameter(twin, tensor.requires_grad)
        elif isinstance(tensor, nn.Parameter):  # A subclass's constructor may want more than the data.
            twin = twin.as_subclass(type(tensor)).detach().as_subclass(type(tensor))
        if own := vars(tensor):
            vars(twin).update(self._values(own))
        return twin

    def _array(self, array: np.ndarray) -> np.ndarray:
        if not array.flags.writeable:
            return array
        if array.nbytes <= _LARGE_BYTES or not self.shares_large:
            return array.copy()
        self.guard.protect(array)
        view = array.view()
        view.flags.writeable = False
        return view

    def _tuple(self, items: tuple) -> tuple:
        copies = [self.copy(item) for item in items]
        if all(twin is item for twin, item in zip(copies, items, strict=True)):
            return items
        return tuple.__new__(type(items), copies) if hasattr(items, "_fields") else type(items)(copies)

    def _object(self, value: Any) -> Any:
        """Copies a container or an instance of a Python class, without calling its `__init__` or its copy hooks."""
        if isinstance(value, nn.Module) and eager(value) is not value:
            return self.copy(eager(value))
        if type(value) is list and len(value) > _LONG_LIST and self.shares_large:
            return _CopiedOnAccess(value, self.copy)
        kind: type = type(value)
        self._on_code(kind)
        twin = self.replace(value, _base_of(kind).__new__(_without_finaliser(kind)))  # type: ignore[call-overload]
        if isinstance(value, dict):
            base: Any = OrderedDict if isinstance(value, OrderedDict) else dict  # Bypasses a subclass's overrides.
            for key, item in list(base.items(value)):
                base.__setitem__(twin, self.copy(key), self.copy(item))
        elif isinstance(value, list):
            list.extend(twin, map(self.copy, list.__iter__(value)))
        elif isinstance(value, set):
            set.update(twin, map(self.copy, value))
        elif isinstance(value, deque):
            deque.__init__(twin, map(self.copy, value), value.maxlen)
        for slot in _slots_of(kind):
            with suppress(AttributeError):
                slot.__set__(twin, self.copy(slot.__get__(value)))
        if kind.__dictoffset__:
            self._attributes(value, twin)
        return twin

    def _attributes(self, value: Any, twin: Any) -> None:
        own = vars(twin)
        own.update(vars(value))
        if isinstance(twin, nn.Module):
            drop_compiled_call(twin)
        elif isinstance(twin, DataLoader):
            drop_workers(twin)
        if own is not twin:
            own.update(self._values(own))

    def _values(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in attributes.items()}

    def _function(self, function: FunctionType) -> Any:
        """Copies a function's closure, so that a hook that refers to the model refers to the copy."""
        if eager(function) is not function:
            return self.copy(eager(function))
        self._on_code(function)
        if not function.__closure__:
            return function
        cells = [(cell, self._copies.get(id(cell))) for cell in function.__closure__]
        closure = tuple(known[1] if known else self.replace(cell, CellType()) for cell, known in cells)
        twin = self.replace(function, FunctionType(function.__code__, function.__globals__, None, None, closure))
        twin.__defaults__, twin.__kwdefaults__ = self.copy(function.__defaults__), function.__kwdefaults__
        twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
        vars(twin).update(vars(function))
        for (cell, known), own in zip(cells, closure, strict=True):
            with suppress(ValueError):  # The cell is empty.
                if not known:
                    own.cell_contents = self.copy(cell.cell_contents)
        return twin

    def _method(self, method: MethodType) -> MethodType:
        return MethodType(method.__func__, self.copy(method.__self__))

    def _built_in_method(self, method: Any) -> Any:
        """Such as `rng.random` or `outputs.append`."""
        owner = self.copy(method.__self__)
        return method if owner is method.__self__ else getattr(owner, method.__name__)

    def _partial(self, call: partial) -> partial:
        twin = partial(self.copy(call.func), *self.copy(call.args), **self.copy(call.keywords))
        vars(twin).update(vars(call))
        return twin

    def _weak_reference(self, reference: weakref.ref) -> weakref.ref:
        return weakref.ref(self.copy(reference())) if isinstance(reference(), nn.Module | Tensor) else reference

    def _connection(self, value: Any) -> Any:
        """A file that is being read is opened again, so that the copy has a position of its own."""
        if isinstance(value, io.BytesIO | io.StringIO):
            return value if value.closed else copy.copy(value)
        is_file = isinstance(value, io.FileIO | io.BufferedReader | io.BufferedRandom | io.TextIOWrapper)
        with suppress(OSError, ValueError, TypeError, AttributeError):
            if is_file and value.readable() and Path(value.name).is_file():
                encoding = getattr(value, "encoding", None)
                twin = self.files.enter_context(open(value.name, "r" if encoding else "rb", encoding=encoding))  # noqa: SIM115
                twin.seek(value.tell())
                return twin
        return value if self.keeps_connections else StandIn(type(value).__name__)

    def _stand_in(self, value: Any) -> StandIn:
        return StandIn(type(value).__name__)


def on_private_copies(work: Callable[[Copier], T], keeps_connections: bool = False) -> T:
    """Runs `work`, which copies what it uses with the given `Copier`, and restores global and class variables after it.

    Large arrays are shared at first. If `work` tries to write to one, it is run again with full copies.
    """

    def attempt(shares_large: bool) -> T:
        with OutsideState() as outside, _without_read_only_warning():
            copier = Copier(shares_large, keeps_connections, outside.remember)
            with copier.files, copier.guard:
                return work(copier)

    try:
        return attempt(shares_large=True)
    except SharedWrite:
        pass
    except ValueError as error:
        if "read-only" not in str(error):
            raise
    return attempt(shares_large=False)


@contextmanager
def _without_read_only_warning() -> Iterator[None]:
    """Silences torch about the shared arrays, which are read-only on purpose.

    `warnings.catch_warnings` would make Python forget which warnings it has shown, and repeat them at each batch.
    """
    ignored = ("ignore", re.compile("The given NumPy array is not writable"), UserWarning, None, 0)
    filters = cast(list, warnings.filters)
    filters.insert(0, ignored)
    try:
        yield
    finally:
        with suppress(ValueError):  # The user's code may have reset the filters.
            filters.remove(ignored)


def copied(value: T) -> T:
    """A copy that shares no array."""
    return Copier(keeps_connections=True).copy(value)


class _CopiedOnAccess(list):
    """A long list whose items are copied only when read: of a dataset's million records, few are used."""

    def __init__(self, items: list, copy_item: Callable[[Any], Any]) -> None:
        super().__init__(items)
        self._copy_item = copy_item

    def __getitem__(self, index: Any) -> Any:
        return self._copy_item(super().__getitem__(index))

    def __iter__(self) -> Iterator:
        return map(self._copy_item, super().__iter__())

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return list, (list.copy(self),)


@cache
def _method_for(kind: type) -> Callable[[Copier, Any], Any]:
    """The method of `Copier` that copies values of this type."""
    if kind in _LOCKS:
        return lambda copier, lock: _LOCKS[kind]()
    if any(base.__module__.startswith(_TRACKERS) or _is_lightnings_own(base) for base in kind.__mro__):
        return Copier._stand_in
    if kind.__module__.startswith(_SHARDING) and not issubclass(kind, nn.Module):  # Its tensors may have no memory.
        return Copier._stand_in
    methods: list[tuple[Any, Callable[[Copier, Any], Any]]] = [
        (_UNCHANGING, Copier._same),
        (StandIn, Copier._same),
        (NeverCopied, Copier._stand_in),
        (Tensor, Copier._tensor),
        (np.ndarray, Copier._array),
        ((*GENERATORS, np.random.BitGenerator, torch.jit.ScriptModule, bytearray, itertools.count), Copier._deep),
        (tuple, Copier._tuple),
        (FunctionType, Copier._function),
        (MethodType, Copier._method),
        (type([].append), Copier._built_in_method),
        (partial, Copier._partial),
        (weakref.ref, Copier._weak_reference),
        (_CONNECTIONS, Copier._connection),
    ]
    if found := next((method for kinds, method in methods if issubclass(kind, kinds)), None):
        return found
    if _base_of(kind) in _PYTHON_BASES and kind is not object:
        return Copier._object
    # The type is written in C, so its state is out of reach.
    return Copier._connection if issubclass(kind, Iterator) else Copier._same


def _is_lightnings_own(kind: type) -> bool:
    return kind.__name__ in ("Trainer", "Logger") and "lightning" in kind.__module__


@cache
def _base_of(kind: type) -> type:
    """The nearest base class that is not written in Python."""
    for base in kind.__mro__:
        own = vars(base)
        # Lightning leaves `object.__setattr__` in the classes of loaders, so a slot counts only if it is their own.
        has_slots = any(
            isinstance(value, WrapperDescriptorType) and value.__objclass__ is base for value in own.values()
        )
        if not base.__flags__ & _HEAP_TYPE or has_slots or getattr(own.get("__new__"), "__self__", None) is base:
            return base
    return object


@cache
def _slots_of(kind: type) -> list[MemberDescriptorType]:
    owners = (base for base in kind.__mro__ if "__slots__" in vars(base) or base is defaultdict)
    return [slot for base in owners for slot in vars(base).values() if isinstance(slot, MemberDescriptorType)]


@cache
def _without_finaliser(kind: type) -> type:
    """The class, or a subclass whose `__del__` does nothing: a copy must not close what it shares with the original."""
    return type(kind.__name__, (kind,), {"__del__": lambda self: None}) if hasattr(kind, "__del__") else kind
