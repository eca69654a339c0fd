"""Derives facts about each tensor of a trial pass, such as whether it depends on weights, from the calls behind it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakIdKeyDictionary

from lightning_neurogram.capture.model.scoring_calls import RANKING
from lightning_neurogram.integrations.torch_internals import is_weight

CONVOLUTIONS = frozenset(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})
DENSE = RECURRENT | {"linear", "addmm", "embedding", "multi_head_attention_forward"}
PRODUCTS = frozenset({"matmul", "einsum", "bmm", "scaled_dot_product_attention"})
RESHAPING = frozenset({"view", "reshape", "flatten", "unflatten", "view_as", "reshape_as"})
_CHANNEL_NORMS = frozenset({"batch_norm", "group_norm", "instance_norm"})
_CONSTANTS = frozenset(
    f"{prefix}{name}{suffix}"
    for name in ("arange", "zeros", "ones", "full", "eye", "empty", "rand", "randn", "randint", "randperm")
    for prefix, suffix in (("", ""), ("new_", ""), ("", "_like"))
)
_NEVER_NEGATIVE = frozenset({"relu", "relu6", "sigmoid", "hardsigmoid", "softplus"})
_AVERAGING = frozenset({"stack", "cat", "mean", "sum", "add", "iadd", "radd", "mul", "rmul", "div", "truediv", "clamp"})
_COPYING = RESHAPING | {"to", "float", "clone", "contiguous", "detach", "squeeze", "permute", "transpose", "getitem"}
# These use only the shape, dtype or device of their second argument.
_IN_THE_FORM_OF = frozenset({"to", "type_as", "view_as", "reshape_as", "expand_as"})
_SHIFTING = frozenset({"add", "radd", "iadd", "sub", "isub", "long", "int", "cpu", "t", "get", "unsqueeze"})


@dataclass(frozen=True)
class Facts:
    """What is known about one tensor. The defaults describe a tensor from the batch.

    Attributes:
        unit_axis: The axis that the last operation with weights, or the last normalisation, worked on.
        age: The number of that operation. If the two sides of a sum disagree on the axis, the earlier one is used.
        learned: It depends on weights.
        made_up: It comes only from functions such as `arange` or `zeros`, so it cannot hold labels.
        probabilities: It is the result of a softmax or a sigmoid, or an average of such results.
        never_negative: It is the result of a ReLU, a sigmoid or the like.
        upstream: A bit mask of the marked tensors that it depends on; see `Provenance.mark`.
        is_argmax: It is the result of an `argmax`, at most shifted by a constant.
        noisy: It depends on random numbers.
        sources: A bit mask of the batch's tensors that it depends on.
    """

    unit_axis: int | None = None
    age: int = 0
    learned: bool = False
    made_up: bool = False
    probabilities: bool = False
    never_negative: bool = False
    upstream: int = 0
    is_argmax: bool = False
    noisy: bool = False
    sources: int = 0


class Provenance:
    """Maps each tensor to its `Facts`. It must be told of every torch call, through `note`."""

    def __init__(self, batch: Sequence[Any]) -> None:
        self._facts = WeakIdKeyDictionary()
        for bit, part in reversed(list(enumerate(batch))):
            if isinstance(tensor := part.data if isinstance(part, PackedSequence) else part, Tensor):
                self._facts[tensor] = Facts(sources=1 << bit)
        self._used = WeakIdKeyDictionary()
        self._operations = 0

    def __getitem__(self, tensor: Tensor) -> Facts:
        return self._facts.get(tensor, Facts(learned=is_weight(tensor)))

    def __setitem__(self, tensor: Tensor, facts: Facts) -> None:
        self._facts[tensor] = facts

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._facts

    def mark(self, tensor: Tensor, bit: int) -> None:
        """Sets this bit in the `upstream` of the tensor, and so of every tensor that is later computed from it."""
        self._facts[tensor] = replace(self[tensor], upstream=self[tensor].upstream | 1 << bit)

    def was_used(self, tensor: Tensor) -> bool:
        return tensor in self._used

    def note(self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Derives the facts of a call's outputs from those of its inputs."""
        outputs = tensors_in([args[0]] if function == "setitem" else [result])
        if function == "get" and not outputs:  # An attribute such as `shape`, which reads no values.
            return
        inputs = tensors_in(args[:1] if function in _IN_THE_FORM_OF else [*args, *kwargs.values()])
        self._used.update(dict.fromkeys(inputs, True))
        self._operations += 1
        known = [self[tensor] for tensor in inputs]
        constant = function in _CONSTANTS
        learned = [facts for facts in known if facts.learned and not constant]
        averaged = function in _AVERAGING | _COPYING and bool(learned) and all(f.probabilities for f in learned)
        is_shift = function in _SHIFTING | _COPYING and len(known) == 1
        stays_argmax = is_shift and bool(known) and known[0].is_argmax
        for output in outputs:
            axis, age = self._unit_axis(function, args, inputs, output)
            self._facts[output] = Facts(
                axis,
                age,
                learned=bool(learned),
                made_up=constant or (bool(known) and all(facts.made_up for facts in known)),
                probabilities=function in ("softmax", "sigmoid") or averaged,
                never_negative=function in _NEVER_NEGATIVE,
                upstream=reduce(or_, (facts.upstream for facts in known), 0),
                is_argmax=(function in RANKING and not output.is_floating_point()) or stays_argmax,
                noisy=function.startswith(("rand", "normal")) or (not constant and any(facts.noisy for facts in known)),
                sources=0 if constant else reduce(or_, (facts.sources for facts in known), 0),
            )

    def _unit_axis(
        self, function: str, args: Sequence[Any], inputs: list[Tensor], output: Tensor
    ) -> tuple[int | None, int]:
        """The output's `unit_axis` and `age`."""
        if output.ndim < 2 or output.is_sparse or output.is_nested:
            return None, 0
        if function in CONVOLUTIONS or function in _CHANNEL_NORMS:
            return 1, self._operations
        normalises_last = function in ("layer_norm", "rms_norm") and (isinstance(args[1], int) or len(args[1]) == 1)
        if function in DENSE or normalises_last or (function in PRODUCTS and any(map(is_weight, inputs))):
            return output.ndim - 1, self._operations
        sources = [tensor for tensor in inputs if self[tensor].unit_axis is not None and not tensor.is_sparse]
        for source in sorted(sources, key=lambda tensor: (tensor.shape != output.shape, self[tensor].age)):
            if (axis := _axis_in_output(function, source, self[source].unit_axis or 0, output)) is not None:
                return axis, self[source].age
        return None, 0


def tensors_in(values: Sequence[Any]) -> list[Tensor]:
    parts = (part for value in values for part in (value if isinstance(value, tuple | list) else [value]))
    return [part for part in parts if isinstance(part, Tensor)]


def _axis_in_output(function: str, source: Tensor, axis: int, output: Tensor) -> int | None:
    """The output's axis that corresponds to this axis of the source; None if that is ambiguous."""
    alike = [own for own in range(output.ndim) if output.shape[own] == source.shape[axis]]
    if function in RESHAPING:
        fitting = [own for own in alike if math.prod(output.shape[own:]) == math.prod(source.shape[axis:])]
    elif output.untyped_storage().data_ptr() == source.untyped_storage().data_ptr():
        strided = [own for own in range(output.ndim) if output.stride(own) == source.stride(axis)]
        fitting = [own for own in strided if own in alike] or [own for own in strided if own == axis]
    elif function in PRODUCTS:
        fitting = [own for own in alike if own == output.ndim - 1 and axis == source.ndim - 1]
    elif output.ndim == source.ndim:
        fitting = [axis]
    else:  # Axes were added or reduced; a last axis is taken to stay last, and any other to keep its index.
        fitting = [own for own in alike if own == (output.ndim - 1 if axis == source.ndim - 1 else axis)] or alike
    return axis if axis in fitting else fitting[0] if len(fitting) == 1 else None
