"""The task that users pass for a model that makes one prediction per example. The other built-in tasks extend it."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from torch import nn

from lightning_neurogram.capture.data.batches import Key, check_keys, fields_of
from lightning_neurogram.capture.readout import named_fields
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError
from lightning_neurogram.integrations.torch_internals import eager
from lightning_neurogram.tasks.guessing import guess_keys
from lightning_neurogram.tasks.protocol import Task as Task


@dataclass(frozen=True)
class Classification:
    """The task of a model that predicts a class, or several, for each example.

    Neurogram works this out from the validation step, so most classifiers need no task. Pass one to name the parts of
    a batch that it gets wrong, or to confirm that the model's output is the logits of the labels. Arguments that you
    leave out are still worked out.

    A key is a position in a tuple batch, or a name in a dict or dataclass batch. If keys are not enough, override
    `forward`, `targets`, `lengths` or `metadata` in a subclass, or implement `Task`.

    Args:
        inputs: The keys of the model's arguments: a list in their order, or a dict from argument name to key. An empty
            list passes the whole batch. If this is given, the model's `forward` is called in place of its step.
        target: The key of the labels: class numbers, [examples], or one row per example, [examples, classes].
        length: The key of each example's unpadded length, or of a mask that is true where the input is not padding.
        multilabel: Whether each class has a sigmoid of its own. By default, whether any example has several labels.

    Example:
        >>> from lightning_neurogram import Classification, compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> records = [{"image": image, "digit": label} for image, label in held_out]
        >>> profiles = compute_profiles(model, records, task=Classification(inputs=["image"], target="digit"))
        >>> profiles.groups
        ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']
        >>> bool(profiles.table.accuracy.mean() > 0.9)
        True
    """

    inputs: list[Key] | dict[str, Key] | None = None
    target: Key | None = None
    length: Key | None = None
    multilabel: bool | None = None

    @property
    def needs_forward(self) -> bool:
        """Whether the model is called through `forward` and not its step: `inputs` is set, or `forward` overridden."""
        return self.inputs is not None or self._overrides_forward

    def _with_guessed_keys(self, model: nn.Module, batch: Any) -> Self:
        """A copy whose missing keys are guessed from the batch and from the signature of the model's `forward`."""
        check_keys(batch, self.target, self.length)
        parameters = {} if self._overrides_forward else inspect.signature(entry_point(model).forward).parameters
        inputs = [] if self._overrides_forward else self.inputs
        inputs, target, length = guess_keys(batch, parameters, inputs, self.target, self.length)
        return dataclasses.replace(self, inputs=inputs, target=target, length=length)

    @property
    def _overrides_forward(self) -> bool:
        return type(self).forward is not Classification.forward

    def forward(self, model: nn.Module, batch: Any) -> Any:
        """Calls `model` with the `inputs` of `batch`, and returns its output."""
        call, fields = entry_point(model), fields_of(batch)
        if isinstance(self.inputs, dict):
            return call(**{name: fields[key] for name, key in self.inputs.items()})
        return call(*[fields[key] for key in self.inputs]) if self.inputs else call(batch)

    def targets(self, batch: Any) -> Any:
        """Returns the `target` of `batch`, or None if there is no such key."""
        return None if self.target is None else fields_of(batch)[self.target]

    def lengths(self, batch: Any) -> Any:
        """Returns the `length` of `batch`, or None if there is no such key."""
        return None if self.length is None else fields_of(batch)[self.length]

    def metadata(self, batch: Any) -> dict[str, Any]:
        """Returns the named fields of `batch`. Each name can be passed as `groups=`."""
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


def optional_method(task: Task, method: str) -> Callable[[Any], Any]:
    """The task's method of that name, or a function that returns None if it has no such method."""
    return getattr(task, method, lambda batch: None)
