"""Takes units out of modules, in place."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Weighted = nn.Linear | Convolution
_PerUnit = (
    nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm
    | nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d | nn.PReLU
)  # fmt: skip

HEADS = "pruned_heads"  # A buffer that lets a checkpoint say what became of an attention's heads.
_HEAD_COUNT = re.compile(r"(n|num|num_attention|num_key_value)?_?heads?|nh|h")
_HEAD_SIZE = re.compile(r"(attention_)?head_(dim|size)|dim_head|d_head|d_k")


@dataclass(frozen=True)
class Heads:
    """An attention's, which go whole.

    Attributes:
        owner: The path of the module whose attributes say how many there are, or how large.
        interleaved: A layer that makes queries, keys and values has those of each head side by side.
    """

    owner: str
    size: int
    interleaved: bool = False


@dataclass(frozen=True)
class Hidden:
    """Units that go together, by the paths of the modules that make them, pass them on one by one, and read them.

    Several layers make them on a residual path, in a gate and in attention. A reader has a whole number of inputs for
    each unit, side by side: several where feature maps were flattened.

    Attributes:
        maps: The names of the places whose maps show these units.
    """

    units: int
    makers: tuple[str, ...]
    passing: tuple[str, ...]
    readers: tuple[str, ...]
    maps: tuple[str, ...] = ()
    heads: Heads | None = None

    @property
    def name(self) -> str:
        return self.makers[0]

    @property
    def block(self) -> int:
        """So many neighbours go at once."""
        return self.heads.size if self.heads else 1

    def rows_of(self, maker: nn.Module, units: np.ndarray) -> np.ndarray:
        """One layer may make several parts, such as queries, keys and values."""
        parts = len(maker.get_parameter("weight")) // self.units
        if self.heads and self.heads.interleaved:
            return in_blocks(units[:: self.block] // self.block, parts * self.block)
        return (np.arange(parts)[:, None] * self.units + units).ravel()


def shrink(model: nn.Module, layer: Hidden, kept: np.ndarray) -> None:
    for maker in map(model.get_submodule, layer.makers):
        keep_outputs(maker, layer.rows_of(maker, kept))
    for module in map(model.get_submodule, layer.passing):
        keep_outputs(module, kept)
    for reader in map(model.get_submodule, layer.readers):
        keep_inputs(reader, in_blocks(kept, reader.get_parameter("weight").shape[1] // layer.units))
    if layer.heads:
        set_heads(
            model.get_submodule(layer.heads.owner), layer.units // layer.block, len(kept) // layer.block, layer.block
        )


def keep_outputs(module: Any, kept: np.ndarray) -> None:
    if is_depthwise(module):
        module.groups = module.in_channels = len(kept)
    for name in ("weight", "bias", "running_mean", "running_var"):
        _select(module, name, 0, kept)
    for name in ("out_features", "out_channels", "num_features", "num_parameters"):
        if hasattr(module, name):
            setattr(module, name, len(kept))


def keep_inputs(module: nn.Module, kept: np.ndarray) -> None:
    _select(module, "weight", 1, kept)
    setattr(module, "in_features" if isinstance(module, nn.Linear) else "in_channels", len(kept))


def head_size(module: nn.Module, units: int) -> int | None:
    """If the module's attributes tell it."""
    numbers = _numbers_of(module)
    sizes = [value for name, value in numbers.items() if _HEAD_SIZE.fullmatch(name)]
    sizes += [units // value for name, value in numbers.items() if _HEAD_COUNT.fullmatch(name)]
    return next((size for size in sizes if size and units % size == 0), None)


def set_heads(owner: nn.Module, before: int, after: int, size: int) -> None:
    """Attention code keeps the number of its heads, and their joint width, in attributes."""
    for name, value in _numbers_of(owner).items():
        if value == before and _HEAD_COUNT.fullmatch(name):
            setattr(owner, name, after)
        elif value == before * size:
            setattr(owner, name, after * size)
    at_first = int(getattr(owner, HEADS, [before])[0])
    owner.register_buffer(HEADS, torch.tensor([at_first, after, size], device=next(owner.parameters()).device))


def in_blocks(blocks: np.ndarray, size: int) -> np.ndarray:
    return (blocks[:, None] * size + np.arange(size)).ravel()


def is_per_unit(module: nn.Module) -> bool:
    """It has a weight or a statistic for each unit. Libraries each have a frozen batch norm of their own."""
    return isinstance(module, _PerUnit) or type(module).__name__.startswith("FrozenBatchNorm")


def is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, Convolution) and 1 < module.groups == module.in_channels == module.out_channels


def _numbers_of(module: nn.Module) -> dict[str, int]:
    return {name: value for name, value in vars(module).items() if type(value) is int and value > 0}


def _select(module: nn.Module, name: str, axis: int, kept: np.ndarray) -> None:
    if isinstance(tensor := getattr(module, name, None), Tensor):
        values = tensor.detach().index_select(axis, torch.as_tensor(kept, device=tensor.device))
        setattr(
            module, name, nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values
        )
