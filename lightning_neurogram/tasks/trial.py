"""A trial: one batch that is traced through the user's code on a private copy, to learn what that code does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_neurogram.capture.data.batches import Batch, Field, leaves_of
from lightning_neurogram.capture.model.copying import copied
from lightning_neurogram.capture.model.discovery import Discovery
from lightning_neurogram.capture.model.isolation import device_of, seed_host_generators
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.model.scoring_calls import RETURNED, Location
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.padding import find_padding
from lightning_neurogram.capture.readout import Reader, logits_in
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE

_SMALLEST_BATCH = 8
_HOST_BYTES, _DEVICE_BYTES = 256 * MEGABYTE, 1024 * MEGABYTE  # The most that a batch's activations should take.
_HOST_BYTES_PER_OPERATION = 2.5 * MEGABYTE
_LIKE_THE_INPUT = 0.3  # The correlation with the input that is left even after heavy noise or masking.


class Output(NamedTuple):
    """A tensor of floats that the model returned: which call returned it, and its position if that gave a tuple."""

    location: Location
    position: int
    tensor: Tensor


@dataclass(frozen=True, eq=False)
class Trial:
    """The record of one traced batch.

    Attributes:
        runner: Its `call` is the code that ran: the name of a step, or a task's `forward`.
        content: The prepared batch, as it was before the code ran.
        seen: What the tracer saw: the layers, the losses, and what each tensor was computed from.
        returned: What the code returned; None if it did not run to its end.
    """

    runner: Runner
    batch: Batch
    content: Any
    seen: Discovery
    returned: Any

    @classmethod
    def of(cls, runner: Runner, batch: Batch, seed: int = 0) -> "Trial":
        def run(private: PrivateModel) -> "Trial":
            seed_host_generators(seed)
            content = private.prepare(batch)
            before, seen, returned = copied(content), Discovery(private.model, content, len(batch.indices)), None
            try:
                returned = seen.trace(lambda: private.call(content))
            except Exception:
                if not seen.has_scored:  # What follows the loss may need the real Trainer, and is not needed.
                    raise
            return cls(runner, batch, before, seen, returned)

        return runner.privately(run)

    def repeated(self, focus: Focus) -> Observer:
        """Runs the batch again under an observer, with the same random numbers."""
        seed_host_generators(0)
        return replayed(self.runner, focus, self.batch)

    @property
    def examples(self) -> int:
        """How many examples the model was run on. The step may have dropped some of the batch."""
        return self.seen.examples

    @property
    def route(self) -> str:
        """The name of the step that ran, or "forward"."""
        return self.runner.call if isinstance(self.runner.call, str) else "forward"

    def task_with_keys(self, task: Any) -> Any:
        """The task whose `forward` ran, which has its guessed keys filled in; or `task`, if a step ran."""
        return getattr(self.runner.call, "__self__", task)

    @cached_property
    def fields(self) -> dict[Field, Any]:
        """The leaves of the prepared batch. Bit n of a tensor's `sources` stands for the nth of them."""
        return dict(leaves_of(self.content))

    def prepared(self, batch: Batch) -> Any:
        """Another batch as the code would get it: on the device, and after the batch hooks."""
        return self.runner.privately(lambda private: private.prepare(batch))

    def was_used(self, field: Field) -> bool:
        """Whether the code passed this field to any torch function."""
        values = self.seen.batch.get(field)
        return isinstance(values, Tensor) and self.seen.provenance.was_used(values)

    def has_the_inputs_size(self, tensor: Tensor) -> bool:
        """Whether it has as many values as the model's input, and more than one per example."""
        given = self.seen.input
        return given is not None and given.numel() == tensor.numel() != self.examples

    def is_like_the_input(self, tensor: Tensor, correlation: float = _LIKE_THE_INPUT) -> bool:
        """Whether it has the input's size and correlates with it, as an autoencoder's targets do."""
        if (given := self.seen.input) is None or not self.has_the_inputs_size(tensor):
            return False
        both = torch.stack([given.detach().flatten().float(), tensor.detach().flatten().float().to(given.device)])
        return bool(torch.corrcoef(both)[0, 1] > correlation)

    def outputs(self) -> list[Output]:
        """The tensors that may be the logits, one from each call of the model, in the order of those calls."""
        returned = [(RETURNED, self.returned)] if self.route == "forward" else []
        found = []
        for location, output in returned or [(Location("output", n), one) for n, one in enumerate(self.seen.outputs)]:
            position = self.seen.position_of_logits(output)
            if (logits := logits_in(output, position)) is not None and logits.is_floating_point():
                found.append(Output(location, position, logits))
        return found

    def padding(self) -> tuple[Reader | None, int]:
        """The reader of the batch's lengths or mask, or None if it has neither; and the input's padded axis."""
        early = {field: values for field, values in self.seen.batch.items() if not field.is_late}
        found = find_padding(early, self.seen.input, self.examples, self.seen.provenance.was_used)
        return found or (None, -1)

    def example_counter(self, preferred: Reader | None = None) -> "ExampleCounter":
        """Picks a field and an axis whose size is the number of examples.

        The `preferred` field is taken if it fits; then a first axis before a second, and then the fewest dimensions.
        """
        sizes = {field: _sizes_of(values) for field, values in self.fields.items() if not field.is_late}
        preferred_path = preferred.path if isinstance(preferred, Field) else None
        ranked = {
            ExampleCounter(field, axis): (field.path != preferred_path, axis, len(own))
            for field, own in sizes.items()
            for axis, size in enumerate(own[:2])
            if size == len(self.batch.indices)
        }
        if ranked:
            return min(ranked, key=ranked.__getitem__)
        if preferred is None:
            raise NeurogramError(f"No part of a batch of {self.examples} examples has that length.")
        return ExampleCounter(preferred, 0)

    def suitable_batch_size(self) -> int:
        """The batch size for replays, from the bytes that the trial's operations gave out.

        A CPU is fastest when each operation's output is about the size of its cache. A GPU needs larger batches.
        """
        sizes, on_host = self.seen.output_bytes, device_of(self.runner.model).type == "cpu"
        room = min(_HOST_BYTES, _HOST_BYTES_PER_OPERATION * len(sizes)) if on_host else _DEVICE_BYTES
        return max(_SMALLEST_BATCH, int(room * self.examples / max(sum(sizes), 1)))


@dataclass(frozen=True)
class OtherTrials:
    """Further evidence for recognising a task. Each trial runs when it is first asked for, and is None if it fails.

    Attributes:
        training_step: The same batch through the training step.
        smaller_batch: Fewer examples through the same code, which shows the axes that depend on the batch size.
        wants_predictions: The user's arguments imply that the output is logits, even if there are no labels.
    """

    training_step: Callable[[], Trial | None] = lambda: None
    smaller_batch: Callable[[], Trial | None] = lambda: None
    wants_predictions: bool = False


@dataclass(frozen=True)
class ExampleCounter:
    """Counts the examples of a prepared batch, as the size of one field along `axis`."""

    read: Reader
    axis: int

    def __call__(self, batch: Any) -> int:
        return _sizes_of(self.read(batch))[self.axis]


def are_equal(one: Tensor, other: Tensor) -> bool:
    """Whether they hold about the same numbers, whatever their shapes, types and devices."""
    if one.numel() != other.numel():
        return False
    return torch.allclose(
        one.detach().flatten().float(), other.detach().flatten().float().to(one.device), equal_nan=True
    )


def _sizes_of(values: Any) -> tuple[int, ...]:
    if isinstance(values, PackedSequence):
        return (int(values.batch_sizes[0]),)
    return tuple(values.shape) if hasattr(values, "shape") else (len(values),)
