"""Stops a torch function before it writes to memory that a copy shares with its original."""

from bisect import bisect_right, insort
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

_OPERATORS = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor".split()  # noqa: SIM905
)
_METADATA_ONLY = frozenset({"requires_grad_", "detach_", "squeeze_", "unsqueeze_", "t_", "transpose_"})


class SharedWrite(BaseException):
    """A write to shared memory. It is a `BaseException`, so that the user's `except Exception` does not catch it."""


def written_by(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a torch function changes in place."""
    if name in _OPERATORS or (name[-1:] == "_" != name[-2:-1] and name not in _METADATA_ONLY) or kwargs.get("inplace"):
        target = args[0] if args else kwargs.get("tensor")
    elif name in ("embedding", "embedding_bag") and kwargs.get("max_norm") is not None:
        target = args[1]
    else:
        target = kwargs.get("out")
    return [] if target is None else list(target) if isinstance(target, list | tuple) else [target]


class WriteGuard(TorchFunctionMode):
    """While it is active, a torch call that would write to a protected array raises `SharedWrite`."""

    def __init__(self) -> None:
        super().__init__()
        self._ranges: list[tuple[int, int]] = []

    def protect(self, array: Tensor | np.ndarray) -> None:
        if isinstance(array, Tensor):
            storage = array.untyped_storage()
            insort(self._ranges, (storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        else:
            owner = array.base if isinstance(array.base, np.ndarray) else array
            insort(self._ranges, (owner.ctypes.data, owner.ctypes.data + owner.nbytes))

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not self._ranges or name == "__get__":
            return func(*args, **kwargs)
        if any(map(self._is_shared, written_by(name, args, kwargs))):
            raise SharedWrite
        result = func(*args, **kwargs)
        if name in ("numpy", "__array__") and self._is_shared(args[0]):
            result.flags.writeable = False
        return result

    def _is_shared(self, tensor: Any) -> bool:
        if not isinstance(tensor, Tensor) or tensor.is_sparse:
            return False
        address = tensor.data_ptr()
        after = bisect_right(self._ranges, (address, 2**64))
        return after > 0 and address < self._ranges[after - 1][1]
