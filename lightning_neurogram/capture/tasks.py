"""The task: the one adapter between a user's model and batches and everything that runs them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from lightning_neurogram.errors import NeurogramError, unknown

Key = int | str

ADAPTER_HELP = """Tell Neurogram how to run your model with a task:

    class MyTask:
        def forward(self, model, batch):  # returns logits, [examples, classes]
            return model(batch["image"], batch["text"])

        def targets(self, batch):
            return batch["label"]

and pass task=MyTask()."""

_TARGET_NAMES = ("labels", "label", "targets", "target", "y", "class", "cls")
_INPUT_NAMES = (
    "x",
    "image",
    "images",
    "img",
    "input",
    "inputs",
    "pixel_values",
    "input_ids",
    "features",
    "data",
    "input_values",
)
_LENGTH_NAMES = ("attention_mask", "lengths", "length", "lens", "input_lengths", "seq_len", "seq_lens")


@runtime_checkable
class Task(Protocol):
    """Optionally also `lengths(batch)` (steps per example, or a mask) and `metadata(batch)` (a dict of columns)."""

    def forward(self, model: nn.Module, batch: Any) -> Any:
        """The logits, [examples, classes]."""

    def targets(self, batch: Any) -> Any:
        """Class numbers, [examples]; rows of 0 and 1 or of probabilities, [examples, classes]; or None."""


@dataclass(frozen=True)
class Classification:
    """One prediction per example. What is left out is worked out from the model and a batch.

    A key is a position in a tuple batch, or a name in a dict or dataclass batch.

    Args:
        inputs: The keys to call the model with, in order or by argument name. Empty: the whole batch.
        target: The key of the labels.
        length: The key of each example's unpadded length, or of a mask that is true where it is not padding.
        multilabel: Whether each class has a sigmoid of its own. By default, whether any example has several labels.
    """

    inputs: list[Key] | dict[str, Key] | None = None
    target: Key | None = None
    length: Key | None = None
    multilabel: bool | None = None

    def fitted_to(self, model: nn.Module, batch: Any) -> Self:
        """A copy with the keys filled in."""
        fields = fields_of(batch)
        for key in (self.target, self.length):
            if key is not None and key not in fields:
                raise unknown("batch key", key, map(str, fields))
        parameters = inspect.signature(entry_point(model).forward).parameters
        target, length = self.target, self.length
        if length is None:
            length = first_of(_LENGTH_NAMES, fields)
        beside = _position_of_padding(fields, parameters, target) if length is None else None
        if beside is not None and _tells_what_is_not_padding(fields[beside], parameters):
            length = beside
        if target is None:
            target = first_of(_TARGET_NAMES, fields)
        if target is None:
            target = _position_of_target(fields, parameters, length if beside is None else beside)
        inputs = self.inputs
        if inputs is None:
            inputs = _inputs(
                batch,
                {key: value for key, value in fields.items() if key != target},
                parameters,
                beside if length is None else length,
            )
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
        return {key: value for key, value in fields_of(batch).items() if isinstance(key, str)}


def fields_of(batch: Any) -> dict[Key, Any]:
    """A batch's parts by position and by name, the names in its nested dicts included."""
    fields: dict[Key, Any]
    if isinstance(batch, Mapping):
        fields = dict(batch)
    elif hasattr(batch, "_asdict"):
        fields = batch._asdict()
    elif dataclasses.is_dataclass(batch):
        fields = {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    else:
        fields = dict(enumerate(batch)) if isinstance(batch, tuple | list) else {0: batch}
    nested = {name: value for part in fields.values() if isinstance(part, Mapping) for name, value in part.items()}
    return fields | {name: value for name, value in nested.items() if name not in fields}


def entry_point(model: nn.Module) -> nn.Module:
    """The model, or its one network if it has no `forward` of its own."""
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper hides the signature.
    forward = getattr(inspect.unwrap(model.forward), "__qualname__", "")
    if forward not in ("LightningModule.forward", "_forward_unimplemented"):
        return model
    networks = [child for child in model.children() if next(child.parameters(), None) is not None]
    if len(networks) != 1:
        raise NeurogramError(f"{type(model).__name__} has no forward method. {ADAPTER_HELP}")
    return entry_point(networks[0])


def logits_of(output: Any, position: int = 0) -> Tensor:
    """The logits among whatever a model returns."""
    if isinstance(output, Tensor):
        return output
    fields = fields_of(output)
    logits = getattr(output, "logits", fields.get("logits", fields.get(position)))
    if not isinstance(logits, Tensor):
        raise NeurogramError(f"Found no logits in the model's output, a {type(output).__name__}. {ADAPTER_HELP}")
    return logits


def optional(task: Task, method: str) -> Callable[[Any], Any]:
    return getattr(task, method, lambda batch: None)


def first_of(names: Sequence[str], fields: Mapping[Key, Any]) -> str | None:
    return next((name for name in names if name in fields), None)


def _required(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [name for name, p in parameters.items() if p.default is p.empty and p.kind not in starred]


def _is_about_padding(parameter: str) -> bool:
    return "len" in parameter or "mask" in parameter


def _position_of_padding(
    fields: Mapping[Key, Any], parameters: Mapping[str, inspect.Parameter], target: Key | None
) -> Key | None:
    """In a tuple of inputs, labels and lengths or a mask, in either order: where the last of those is."""
    if not isinstance(fields.get(0), Tensor) or 2 not in fields or not any(map(_is_about_padding, parameters)):
        return None
    others = {key: value for key, value in fields.items() if key not in (0, target) and isinstance(value, Tensor)}
    for key, value in others.items():
        if value.ndim == 2 and value.shape == fields[0].shape[:2] and ((value == 0) | (value == 1)).all():
            return key
    if not any("len" in name for name in parameters):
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


def _tells_what_is_not_padding(values: Tensor, parameters: Mapping[str, inspect.Parameter]) -> bool:
    """Torch's padding masks are the other way round; those are seen where attention uses them."""
    return values.ndim == 1 or "attention_mask" in parameters or bool(values[:, 0].all())


def _position_of_target(
    fields: Mapping[Key, Any], parameters: Mapping[str, inspect.Parameter], length: Key | None
) -> Key | None:
    """The first position that the model's arguments leave over."""
    positions = [key for key in fields if isinstance(key, int) and key != length]
    arguments = [name for name in _required(parameters) if length is None or not _is_about_padding(name)]
    taken = 1 if isinstance(fields.get(0), Mapping | tuple | list) else max(len(arguments), 1)
    return next((key for key in positions[taken:] if not isinstance(fields[key], Mapping)), None)


def _inputs(
    batch: Any, fields: Mapping[Key, Any], parameters: Mapping[str, inspect.Parameter], padding: Key | None
) -> list[Key] | dict[str, Key]:
    required = _required(parameters)
    named: dict[str, Key] = {key: key for key in fields if isinstance(key, str) and key in parameters}
    if named and set(required) <= set(named):
        return named
    takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    tensors = [key for key, value in fields.items() if isinstance(key, str) and isinstance(value, Tensor)]
    if takes_any_name and not required and tensors and not isinstance(fields.get(0), Tensor):
        return {key: key for key in tensors}
    if required == ["batch"] and not isinstance(batch, torch.Tensor) and 0 not in fields:
        return []
    positions: list[Key] = [key for key in fields if isinstance(key, int)]
    if positions:
        wanted = max(len(required), 1) + (
            padding in positions
            and not any(map(_is_about_padding, required))
            and any(map(_is_about_padding, parameters))
        )
        if len(positions) >= len(required):
            return positions[:wanted]
    elif len(required) <= 1 and (key := first_of(_INPUT_NAMES, fields) or (len(tensors) == 1 and tensors[0])):
        return [key]
    raise NeurogramError(
        f"Cannot tell how to call forward({', '.join(parameters)}) with a batch that holds "
        f"{list(fields_of(batch))}. {ADAPTER_HELP}"
    )
