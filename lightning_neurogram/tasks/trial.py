"""A trial: one batch through the user's code on a private copy, to see what that code is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
_HOST_BYTES, _DEVICE_BYTES = 256 * MEGABYTE, 1024 * MEGABYTE  # A batch's activations.
_HOST_BYTES_AN_OPERATION = 2.5 * MEGABYTE


@dataclass(frozen=True, eq=False)
class Trial:
    """`content` is the prepared batch as it was before the code ran, and `returned` what the code returned."""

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
                if not seen.has_scored:  # What follows the loss may need the real Trainer, and is of no interest.
                    raise
            return cls(runner, batch, before, seen, returned)

        return runner.privately(run)

    def repeated(self, focus: Focus) -> Observer:
        """With the same random numbers."""
        seed_host_generators(0)
        return replayed(self.runner, focus, self.batch)

    @property
    def examples(self) -> int:
        """Those that the model was run on."""
        return self.seen.examples

    @property
    def route(self) -> str:
        return self.runner.call if isinstance(self.runner.call, str) else "forward"

    @cached_property
    def fields(self) -> dict[Field, Any]:
        return dict(leaves_of(self.content))

    def prepared(self, batch: Batch) -> Any:
        """Another batch as the code would get it."""
        return self.runner.privately(lambda private: private.prepare(batch))

    def was_used(self, field: Field) -> bool:
        values = self.seen.batch.get(field)
        return isinstance(values, Tensor) and self.seen.provenance.was_used(values)

    def outputs(self) -> list[tuple[Location, int, Tensor]]:
        """What may be logits in what the model returned, each with its location and its position there."""
        returned = [(RETURNED, self.returned)] if self.route == "forward" else []
        found = []
        for location, output in returned or [(Location("output", n), one) for n, one in enumerate(self.seen.outputs)]:
            position = self.seen.position_of_logits(output)
            if (logits := logits_in(output, position)) is not None and logits.is_floating_point():
                found.append((location, position, logits))
        return found

    def padding(self) -> tuple[Reader | None, int]:
        """What reads the lengths or the mask, if the batch has one; and the padded axis."""
        early = {field: values for field, values in self.seen.batch.items() if not field.is_late}
        found = find_padding(early, self.seen.input, self.examples, self.seen.provenance.was_used)
        return found or (None, -1)

    def counter(self, preferred: Reader | None = None) -> "Counter":
        """What reads the number of examples in a batch."""
        sizes = {field: _sizes_of(values) for field, values in self.fields.items() if not field.is_late}
        fitting = [
            (not (isinstance(preferred, Field) and field.path == preferred.path), axis, len(own), Counter(field, axis))
            for field, own in sizes.items()
            for axis, size in enumerate(own[:2])
            if size == len(self.batch.indices)
        ]
        if fitting:
            return min(fitting, key=lambda one: one[:3])[3]
        if preferred is None:
            raise NeurogramError(f"No part of a batch of {self.examples} examples has that length.")
        return Counter(preferred, 0)

    def suitable_batch_size(self) -> int:
        """A CPU is fastest if an operation's output fits its cache, yet is worth the call. A GPU wants more."""
        sizes, on_host = self.seen.output_bytes, device_of(self.runner.model).type == "cpu"
        room = min(_HOST_BYTES, _HOST_BYTES_AN_OPERATION * len(sizes)) if on_host else _DEVICE_BYTES
        return max(_SMALLEST_BATCH, int(room * self.examples / max(sum(sizes), 1)))


@dataclass(frozen=True)
class Counter:
    read: Reader
    axis: int

    def __call__(self, batch: Any) -> int:
        return _sizes_of(self.read(batch))[self.axis]


def are_equal(one: Tensor, other: Tensor) -> bool:
    """The same numbers, whatever their shapes and types."""
    if one.numel() != other.numel():
        return False
    return torch.allclose(
        one.detach().flatten().float(), other.detach().flatten().float().to(one.device), equal_nan=True
    )


def _sizes_of(values: Any) -> tuple[int, ...]:
    if isinstance(values, PackedSequence):
        return (int(values.batch_sizes[0]),)
    return tuple(values.shape) if hasattr(values, "shape") else (len(values),)
