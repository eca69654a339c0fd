"""A GPU on a CPU: some storages are marked as being on it, and every torch function is held to a GPU's rules."""

import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, HOST = torch.device("mps", 0), torch.device("cpu")
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "equal", "allclose", "unique"}
READS |= {"unique_consecutive", "bincount", "masked_select"}
INDEXING = {"__getitem__", "__setitem__"}
TAKE_HOST_TENSORS = INDEXING | {"copy_", "_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "ctc_loss"}
TAKE_HOST_TENSORS |= {"_has_compatible_shallow_copy_type", "__set__", "to", "new_tensor"}
NOT_DETERMINISTIC = {"scatter_add", "scatter_add_", "scatter_reduce", "scatter_reduce_"}


def is_on_device(value):
    return isinstance(value, torch.Tensor) and getattr(value.untyped_storage(), "is_posing", False)


class PosingDevice(TorchFunctionMode):
    """`waits` lists the package's lines at which a host would have waited for the device.

    With `is_apples`, there is no float64, and no deterministic way to add by index.
    """

    def __init__(self, is_apples):
        super().__init__()
        self.is_apples, self.waits = is_apples, []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        on = any(map(is_on_device, tensors))
        if name == "__get__" and on and func.__self__.__name__ in ("device", "is_cpu"):
            return DEVICE if func.__self__.__name__ == "device" else False
        if name == "_parse_to":
            return func(*args, **kwargs)
        target = self._target(name, args, kwargs)
        if on:
            self._check(name, args, tensors)
        if target is not None and tensors and (target == DEVICE) != is_on_device(tensors[0]) and name in ("to", "cpu"):
            self._wait(not (target == DEVICE and (kwargs.get("non_blocking") or True in [a is True for a in args])))
        elif target == DEVICE and name in ("as_tensor", "tensor"):
            self._wait(not on)
        args, kwargs = (
            tree_map(lambda one: HOST if _names_device(one) else one, (args, kwargs)) if target else (args, kwargs)
        )
        result = func(*args, **kwargs)
        if name in ("copy_", "__set__", "__setitem__") or (target is None and not on):
            return result
        if name == "_pack_padded_sequence":
            return self._placed(result[0], True, tensors), result[1]
        if name == "_pad_packed_sequence":
            return self._placed(result[0], True, tensors), result[1]
        if isinstance(result, torch.Tensor):
            return self._placed(result, target != HOST, tensors)
        for part in result if isinstance(result, tuple | list) else ():
            if isinstance(part, torch.Tensor):
                self._placed(part, True, [])
        return result

    def _target(self, name, args, kwargs):
        named = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
        if any(map(_names_device, named)):
            return DEVICE
        if name == "to" and len(args) > 1 and isinstance(args[1], torch.Tensor):
            return DEVICE if is_on_device(args[1]) else HOST
        return (
            HOST
            if name == "cpu" or any(one in (HOST, "cpu") for one in named if isinstance(one, str | torch.device))
            else None
        )

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device has no NumPy view")
        on_host = [one for one in tensors if one.ndim and one.numel() and not is_on_device(one)]
        if (on_host and name not in TAKE_HOST_TENSORS) or (name in INDEXING and not is_on_device(args[0])):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        if self.is_apples and name in NOT_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{name} does not have a deterministic implementation")
        is_masked = name in INDEXING and any(one.dtype == torch.bool for one in tensors[1:2])
        self._wait(name in READS or is_masked or (name in INDEXING and bool(on_host)))

    def _placed(self, tensor, on_device, inputs):
        storage = tensor.untyped_storage()
        if is_on_device(tensor) != on_device and any(one.untyped_storage() is storage for one in inputs):
            tensor = tensor.clone()
        if on_device and self.is_apples and tensor.dtype == torch.float64:
            raise TypeError("The device has no float64")
        tensor.untyped_storage().is_posing = on_device
        return tensor

    def _wait(self, does):
        if does:
            frames = [one for one in traceback.extract_stack() if "/site-packages/torch/" not in one.filename]
            own = [one for one in frames if one.filename != __file__ and one.name != "__torch_function__"]
            if "/lightning_neurogram/" in own[-1].filename:
                self.waits.append(f"{own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}")


def _names_device(value):
    return value.type == "mps" if isinstance(value, torch.device) else isinstance(value, str) and value[:3] == "mps"
