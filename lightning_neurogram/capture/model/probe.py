"""Trial runs before the first snapshot: does the task fit, which layers are there, and does saliency work?"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.datasets import listed_labels
from lightning_neurogram.capture.data.labels import as_array
from lightning_neurogram.capture.data.sample import examples_in
from lightning_neurogram.capture.data.source import Part, Source
from lightning_neurogram.capture.model.discovery import Discovery, Layer
from lightning_neurogram.capture.model.guessing import ADAPTER_HELP
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.tasks.classification import Task, logits_of

_TRIAL_EXAMPLES = 5
_SMALLEST_BATCH = 8
_HOST_BYTES, _DEVICE_BYTES = 256 * MEGABYTE, 1024 * MEGABYTE  # A batch's activations.
_HOST_BYTES_AN_OPERATION = 2.5 * MEGABYTE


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
    try:
        return _trial(runner, source, _TRIAL_EXAMPLES)
    except NeurogramError:
        if source.indices is None or not source.loader.drop_last or len(source.indices) < source.batch_size:
            raise
    source.fills_batches = True  # Perhaps the model takes its loader's batch size and no other.
    return replace(_trial(runner, source, source.batch_size), batch_size=source.batch_size)


def _trial(runner: Runner, source: Source, size: int) -> Trial:
    examples, raw = source.first_batch(size)
    if fitted_to := getattr(runner.task, "fitted_to", None):
        runner = replace(runner, task=fitted_to(runner.model, runner.prepare(raw)))
    try:
        examples = examples or examples_in(runner, runner.prepare(raw))
        logits, discovery, position = _discover(runner, raw)
        if position != runner.position:
            runner = replace(runner, position=position)
            logits, discovery, _ = _discover(runner, raw)
    except (NeurogramError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise NeurogramError(f"Running the model on a held-out batch failed with {error!r}. {ADAPTER_HELP}") from error
    batch_size = min(source.batch_size, _suitable_batch_size(discovery.output_bytes, examples, runner.model))
    return Trial(
        runner, raw, examples, logits, discovery.output_axes(logits, examples), discovery.layers(examples), batch_size
    )


def _suitable_batch_size(output_bytes: list[int], examples: int, model: nn.Module) -> int:
    """A CPU is fastest if an operation's output fits its cache, yet is worth the call. An accelerator wants more."""
    on_host = device_of(model).type == "cpu"
    room = min(_HOST_BYTES, _HOST_BYTES_AN_OPERATION * len(output_bytes)) if on_host else _DEVICE_BYTES
    return max(_SMALLEST_BATCH, int(room * examples / max(sum(output_bytes), 1)))


def fingerprint(trial: Trial, source: Source) -> str:
    """Differs between datasets, but not with random transforms."""
    targets, listed = trial.runner.task.targets(trial.batch()), listed_labels(source.dataset)
    return repr(
        (
            len(source.dataset),
            None if targets is None else as_array(targets).tolist(),
            None if listed is None else zlib.crc32(listed.tobytes()),
        )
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


def _discover(runner: Runner, raw: Any) -> tuple[Tensor, Discovery, int]:
    """The logits, the trace, and where in the output the logits seem to be."""
    discovery, batch, outputs = Discovery(runner.model), runner.prepare(raw), []

    def forward() -> Tensor:
        outputs.append(runner.output(batch))
        return logits_of(outputs[0], runner.position)

    with torch.no_grad(), discovery.attached():
        return discovery.trace(forward), discovery, discovery.position_of_logits(outputs[0])
