"""The task for models that emit one prediction per frame."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import nn

from lightning_neurogram.capture.data.batches import Key, check_keys, fields_of, first_of
from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification
from lightning_neurogram.tasks.guessing import LENGTH_NAMES, TARGET_NAMES


@dataclass(frozen=True)
class Frames(Classification):
    """One prediction per frame, on padded batches. An example is a frame. Keys are as in `Classification`.

    For a model that needs other code to run, subclass this and override `forward`, `targets` or `lengths`.

    Args:
        blank: The CTC blank, unless the step's loss names another; the targets are then transcripts.
            None if the targets are one label per frame.
        target_length: The key of the transcripts' lengths. Without one, blanks and negative numbers are padding.
        phones: The key of the annotated phones, over each utterance's time: numbers (negative for none), or
            weights with a last axis of phones.
        phone_names: By default the dataset's `phone_names`, or else numbers.
        windows: Align and mask the receptive fields of a sample of frames, as Krug does, at the cost of several
            backward passes. Otherwise every frame counts, by itself, in one forward pass, as in SCAN.
        utterances: Replay this many for each snapshot. By default all of a validation are watched, and 100 replayed.
        step_ms: The time between two steps of the input; by default the dataset's `step_ms`.
        band_hz: The frequency of each band of the input; by default the dataset's `band_hz`.
    """

    multilabel: bool | None = field(default=False, init=False)
    blank: int | None = 0
    target_length: Key | None = None
    phones: Key | None = None
    phone_names: list[str] | None = None
    windows: bool = False
    utterances: int | None = None
    step_ms: float | None = None
    band_hz: list[float] | None = None

    def fitted_to(self, model: nn.Module, batch: Any) -> Self:
        return Classification.fitted_to(self.with_named_keys(batch), model, batch)

    def with_named_keys(self, batch: Any) -> Self:
        """A copy with the keys that the batch alone tells."""
        if self.utterances is not None:
            check_count("utterances", self.utterances)
        check_keys(batch, self.target, self.length, self.target_length, self.phones)
        fields, fitted = fields_of(batch), self
        if self.target is None and self.length is None and set(fields) == {0, 1, 2, 3} and fields[1].ndim == 2:
            fitted = replace(self, target=1, length=2, target_length=3)  # The order of CTCLoss's arguments.
        if fitted.target_length is None:
            fitted = replace(fitted, target_length=first_of(("target_lengths", "label_lengths"), fields))
        if fitted.phones is None:
            fitted = replace(fitted, phones=first_of(("phones", "phone"), fields))
        if fitted.target is None:
            fitted = replace(fitted, target=first_of(TARGET_NAMES, fields))
        return replace(fitted, length=first_of(LENGTH_NAMES, fields)) if fitted.length is None else fitted

    def target_lengths(self, batch: Any) -> Any:
        return None if self.target_length is None else fields_of(batch)[self.target_length]

    def annotation(self, batch: Any) -> Any:
        return None if self.phones is None else fields_of(batch)[self.phones]
