"""The task that users pass for a model that makes one prediction per frame."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import nn

from lightning_neurogram.capture.data.batches import Key, check_keys, fields_of, first_of
from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification
from lightning_neurogram.tasks.guessing import LENGTH_NAMES, TARGET_NAMES


@dataclass(frozen=True)
class Frames(Classification):
    """The task of a model that makes one prediction per frame of an utterance, such as a CTC speech recogniser.

    Neurogram picks it when the step computes a CTC loss. Each frame then counts as an example, and padding is left
    out. With transcripts, a frame's label is its symbol in their forced alignment, which needs torchaudio. With
    `phones`, the groupings "phone" and "soft_phone" are available too.

    If the model needs other code to run, subclass this and override `forward`, `targets` or `lengths`.

    Args:
        inputs: As in `Classification`.
        target: The key of the transcripts, padded or concatenated as for `nn.CTCLoss`. With `blank=None`, that of the
            labels over time, [utterances, steps].
        length: The key of each utterance's unpadded length in input steps, or of a mask that is false on padding.
        blank: The number of the CTC blank. The default gives way to that of the step's loss, or to a Hugging Face
            model's padding token. None if the model has no blank and the targets are one label per frame.
        target_length: The key of the transcripts' lengths. Without one, blanks and negative numbers are padding.
        phones: The key of the annotated phones: numbers, [utterances, steps], negative where there is none; or
            weights, [utterances, steps, phones]. By default the field "phones" or "phone".
        phone_names: In the order of their numbers. By default the dataset's `phone_names`, or else the numbers.
        windows: If true, profile the whole receptive field of a sample of frames, aligned by saliency. That takes
            several backward passes per batch. If false, profile every frame at its centre, in one forward pass.
        utterances: Replay this many for each snapshot. By default all those of a validation are watched, and 100 are
            replayed at other times.
        step_ms: The milliseconds between two steps of the input. By default the dataset's `step_ms`.
        band_hz: The frequency of each band of the input, to label spectrograms. By default the dataset's `band_hz`.

    Raises:
        NeurogramError: If `utterances` is not a positive whole number.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from lightning_neurogram import Frames, compute_profiles
        >>> model = nn.Sequential(nn.Conv1d(8, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, 2, 1))
        >>> labels = torch.tensor([0] * 10 + [1] * 30)
        >>> utterances = [{"features": torch.randn(8, 40), "labels": labels} for _ in range(5)]
        >>> profiles = compute_profiles(model, utterances, task=Frames(blank=None), class_names=["silence", "speech"])
        >>> profiles.groups, profiles.counts.tolist()  # Of frames.
        (['silence', 'speech'], [50, 150])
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

    def __post_init__(self) -> None:
        if self.utterances is not None:
            check_count("utterances", self.utterances)

    def _with_guessed_keys(self, model: nn.Module, batch: Any) -> Self:
        return Classification._with_guessed_keys(self._with_keys_from_batch(batch), model, batch)

    def _with_keys_from_batch(self, batch: Any) -> Self:
        """A copy whose missing keys are guessed from the batch alone: from its field names, or its order."""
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
        """Returns the `target_length` of `batch`, or None if there is no such key."""
        return None if self.target_length is None else fields_of(batch)[self.target_length]

    def annotation(self, batch: Any) -> Any:
        """Returns the `phones` of `batch`, or None if there is no such key."""
        return None if self.phones is None else fields_of(batch)[self.phones]
