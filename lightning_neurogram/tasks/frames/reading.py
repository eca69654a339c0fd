"""Finds a speech model's logits, transcripts and blank in a trial: from its CTC loss, or else from its output."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor, nn

from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.frames.task import Frames
from lightning_neurogram.tasks.trial import Output, Trial


class FrameReading(NamedTuple):
    """What a trial shows of a speech model.

    Attributes:
        task: With its keys filled in, and a `blank` that is not negative.
        logits: The trial's.
        axes: The permutation that brings the logits into the order [utterances, symbols, frames].
    """

    task: Frames
    readout: Readout
    logits: Tensor
    axes: tuple[int, ...]


def read_frames(trial: Trial, given: Frames | None) -> FrameReading | None:
    """None if the trial shows no speech model. `given` is the user's task, if they passed one."""
    losses = (call for call in trial.seen.calls if call.loss == "ctc" and call.predictions.ndim == 3)
    loss = next(losses, None) if trial.route != "forward" else None
    if given is None and loss is None:
        return None
    given = given or Frames()
    task = trial.task_with_keys(None) or given._with_keys_from_batch(trial.content)
    readout = Readout(
        trial.example_counter(),
        labels=task.targets,
        lengths=task.lengths,
        metadata=task.metadata,
        reorders=trial.seen.reorders,
        is_confirmed=True,
    )
    axes: tuple[int, ...]
    blank: int | None
    if loss is not None and given.blank is not None:
        logits, axes, blank = loss.predictions, (1, 2, 0), given.blank or loss.blank
        described = f"{trial.route}, with the transcripts of its ctc_loss"
        readout = replace(readout, logits=loss.location, targets=loss.location, loss="ctc", description=described)
    else:
        (location, position, logits), axes = _output_with_frames(trial)
        if task.target is None and trial.route != "forward" and type(task).targets is Frames.targets:
            return None  # `forward` is tried next, whose signature may tell which part of the batch is the targets.
        readout = replace(readout, logits=location, position=position, description=trial.route)
        blank = _configured_blank(trial.runner.model) if task.blank == 0 else task.blank
    symbols = logits.shape[axes[1]]
    if blank is not None and not -symbols <= blank < symbols:
        raise NeurogramError(f"The blank is symbol {blank}, but the model has {symbols} symbols.")
    return FrameReading(replace(task, blank=None if blank is None else blank % symbols), readout, logits, axes)


def _output_with_frames(trial: Trial) -> tuple[Output, tuple[int, ...]]:
    """The last output with three axes, and their permutation."""
    outputs = trial.outputs()
    for output in reversed(outputs):
        if (axes := trial.seen.axes_of(output.tensor)) is not None and len(axes) == 3:
            return output, axes
    raise NeurogramError(
        f"Frames needs logits for each utterance, frame and symbol, and for {trial.examples} utterances the model's "
        f"output has the shape {list(outputs[-1].tensor.shape) if outputs else None}."
    )


def _configured_blank(model: nn.Module) -> int:
    """The padding token of a Hugging Face CTC model, which is its blank; 0 for any other model."""
    configs = (getattr(module, "config", None) for module in model.modules() if "CTC" in type(module).__name__)
    return next((getattr(config, "pad_token_id", None) or 0 for config in configs), 0)
