"""Describes the units that must be removed together, and removes them from their modules in place."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
LinearOrConv = nn.Linear | Convolution
_PerUnit = (
    nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm
    | nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d | nn.PReLU
)  # fmt: skip

# The name of a buffer of [heads at first, heads now, head size], from which `load_pruned` restores an attention.
HEADS_BUFFER = "pruned_heads"
# The names of the attributes in which attention modules keep the number and the size of their heads.
_HEAD_COUNT = re.compile(r"(n|num|num_attention|num_key_value)?_?heads?|nh|h")
_HEAD_SIZE = re.compile(r"(attention_)?head_(dim|size)|dim_head|d_head|d_k")


@dataclass(frozen=True)
class Heads:
    """The heads of an attention layer. A head's units are removed together.

    Attributes:
        owner: The path of the module whose attributes hold the number or the size of the heads.
        size: The units in a head.
        interleaved: A joint projection's rows are ordered by head, and within a head as query, key and value. If
            False, all queries come first, then all keys, then all values.
    """

    owner: str
    size: int
    interleaved: bool = False


@dataclass(frozen=True)
class CoupledUnits:
    """One prunable layer: its units, and all modules that have to be resized when one of them is removed.

    Attributes:
        units: How many there are.
        producers: The paths of the modules that compute them. There are several on a residual path, in a gate and in
            attention.
        per_unit: The paths of the modules in between that have a value for each unit, such as batch norms.
        readers: The paths of the modules that take them as input. After a flatten, a unit is several adjacent inputs.
        maps: The names of the profiled activations that show these units.
        heads: Set if the units are attention heads.
    """

    units: int
    producers: tuple[str, ...]
    per_unit: tuple[str, ...]
    readers: tuple[str, ...]
    maps: tuple[str, ...] = ()
    heads: Heads | None = None

    @property
    def name(self) -> str:
        return self.producers[0]

    @property
    def block(self) -> int:
        """How many adjacent units are removed at once: a head's, or 1."""
        return self.heads.size if self.heads else 1

    def rows_of(self, producer: nn.Module, units: np.ndarray) -> np.ndarray:
        """The rows of the producer's weight that compute these units. A joint projection has several rows for each."""
        parts = len(producer.get_parameter("weight")) // self.units
        if self.heads and self.heads.interleaved:
            return in_blocks(units[:: self.block] // self.block, parts * self.block)
        return (np.arange(parts)[:, None] * self.units + units).ravel()


def shrink(model: nn.Module, layer: CoupledUnits, kept: np.ndarray) -> None:
    """Removes all of the layer's units but `kept` from the model, in place."""
    for producer in map(model.get_submodule, layer.producers):
        keep_outputs(producer, layer.rows_of(producer, kept))
    for module in map(model.get_submodule, layer.per_unit):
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
    """The units in a head, from the module's attributes; None if it has no attribute that tells."""
    numbers = _numbers_of(module)
    sizes = [value for name, value in numbers.items() if _HEAD_SIZE.fullmatch(name)]
    sizes += [units // value for name, value in numbers.items() if _HEAD_COUNT.fullmatch(name)]
    return next((size for size in sizes if size and units % size == 0), None)


def set_heads(owner: nn.Module, before: int, after: int, size: int) -> None:
    """Updates the attributes that hold the number of heads or their total width, and records that in a buffer."""
    for name, value in _numbers_of(owner).items():
        if value == before and _HEAD_COUNT.fullmatch(name):
            setattr(owner, name, after)
        elif value == before * size:
            setattr(owner, name, after * size)
    at_first = int(getattr(owner, HEADS_BUFFER, [before])[0])
    owner.register_buffer(HEADS_BUFFER, torch.tensor([at_first, after, size], device=next(owner.parameters()).device))


def in_blocks(blocks: np.ndarray, size: int) -> np.ndarray:
    """The indices of all units in these blocks of `size` adjacent units."""
    return (blocks[:, None] * size + np.arange(size)).ravel()


def is_per_unit(module: nn.Module) -> bool:
    """Whether it treats each unit separately, with a weight or a statistic for each.

    Frozen batch norms are recognised by name, since each library defines its own.
    """
    return isinstance(module, _PerUnit) or type(module).__name__.startswith("FrozenBatchNorm")


def is_norm(module: nn.Module) -> bool:
    """Whether it is a normalisation layer of any kind. Models often define their own, so this goes by the name."""
    return "Norm" in type(module).__name__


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
