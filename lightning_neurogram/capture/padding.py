"""Which positions of a layer belong to an example, and which to the padding of its batch."""

from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.geometry import Track


def valid_positions(
    lengths: Any, activations: Tensor, model_input: Tensor | None, track: Track | None = None
) -> Tensor | None:
    """[examples, *positions], false on padding, which lies along the last axis.

    Args:
        lengths: Input steps per example, or a mask of the input, [examples, steps]; or None.
        activations: [examples, units, *positions].
        model_input: Tells how far the batch was padded.
        track: Where these positions lie in the input, if that was measured.
    """
    if lengths is None or activations.ndim == 2:
        return None
    lengths = torch.as_tensor(lengths, device=activations.device)
    examples, steps = len(activations), activations.shape[-1]
    if lengths.ndim == 2 and len(lengths) != examples:
        lengths = lengths.T
    if lengths.ndim > 2 or len(lengths) != examples:
        return None
    if lengths.ndim == 2 and lengths.shape[1] == steps:
        valid = lengths.bool()
    else:
        counts = lengths.bool().sum(1) if lengths.ndim == 2 else lengths
        padded = lengths.shape[1] if lengths.ndim == 2 else _padded_length(int(counts.max()), steps, model_input)
        valid = torch.arange(steps, device=counts.device) < _scaled(counts, padded, steps, track)[:, None]
    return valid.view(examples, *[1] * (activations.ndim - 3), steps).expand(examples, *activations.shape[2:])


def _padded_length(longest: int, steps: int, model_input: Tensor | None) -> int:
    sizes = [] if model_input is None else [size for size in model_input.shape[1:] if size >= longest]
    return steps if steps in sizes or steps == longest else min(sizes, default=longest)


def _scaled(counts: Tensor, padded: int, steps: int, track: Track | None) -> Tensor:
    """How many positions each example would have by itself: exactly, if the model's margins are known and equal."""
    if track is not None and track.frames_of(padded) == steps:
        return track.frames_of(counts).clamp(min=1)
    stride = max(round(padded / steps), 1) if track is None else track.rate
    if track is None and abs(padded / stride - steps) > 0.25 * steps:  # Pooled to a fixed size, or upsampled.
        return (counts * steps / padded).ceil().clamp(min=1)
    return (steps - ((padded - counts) / stride).ceil()).clamp(min=1)
