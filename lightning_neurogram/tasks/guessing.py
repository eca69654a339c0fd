"""Guesses which keys of a batch are the inputs, the labels and the lengths, from names and `forward`'s signature."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lightning_neurogram.capture.data.batches import Key, fields_of, first_of
from lightning_neurogram.capture.model.tracing import INPUT_NAMES
from lightning_neurogram.capture.padding import names_lengths
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError

Parameters = Mapping[str, inspect.Parameter]
Inputs = list[Key] | dict[str, Key]

TARGET_NAMES = ("labels", "label", "targets", "target", "y", "class", "cls")
LENGTH_NAMES = ("attention_mask", "lengths", "length", "lens", "input_lengths", "seq_len", "seq_lens")


def guess_keys(
    batch: Any, parameters: Parameters, inputs: Inputs | None, target: Key | None, length: Key | None
) -> tuple[Inputs, Key | None, Key | None]:
    """Returns `inputs`, `target` and `length`, with guesses for those that are None. `parameters` are `forward`'s."""
    fields = fields_of(batch)
    if length is None:
        length = first_of(LENGTH_NAMES, fields)
    padding = _position_of_padding(fields, parameters, target) if length is None else length
    if length is None and padding is not None and _is_lengths_or_keep_mask(fields[padding], parameters):
        length = padding
    if target is None:
        target = first_of(TARGET_NAMES, fields)
    if target is None:
        target = _position_of_target(fields, parameters, padding)
    if inputs is None:
        inputs = _inputs(batch, {key: value for key, value in fields.items() if key != target}, parameters, padding)
    return inputs, target, length


def _required(parameters: Parameters) -> list[str]:
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [name for name, p in parameters.items() if p.default is p.empty and p.kind not in starred]


def _is_about_padding(parameter: str) -> bool:
    return names_lengths(parameter) or "mask" in parameter


def _position_of_padding(fields: Mapping[Key, Any], parameters: Parameters, target: Key | None) -> Key | None:
    """Where the lengths or the mask are in a tuple such as (inputs, labels, lengths) or (inputs, mask, labels)."""
    if not isinstance(fields.get(0), Tensor) or 2 not in fields or not any(map(_is_about_padding, parameters)):
        return None
    others = {key: value for key, value in fields.items() if key not in (0, target) and isinstance(value, Tensor)}
    for key, value in others.items():
        if value.ndim == 2 and value.shape == fields[0].shape[:2] and ((value == 0) | (value == 1)).all():
            return key
    if not any(map(names_lengths, parameters)):
        return None
    fitting = [
        key
        for key, value in others.items()
        if value.ndim == 1
        and not value.is_floating_point()
        and value.min() > 0
        and int(value.max()) in fields[0].shape[1:]
    ]
    if len(fitting) != 1:
        raise NeurogramError(
            "Cannot tell the lengths from the labels in this batch. Name their positions, as in "
            "task=Classification(inputs=[0, 1], length=1, target=2)."
        )
    return fitting[0]


def _is_lengths_or_keep_mask(values: Tensor, parameters: Parameters) -> bool:
    """False for a mask that is true on padding, as torch's are. The observer finds those where attention uses them."""
    return values.ndim == 1 or "attention_mask" in parameters or bool(values[:, 0].all())


def _position_of_target(fields: Mapping[Key, Any], parameters: Parameters, length: Key | None) -> Key | None:
    """In a tuple batch, the first position after those that the model's required arguments take."""
    positions = [key for key in fields if isinstance(key, int) and key != length]
    arguments = [name for name in _required(parameters) if length is None or not _is_about_padding(name)]
    taken = 1 if isinstance(fields.get(0), Mapping | tuple | list) else max(len(arguments), 1)
    return next((key for key in positions[taken:] if not isinstance(fields[key], Mapping)), None)


def _inputs(batch: Any, fields: Mapping[Key, Any], parameters: Parameters, padding: Key | None) -> Inputs:
    """The keys to call `forward` with. `fields` are those of the batch without the labels."""
    required = _required(parameters)
    named: dict[str, Key] = {key: key for key in fields if isinstance(key, str) and key in parameters}
    if named and set(required) <= set(named):
        return named
    takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    tensors = [key for key, value in fields.items() if isinstance(key, str) and isinstance(value, Tensor)]
    if takes_any_name and not required and tensors and not isinstance(fields.get(0), Tensor):
        return {key: key for key in tensors}
    if required == ["batch"] and not isinstance(batch, Tensor) and 0 not in fields:
        return []
    positions: list[Key] = [key for key in fields if isinstance(key, int)]
    if positions:
        has_optional_padding = any(map(_is_about_padding, parameters)) and not any(map(_is_about_padding, required))
        wanted = max(len(required), 1) + (padding in positions and has_optional_padding)
        if len(positions) >= len(required):
            return positions[:wanted]
    elif len(required) <= 1 and (key := first_of(INPUT_NAMES, fields) or (len(tensors) == 1 and tensors[0])):
        return [key]
    raise NeurogramError(
        f"Cannot tell how to call forward({', '.join(parameters)}) with a batch that holds "
        f"{list(fields_of(batch))}. {ADAPTER_HELP}"
    )
