"""Finds out, from one forward pass, what each site of a model is and which way its axes lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.model.tracing import Site, Tracer
from lightning_neurogram.results.profiles import INPUT

_CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_UNITS_LAST = {"linear", "addmm", "embedding", "lstm", "gru", "rnn_tanh", "rnn_relu", "multi_head_attention_forward"}
_NEVER_NEGATIVE = {"relu", "relu6", "sigmoid", "hardsigmoid", "softplus"}
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass(frozen=True)
class Layer:
    """A site whose output has units. `axes` puts it in the order [examples, units, *positions]."""

    name: str
    module: nn.Module | None
    activation: str | None
    axes: tuple[int, ...]
    units: int
    size: tuple[int, ...]
    tokens: bool  # A sequence with its units last, whose positions have meanings of their own.
    overwritten: bool  # The model later changes this tensor in place.
    natural: bool  # Among those that are picked when the user names none.

    @property
    def never_negative(self) -> bool:
        return self.activation in _NEVER_NEGATIVE

    def arrange(self, tensor: Tensor) -> Tensor:
        return (tensor.unsqueeze(-1) if tensor.ndim < len(self.axes) else tensor).permute(self.axes)


@dataclass(frozen=True)
class _Producer:
    """A call with weights. It tells how many units the tensors around it have, and at which end."""

    inputs: int
    outputs: int
    positions: int | None  # The number of axes that a convolution slides along.


@dataclass(frozen=True)
class _Sighting:
    site: Site
    tensor: Tensor
    version: int
    producers: int
    enclosing: tuple[nn.Module, ...]


class Discovery(Tracer):
    """Run `trace` inside `attached`, then ask for `layers`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self._sightings: list[_Sighting] = []
        self._producers: list[_Producer] = []
        self._blocks: set[nn.Module] = set()
        self._parents = {child: parent for parent in self.paths for child in parent.children()}
        self._merges: dict[nn.Module | None, torch.Size] = {}
        self._normalised: set[tuple[int, torch.Size]] = set()
        self._has_mixed = False  # Before that, what is added up is embeddings.
        self.output_bytes: list[int] = []

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and not tensor.is_nested:
            sighting = _Sighting(site, tensor, tensor._version, len(self._producers), tuple(self.stack))
            self._sightings.append(sighting)
            if site.module is not None and self._merges.get(site.module) == tensor.shape:  # It joins its branches.
                self._blocks.add(site.module)
            if site.module is None or next(site.module.children(), None) is None:
                self.output_bytes.append(tensor.nbytes)
        return tensor

    def saw_call(self, function: str, args: Sequence[Any], result: Any) -> None:
        output = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(output, Tensor) or output.ndim < 2 or not args:
            return
        if function == "cat" and output.ndim > 3 and output.shape[1] > args[0][0].shape[1] and self.stack:
            self._merges[self.stack[-1]] = output.shape
        if not isinstance(args[0], Tensor):
            return
        if function == "layer_norm":
            self._normalised.add((len(self._producers), output.shape))
        elif function in _CONVOLUTIONS:
            self._producers.append(_Producer(args[0].shape[1], output.shape[1], output.ndim - 2))
        elif function in _UNITS_LAST or (function in ("matmul", "einsum") and any(map(_is_weight, args))):
            self._producers.append(_Producer(args[0].shape[-1], output.shape[-1], None))
        elif function in ("add", "iadd") and self._has_mixed and _adds_like_activations(args):
            self._note_residual()
        self._has_mixed |= function != "embedding" and (function in _CONVOLUTIONS or function in _UNITS_LAST)

    def layers(self, examples: int) -> list[Layer]:
        """Every site with a batch axis, in the order in which they ran."""
        # A stage's first block often has no shortcut, yet it is a block like the others.
        classes = {type(block) for block in self._blocks} - set(_CONTAINERS)
        blocks = self._blocks | {module for module in self.paths if type(module) in classes}
        blocks -= {parent for seen in self._sightings if seen.site.module in blocks for parent in seen.enclosing[:-1]}
        time_first = any(getattr(module, "batch_first", True) is False for module in self.paths)
        layers = []
        for seen in self._sightings:
            site, tensor = seen.site, seen.site.dense(seen.tensor)
            axes = self._axes(seen, tensor, examples, time_first)
            if axes is None:
                continue
            _, units, *size = [(*tensor.shape, 1)[axis] for axis in axes]
            is_gate = bool(size) and max(size) == 1
            is_hidden = 0 < seen.producers < len(self._producers)
            stands_alone = blocks.isdisjoint(seen.enclosing)
            is_nonlinear = site.activation is not None or isinstance(site.module, nn.RNNBase)
            natural = is_hidden and (site.module in blocks or (is_nonlinear and stands_alone and not is_gate))
            tokens = len(size) == 1 and axes[1] == 2 and site.name != INPUT
            overwritten = seen.tensor._version != seen.version
            layers.append(
                Layer(site.name, site.module, site.activation, axes, units, tuple(size), tokens, overwritten, natural)
            )
        return layers

    def position_of_logits(self, output: Any) -> int:
        """The first of a tuple, unless that is what the last weights read and another is what they gave."""
        if not isinstance(output, tuple | list) or not self._producers:
            return 0
        last, widths = self._producers[-1], [part.shape[-1:] if isinstance(part, Tensor) else None for part in output]
        is_features = widths[0] == (last.inputs,) != (last.outputs,) and (last.outputs,) in widths
        return widths.index((last.outputs,)) if is_features else 0  # type: ignore[arg-type]

    def output_axes(self, output: Tensor, examples: int) -> tuple[int, ...] | None:
        """What puts the model's output in the order [examples, classes, *positions]."""
        seen = _Sighting(Site("output"), output, 0, len(self._producers), ())
        return self._axes(seen, output, examples, time_first=False)

    def _note_residual(self) -> None:
        """The block is the innermost module around the shortcut that is one of a series."""
        inner = [module for module in reversed(self.stack) if self.paths.get(module)]
        repeated = (module for module in inner if self._is_one_of_a_series(module))
        if inner:
            self._blocks.add(next(repeated, inner[0]))

    def _is_one_of_a_series(self, module: nn.Module) -> bool:
        parent = self._parents[module]
        return isinstance(parent, _CONTAINERS) or sum(type(child) is type(module) for child in parent.children()) > 1

    def _axes(self, seen: _Sighting, tensor: Tensor, examples: int, time_first: bool) -> tuple[int, ...] | None:
        if tensor.ndim < 2:
            return None
        if tensor.ndim == 2:
            return (0, 1) if len(tensor) == examples else None
        units = self._unit_axis(seen, tensor)
        batch = 0
        if tensor.ndim == 3 and units == 2 and tensor.shape[1] == examples:
            own_order = getattr(seen.site.module, "batch_first", not time_first or seen.site.name == INPUT)
            batch = int(len(tensor) != examples or not own_order)
        if tensor.shape[batch] != examples:
            return None
        return (batch, units, *(axis for axis in range(tensor.ndim) if axis not in (batch, units)))

    def _unit_axis(self, seen: _Sighting, tensor: Tensor) -> int:
        """The axis as long as the nearest weights say; `ndim` for images that come without a channel axis."""
        last = tensor.ndim - 1
        after_layer_norm = (seen.producers, tensor.shape) in self._normalised
        if not seen.producers and self._producers:
            first = self._producers[0]
            if tensor.ndim == 3 and first.positions != 1 and first.inputs != tensor.shape[last]:
                return tensor.ndim
            nearest = [(first.inputs, first.positions)]
        else:
            nearest = [(p.outputs, p.positions) for p in reversed(self._producers[: seen.producers])]
        for units, positions in nearest:
            if positions == tensor.ndim - 2 > 1 and tensor.is_contiguous() and not after_layer_norm:
                return 1  # Whatever its size, since joining branches changes the number of channels.
            fitting = [axis for axis in (1, last) if tensor.shape[axis] == units]
            if len(fitting) == 2 and positions is None:
                return 1 if tensor.stride(1) == 1 and tensor.stride(last) != 1 else last
            if fitting:
                return fitting[0]
        return last if tensor.ndim == 3 else 1


def _adds_like_activations(args: Sequence[Any]) -> bool:
    return len(args) > 1 and getattr(args[1], "shape", None) == args[0].shape and not any(map(_is_weight, args))


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and isinstance(value if value._base is None else value._base, nn.Parameter)
