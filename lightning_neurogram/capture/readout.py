"""Where to find the logits, the labels and the padding, in a batch and in the step that runs on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_neurogram.capture.data.batches import fields_of
from lightning_neurogram.capture.model.scoring_calls import Location, LossKind

Reader = Callable[[Any], Any]


def named_fields(batch: Any) -> dict[str, Any]:
    return {key: value for key, value in fields_of(batch).items() if isinstance(key, str)}


@dataclass(frozen=True)
class Readout:
    """How to read the logits, labels and lengths during a step. A `Reader` is a function of the prepared batch.

    Attributes:
        count: Reads the number of examples.
        logits: Where the logits are; None if the model has none.
        position: The logits' index, if the output is a tuple.
        are_probabilities: The tensor at `logits` has been through a softmax or a sigmoid.
        targets: The loss or comparison that has the targets as an argument. If None, `labels` reads the targets.
        target_side: Which of that call's two arguments they are.
        target_offset: Added to those targets, so that they number the classes as the logits do.
        has_decisions: The comparison's other argument is the step's own prediction, such as a thresholded score.
        labels: Reads the labels, or the field that the step derives them from. The sample is stratified by them.
        loss: The kind of loss that the logits go into, if one was seen.
        is_confirmed: The step's code or the user has shown that the logits predict these labels; it is not a guess.
        lengths: Reads the unpadded lengths, or a mask.
        padded_axis: The input's padded axis, counted from the end.
        metadata: Reads the fields that can be grouped by.
        reorders: The step or the model sorts the batch, or picks some of its examples.
        summarise: Reduces the logits, given the targets and their `ScoringCall.grid`, to a few tensors with a row per
            example. The observer then keeps those, and needs no copy of large logits.
        description: Says in words where the logits and labels come from, for the log.
    """

    count: Callable[[Any], int]
    logits: Location | None = None
    position: int = 0
    are_probabilities: bool = False
    targets: Location | None = None
    target_side: int = 1
    target_offset: int = 0
    has_decisions: bool = False
    labels: Reader | None = None
    loss: LossKind | None = None
    is_confirmed: bool = False
    lengths: Reader | None = None
    padded_axis: int = -1
    metadata: Callable[[Any], dict[str, Any]] = named_fields
    reorders: bool = False
    summarise: Callable[[Tensor, Any, tuple[int, ...] | None], tuple[Tensor, ...]] | None = None
    description: str = ""


def logits_in(output: Any, position: int = 0) -> Tensor | None:
    """Finds the logits in a model's output, which may be a tensor, a tuple, a dict or an object with fields."""
    if isinstance(output, Tensor):
        return output
    fields = fields_of(output)
    logits = getattr(output, "logits", fields.get("logits", fields.get(position, fields.get("last_hidden_state"))))
    return logits if isinstance(logits, Tensor) else None
