"""Which positions of a layer belong to an example, and which to the padding of its batch."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Field
from lightning_neurogram.capture.geometry import Track

_ABOUT_LENGTHS = re.compile(r"(^|_)(len|lens|length|lengths|seqlen|seqlens)($|_)", re.I)


def names_lengths(name: str) -> bool:
    """Whether a field's name suggests that it holds sequence lengths."""
    return bool(_ABOUT_LENGTHS.search(name))


def find_padding(
    fields: Mapping[Field, Any], model_input: Tensor | None, examples: int, was_used: Callable[[Tensor], bool]
) -> tuple[Field, int] | None:
    """Finds the batch field with the lengths or the mask. Returns it and the padded axis, counted from the end.

    Except for "attention_mask", a name is not enough: the input must have an axis that is as long as the longest
    example, or along which it is constant after each example's end.
    """
    tensors = {field: values for field, values in fields.items() if isinstance(values, Tensor)}
    if mask := next((field for field in tensors if field.name == "attention_mask"), None):
        return mask, -1
    if model_input is None or examples not in model_input.shape[:2]:
        return None
    inputs = model_input if len(model_input) == examples else model_input.transpose(0, 1)
    for field, values in tensors.items():
        if values is model_input or values.shape[:1] != (examples,):
            continue
        if values.ndim == 2 and ("mask" in field.name or was_used(values)) and _marks_real_steps(values):
            lengths, sizes = None, [values.shape[1]]
        elif values.ndim == 1 and not values.is_floating_point() and (names_lengths(field.name) or was_used(values)):
            lengths, sizes = values.tolist(), [int(values.max())] * (int(values.min()) > 0)
        else:
            continue
        axes = [axis for axis in range(inputs.ndim - 1, 0, -1) if sizes and inputs.shape[axis] >= sizes[0] > 1]
        padded = [axis for axis in axes if lengths and _is_constant_beyond(inputs, axis, lengths)]
        if fitting := padded or [axis for axis in axes if inputs.shape[axis] == sizes[0]]:
            return field, fitting[0] - inputs.ndim if inputs.ndim > 3 else -1
    return None


def padding_in_call(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The mask of real steps that a torch function's arguments imply, if any."""
    if function == "embedding" and kwargs.get("padding_idx") is not None:
        return args[0] != kwargs["padding_idx"]
    if function == "multi_head_attention_forward" and kwargs.get("key_padding_mask") is not None:
        return kwargs["key_padding_mask"] == 0
    return None


def _marks_real_steps(mask: Tensor) -> bool:
    """Whether it is 1 on real steps and 0 on padding at one end. `padding_in_call` finds torch's inverted masks."""
    is_binary = bool(((mask == 0) | (mask == 1)).all())
    changes = mask.long().diff(dim=1)
    return is_binary and bool(mask[:, 0].all() & (changes <= 0).all() | mask.all(1).any() & (changes >= 0).all())


def _is_constant_beyond(inputs: Tensor, axis: int, lengths: list[int]) -> bool:
    tails = [example.movedim(axis - 1, 0)[length:] for example, length in zip(inputs, lengths, strict=True)]
    return any(len(tail) > 1 for tail in tails) and all(bool((tail == tail[:1]).all()) for tail in tails)


def valid_positions(
    lengths: Any, activations: Tensor, model_input: Tensor | None, track: Track | None = None, axis: int = -1
) -> Tensor | None:
    """[examples, *positions], false on padding; None if that is not known or the layer has no positions.

    Args:
        lengths: Each example's number of input steps; or a mask of the input, [examples, steps]; or None.
        activations: [examples, units, *positions].
        model_input: Its shape tells the length that the batch was padded to.
        track: How the positions map to the input's steps, if that was measured.
        axis: The padded axis, counted from the end. If the layer has too few axes, the last is used.
    """
    if lengths is None or activations.ndim == 2:
        return None
    if -1 > axis >= 2 - activations.ndim:
        valid = valid_positions(lengths, activations.movedim(axis, -1), model_input, track)
        return None if valid is None else valid.movedim(-1, axis)
    lengths = torch.as_tensor(lengths).to(activations.device, non_blocking=not activations.is_cpu)
    examples, steps = len(activations), activations.shape[-1]
    if lengths.ndim == 2 and len(lengths) != examples:
        lengths = lengths.T
    if lengths.ndim > 2 or len(lengths) != examples:
        return None
    if lengths.ndim == 2 and lengths.shape[1] == steps:
        valid = lengths.bool()
    else:
        counts = lengths.bool().sum(1) if lengths.ndim == 2 else lengths
        padded = (
            counts.new_full((), lengths.shape[1]) if lengths.ndim == 2 else _padded_length(counts, steps, model_input)
        )
        valid = torch.arange(steps, device=counts.device) < _lengths_in_layer(counts, padded, steps, track)[:, None]
    return valid.view(examples, *[1] * (activations.ndim - 3), steps).expand(examples, *activations.shape[2:])


def valid_steps(lengths: Any, inputs: Tensor, axis: int) -> Tensor | None:
    """A mask that broadcasts to `inputs`, [examples, ...], and is false on the padding along `axis`."""
    if lengths is None:
        return None
    steps = inputs.new_empty(()).expand(len(inputs), 1, inputs.shape[axis])
    valid = valid_positions(lengths, steps, steps)
    return None if valid is None else valid.reshape(len(inputs), *[1] * (inputs.ndim - 2), -1).movedim(-1, axis)


def _padded_length(counts: Tensor, steps: int, model_input: Tensor | None) -> Tensor:
    """The length that the batch was padded to, guessed from the input's axes that can hold the longest example.

    An axis of size `steps` is preferred, and otherwise the shortest.
    """
    padded = longest = counts.max()
    sizes = () if model_input is None else model_input.shape[1:]
    for size in sorted(sizes, key=lambda size: (size == steps, -size)):
        padded = padded.masked_fill(longest <= size, size)
    return padded.masked_fill(longest == steps, steps)


def _lengths_in_layer(counts: Tensor, padded: Tensor, steps: int, track: Track | None) -> Tensor:
    """Each example's number of positions in a layer of `steps` positions, from its `counts` of input steps.

    This is exact if the model's margins are known and equal. It uses `where`, as an `if` would synchronise the GPU.
    """
    stride = (padded / steps).round().clamp(min=1) if track is None else track.rate
    strided = steps - ((padded - counts) / stride).ceil()
    if track is not None:
        return torch.where(track.frames_of(padded) == steps, track.frames_of(counts), strided).clamp(min=1)
    is_resized = (padded / stride - steps).abs() > 0.25 * steps  # Pooled to a fixed size, or upsampled.
    return torch.where(is_resized, (counts * steps / padded).ceil(), strided).clamp(min=1)
