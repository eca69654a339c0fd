"""Where a batch and a pass over it hold the predictions, the labels and the padding."""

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
    """Readers are functions of the prepared batch.

    Attributes:
        count: Reads the number of examples.
        logits: None if the model has none.
        position: Of the logits, in an output that is a tuple.
        are_probabilities: What stands at `logits` has been through a softmax or a sigmoid.
        targets: A loss, or a comparison, with the labels on its side `target_side`. If None, `labels` are the targets.
        target_offset: Makes the comparison's labels count as the logits do.
        has_decisions: The comparison's other side is a prediction by a rule of the step's own, such as a threshold.
        labels: Reads the labels, or what the step makes them from. The sample is even over them.
        loss: The kind of loss that the logits are for, if one was seen.
        is_confirmed: The step or the user says that these are the logits of these labels.
        lengths: Reads the unpadded lengths or a mask, along the input's `padded_axis`.
        reorders: The code sorts the batch, or picks some of its examples.
        summarise: Reduces the logits at once, with the targets and their `ScoringCall.grid`, to a few tensors with a
            row for each example. The observer then keeps those, and no copy of the logits.
        description: For the log.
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
    """Among whatever a model returns."""
    if isinstance(output, Tensor):
        return output
    fields = fields_of(output)
    logits = getattr(output, "logits", fields.get("logits", fields.get(position, fields.get("last_hidden_state"))))
    return logits if isinstance(logits, Tensor) else None
