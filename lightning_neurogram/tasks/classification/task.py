"""What users pass as `task` for a model that makes one prediction per example."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

from torch import nn

from lightning_neurogram.capture.data.batches import Key, check_keys, fields_of
from lightning_neurogram.capture.readout import named_fields
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError
from lightning_neurogram.integrations.torch_internals import eager
from lightning_neurogram.tasks.guessing import guess_keys


@runtime_checkable
class Task(Protocol):
    """Optionally also `lengths(batch)` (steps per example, or a mask) and `metadata(batch)` (a dict of columns)."""

    def forward(self, model: nn.Module, batch: Any) -> Any:
        """The logits, [examples, classes]."""

    def targets(self, batch: Any) -> Any:
        """Class numbers, [examples]; rows of 0 and 1 or of probabilities, [examples, classes]; or None."""


@dataclass(frozen=True)
class Classification:
    """One prediction per example. What is left out is worked out from the model's step, or else from a batch.

    A key is a position in a tuple batch, or a name in a dict or dataclass batch.

    Args:
        inputs: The keys to call the model with, in order or by argument name. Empty: the whole batch.
            With them, `forward` is called instead of the step.
        target: The key of the labels.
        length: The key of each example's unpadded length, or of a mask that is true where it is not padding.
        multilabel: Whether each class has a sigmoid of its own. By default, whether any example has several labels.
    """

    inputs: list[Key] | dict[str, Key] | None = None
    target: Key | None = None
    length: Key | None = None
    multilabel: bool | None = None

    @property
    def needs_forward(self) -> bool:
        """Whether it says how to call the model."""
        return self.inputs is not None or type(self).forward is not Classification.forward

    def fitted_to(self, model: nn.Module, batch: Any) -> Self:
        """A copy with the keys filled in."""
        check_keys(batch, self.target, self.length)
        is_own = type(self).forward is not Classification.forward
        parameters = {} if is_own else inspect.signature(entry_point(model).forward).parameters
        inputs, target, length = guess_keys(batch, parameters, [] if is_own else self.inputs, self.target, self.length)
        return dataclasses.replace(self, inputs=inputs, target=target, length=length)

    def forward(self, model: nn.Module, batch: Any) -> Any:
        call, fields = entry_point(model), fields_of(batch)
        if isinstance(self.inputs, dict):
            return call(**{name: fields[key] for name, key in self.inputs.items()})
        return call(*[fields[key] for key in self.inputs]) if self.inputs else call(batch)

    def targets(self, batch: Any) -> Any:
        return None if self.target is None else fields_of(batch)[self.target]

    def lengths(self, batch: Any) -> Any:
        return None if self.length is None else fields_of(batch)[self.length]

    def metadata(self, batch: Any) -> dict[str, Any]:
        return named_fields(batch)


def entry_point(model: nn.Module) -> nn.Module:
    """The model, or its one network if it has no `forward` of its own."""
    model = eager(model)  # torch.compile's wrapper hides the signature.
    forward = getattr(inspect.unwrap(model.forward), "__qualname__", "")
    if forward not in ("LightningModule.forward", "_forward_unimplemented"):
        return model
    networks = [child for child in model.children() if next(child.parameters(), None) is not None]
    if len(networks) != 1:
        raise NeurogramError(f"{type(model).__name__} has no forward method. {ADAPTER_HELP}")
    return entry_point(networks[0])


def optional(task: Task, method: str) -> Callable[[Any], Any]:
    return getattr(task, method, lambda batch: None)
