"""Trial runs before the first snapshot: does the task fit, which layers are there, and does saliency work?"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.discovery import Discovery, Layer
from lightning_neurogram.capture.isolation import device_of
from lightning_neurogram.capture.reading import Part, Source
from lightning_neurogram.capture.runner import Runner
from lightning_neurogram.capture.sample import examples_in
from lightning_neurogram.capture.tasks import ADAPTER_HELP, Task
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE

_TRIAL_EXAMPLES = 5
_SMALLEST_BATCH = 8
# Activations per batch. A CPU is fastest while they fit its cache; an accelerator wants more at once.
_HOST_BYTES, _DEVICE_BYTES = 20 * MEGABYTE, 1024 * MEGABYTE


@dataclass(frozen=True)
class Trial:
    runner: Runner
    raw_batch: Any
    examples: int
    logits: Tensor
    output_axes: tuple[int, ...] | None
    layers: list[Layer]
    batch_size: int

    def batch(self) -> Any:
        return self.runner.prepare(self.raw_batch)


def try_out(runner: Runner, source: Source) -> Trial:
    """Run a few examples through the model."""
    if not isinstance(runner.task, Task) or isinstance(runner.task, type):
        raise NeurogramError(f"task must be an object with forward and targets, not {runner.task!r}. {ADAPTER_HELP}")
    examples, raw = source.first_batch(_TRIAL_EXAMPLES)
    if fitted_to := getattr(runner.task, "fitted_to", None):
        runner = replace(runner, task=fitted_to(runner.model, runner.prepare(raw)))
    try:
        examples = examples or examples_in(runner, runner.prepare(raw))
        logits, discovery = _discover(runner, raw)
    except (NeurogramError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise NeurogramError(f"Running the model on a held-out batch failed with {error!r}. {ADAPTER_HELP}") from error
    room = _HOST_BYTES if device_of(runner.model).type == "cpu" else _DEVICE_BYTES
    batch_size = min(source.batch_size, max(_SMALLEST_BATCH, room * examples // max(discovery.bytes, 1)))
    return Trial(
        runner, raw, examples, logits, discovery.output_axes(logits, examples), discovery.layers(examples), batch_size
    )


def sizes_over(runner: Runner, parts: Iterable[Part]) -> list[dict[str, tuple[int, ...]]]:
    """For each batch, the units and positions of each layer that ran."""
    layers = (_discover(runner, batch)[1].layers(len(indices)) for indices, batch in parts)
    return [{layer.name: (layer.units, *layer.size) for layer in found} for found in layers]


def at_largest(layers: Sequence[Layer], sizes: Sequence[dict[str, tuple[int, ...]]]) -> list[Layer]:
    """The layers that ran alike for all of these batches, each at the largest size that it took."""
    kept = []
    for layer in layers:
        shapes = [found.get(layer.name, ()) for found in sizes] or [(layer.units, *layer.size)]
        if all(shape[:1] == (layer.units,) and len(shape) == len(layer.size) + 1 for shape in shapes):
            kept.append(replace(layer, size=tuple(map(max, zip(*shapes, strict=True)))[1:]))
    return kept


def salient_layers(attempt: Callable[[], set[str]]) -> tuple[set[str], str]:
    """The layers that a backward pass reaches, and the reason for the others."""
    try:
        return attempt(), "no gradient reaches them"
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        return set(), f"the backward pass failed with: {str(error).splitlines()[0]}"


def _discover(runner: Runner, raw: Any) -> tuple[Tensor, Discovery]:
    discovery, batch = Discovery(runner.model), runner.prepare(raw)
    with torch.no_grad(), discovery.attached():
        return discovery.trace(partial(runner.logits, batch)), discovery
