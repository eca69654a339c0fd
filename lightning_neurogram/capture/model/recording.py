"""Records what a plain validation loop does with one batch, so that it can be replayed like a `validation_step`.

A recorded batch is a dict of three parts: the arguments of the model's first call, the other tensors that were combined
with its output (such as labels), and the list of calls.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from lightning_neurogram.capture.data.batches import LATER, arrays_in, likely_size, map_tensors
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.provenance import tensors_in
from lightning_neurogram.capture.model.runner import Harness
from lightning_neurogram.capture.model.scoring_calls import FLATTENING, ScoringCalls
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.torch_internals import map_leaves

_INPUTS, _CALLS = "inputs", "calls"


@dataclass(frozen=True)
class _Slot:
    """Refers to a tensor in a recorded call.

    Attributes:
        kind: "inputs" or "later" for a tensor of the batch, "made" for an earlier call's result, or "weight".
        key: Its number among those; or the parameter's name.
    """

    kind: str
    key: int | str
    is_on_host: bool = False
    is_flattened: bool = False


@dataclass(frozen=True)
class _Call:
    """A call of a torch function, or of the module at a path. If `arguments` is None, they are the batch's inputs."""

    function: Callable | str
    arguments: Any
    autocast: torch.dtype | None


class Calls:
    """The recorded calls. Its attributes are private, so that the search for a batch's fields does not look inside."""

    def __init__(self, calls: Sequence[_Call], inputs_on_host: Sequence[bool]) -> None:
        self._calls, self._inputs_on_host = calls, inputs_on_host

    def run(self, model: nn.Module, batch: dict[str, Any], until_a_loss: bool = False) -> Any:
        """Replays the calls on this model. With `until_a_loss`, it stops at the first loss and returns it."""
        device, on_host = device_of(model), iter(self._inputs_on_host)
        made: list[Tensor] = []
        inputs = batch[_INPUTS]
        if device.type != "cpu" and any(self._inputs_on_host):
            inputs = map_tensors(inputs, lambda tensor: tensor.cpu() if next(on_host) else tensor)
        known: dict[str, Any] = {_INPUTS: _tensors_of(inputs), LATER: batch[LATER], "made": made}

        def filled(leaf: Any) -> Any:
            if isinstance(leaf, torch.device) and leaf.type != "cpu":  # It may have been recorded on another GPU.
                return device
            if not isinstance(leaf, _Slot):
                return leaf
            tensor = model.get_parameter(str(leaf.key)) if leaf.kind == "weight" else known[leaf.kind][leaf.key]
            tensor = tensor.cpu() if leaf.is_on_host else tensor
            return tensor.flatten() if leaf.is_flattened else tensor

        for call in self._calls:
            args, kwargs = _split(inputs) if call.arguments is None else map_leaves(filled, call.arguments)
            function = model.get_submodule(call.function) if isinstance(call.function, str) else call.function
            with torch.autocast(device.type, call.autocast, enabled=call.autocast is not None):
                result = function(*args, **kwargs)
            if until_a_loss and ScoringCalls.is_loss(getattr(function, "__name__", "")):
                return result
            made += _tensors_of(result)
        return None


class Recording:
    """Records one batch, from the model's first call on. It keeps no reference to any call's result.

    Args:
        is_kept: The batch will be replayed, so its tensors are copied before the loop can change them.
    """

    def __init__(self, model: nn.Module, args: tuple, kwargs: dict[str, Any], is_kept: bool) -> None:
        self._model, self._device, self._is_kept = model, device_of(model), is_kept
        inputs: dict[Any, Any] = dict(enumerate(args)) | kwargs
        self._slots, self._flattened, self._origins = (WeakIdKeyDictionary() for _ in range(3))
        for number, tensor in enumerate(_tensors_of(inputs)):
            self._slots[tensor] = _Slot(_INPUTS, number)
        self._on_host: list[bool] = []
        self.inputs = {_INPUTS: map_tensors(inputs, self._taken_input), LATER: {}}
        self._later: dict[int, Tensor] = {}
        self._calls: list[_Call] = []
        self._made = 0
        self._paths: set[str] = set()

    def starts_another_batch(self, path: str, args: tuple, kwargs: dict[str, Any]) -> bool:
        """Whether a module is being called again, with arguments that do not come from the model's output."""
        return path in self._paths and not any(map(self._was_made, _tensors_of((args, kwargs))))

    def note_module(self, path: str, args: tuple, kwargs: dict[str, Any]) -> None:
        """Call it before the module runs, and `note_result` afterwards."""
        self._calls.append(_Call(path, self._with_slots((args, kwargs)) if self._paths else None, self._autocast()))
        self._paths.add(path)

    def note_function(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Records a torch call if one of its arguments comes from the model's output."""
        name = getattr(function, "__name__", "")
        if not (tensors_in([result]) or name == "__setitem__"):
            return
        if not any(map(self._was_made, tensors_in([*args, *kwargs.values()]))):
            if name in FLATTENING and result.ndim == 1 < args[0].ndim:  # Keeps the labels' batch axis.
                self._flattened[result] = args[0].shape
            if args and isinstance(source := args[0], Tensor) and isinstance(result, Tensor) and result is not source:
                is_labels = source.ndim > 1 and not source.is_floating_point() and source not in self._slots
                if (origin := self._origins.get(source, source if is_labels else None)) is not None:
                    self._origins[result] = origin
            return
        function = attrgetter(function.__self__.__name__) if name == "__get__" else function
        self._calls.append(_Call(function, self._with_slots((tuple(args), kwargs)), self._autocast()))
        self.note_result(result)

    def note_result(self, result: Any) -> None:
        for tensor in _tensors_of(result):
            self._slots[tensor], self._made = _Slot("made", self._made), self._made + 1

    def batch(self) -> tuple[dict[str, Any], int]:
        """The recorded batch and its size. The size is the input's second axis if only that matches the labels."""
        inputs = self.inputs[_INPUTS]
        size, lengths = likely_size(inputs), {len(tensor) for tensor in self._later.values() if tensor.ndim == 1}
        for first in _tensors_of(inputs)[:1]:
            is_a_sequence = first.ndim == 2 + first.is_floating_point()
            size = first.shape[1] if is_a_sequence and size not in lengths and first.shape[1] in lengths else size
        return {_INPUTS: inputs, LATER: self._later, _CALLS: Calls(self._calls, self._on_host)}, size

    def _taken_input(self, tensor: Tensor) -> Tensor:
        self._on_host.append(tensor.is_cpu)
        return tensor.detach().clone() if self._is_kept else tensor

    def _was_made(self, tensor: Tensor) -> bool:
        return tensor in self._slots and self._slots[tensor].kind == "made"

    def _with_slots(self, arguments: Any) -> Any:
        return map_leaves(lambda leaf: self._slot_of(leaf) if isinstance(leaf, Tensor) else leaf, arguments)

    def _slot_of(self, tensor: Tensor) -> _Slot:
        """The tensor's slot. One that is new, and no parameter of the model, joins the batch's "later" tensors."""
        if tensor in self._slots:
            return self._slots[tensor]
        weights = self._model.named_parameters() if isinstance(tensor, nn.Parameter) else ()
        if name := next((name for name, weight in weights if weight is tensor), None):
            return _Slot("weight", name)
        if (origin := self._origins.get(tensor)) is not None:  # Also keep the labels from before a metric's changes.
            self._slot_of(origin)
        shape, number = self._flattened.get(tensor), len(self._later)
        own = tensor.detach() if shape is None else tensor.detach().view(shape)
        self._later[number] = own.clone() if self._is_kept else own
        self._slots[tensor] = _Slot(LATER, number, tensor.is_cpu, shape is not None)
        return self._slots[tensor]

    def _autocast(self) -> torch.dtype | None:
        kind = self._device.type
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


class RecordedHarness(Harness):
    """Replays a recorded batch's calls as the validation step."""

    validation_step = "the validation loop"

    def call_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        return batch[_CALLS].run(model, batch)

    def loss_of_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        return batch[_CALLS].run(model, batch, until_a_loss=True)

    def like_held_out(self, training: Any, held_out: Any) -> Any:
        """Gives a training batch the held-out batch's calls, with its own labels in place of each "later" tensor."""
        later, labels = held_out[LATER], training[LATER].get(0)
        if later and (labels is None or len({one.numel() for one in later.values()}) > 1):
            raise NeurogramError("the validation loop uses more than the inputs and the labels that were kept")
        inputs = training[_INPUTS]
        if list(held_out[_INPUTS]) == [0] and isinstance(held_out[_INPUTS][0], Mapping):  # One argument, a dict.
            inputs = {0: inputs}
        later = {
            slot: labels.to(like.dtype).reshape(-1, *like.shape[1:])
            if like.ndim != labels.ndim
            else labels.to(like.dtype)
            for slot, like in later.items()
        }
        return {_INPUTS: inputs, LATER: later, _CALLS: held_out[_CALLS]}


def training_batch(inputs: Any, labels: Any) -> dict[str, Any]:
    """A batch without calls. `inputs` is the model's one argument, a tuple of arguments, or a dict of keyword ones."""
    arguments = (
        dict(inputs)
        if isinstance(inputs, Mapping)
        else dict(enumerate(inputs if isinstance(inputs, tuple) else [inputs]))
    )
    return {_INPUTS: arguments, LATER: {} if labels is None else {0: labels}}


def _tensors_of(value: Any) -> list[Tensor]:
    return [array for array in arrays_in(value) if isinstance(array, Tensor)]


def _split(inputs: dict[Any, Any]) -> tuple[list[Any], dict[str, Any]]:
    named = {key: value for key, value in inputs.items() if isinstance(key, str)}
    return [value for key, value in inputs.items() if key not in named], named
