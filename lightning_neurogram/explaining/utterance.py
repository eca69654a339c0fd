"""The activations of a speech model's layers at each frame of one utterance."""

from typing import Any

from torch import nn

from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.selection import LayerSpec
from lightning_neurogram.capture.observer import Focus, replayed
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.profiles import INPUT, UtteranceActivity
from lightning_neurogram.tasks.frames.bound import BoundFrames
from lightning_neurogram.tasks.frames.task import Frames


def utterance_activity(
    model: nn.Module,
    data: Any,
    layers: LayerSpec = None,
    task: Frames | None = None,
    class_names: list[str] | None = None,
) -> UtteranceActivity:
    """Records the activations of a speech model's layers at each frame of one utterance.

    `SharedSpace.animate` draws the result.

    Args:
        model: A model that takes a spectrogram and makes one prediction per frame. It is left as it was.
        data: A DataLoader, Dataset or DataModule. Its first utterance is used; pass a `Subset` for another.
        layers: As for `compute_profiles`.
        task: The keys of the batch and the blank. By default `Frames()`.
        class_names: The model's symbols in the order of its outputs, with the blank. By default the dataset's.

    Returns:
        An `UtteranceActivity`: the `spectrogram`, [bands, frames]; the activations of each of the `layers`,
        [frames, units]; and the symbol that is `predicted` at each frame, "" for the blank. Padding is left out.

    Raises:
        NeurogramError: If the model has no logits for each frame, or its input has no time axis.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from lightning_neurogram import utterance_activity
        >>> model = nn.Sequential(nn.Conv1d(8, 16, 3, stride=2, padding=1), nn.ReLU(), nn.Conv1d(16, 3, 1))
        >>> activity = utterance_activity(model, [{"features": torch.randn(8, 40)}], class_names=["-", "a", "b"])
        >>> activity.spectrogram.shape, activity.layers["1"].shape, len(activity.predicted)
        ((8, 20), (20, 16), 20)
    """
    with set_up_alone(model, data, task or Frames(), Request(layers, "predicted", class_names=class_names)) as ready:
        if (activity := first_utterance(ready)) is None:
            raise NeurogramError("Following an utterance needs the Frames task, and a model that takes a spectrogram.")
        return activity


def first_utterance(ready: SetUp) -> UtteranceActivity | None:
    """The activity during the first utterance of this rank's share of the sample. All ranks call it together.

    None if the task is not `Frames`, or the input has no time axis.
    """
    task = ready.task
    if not isinstance(task, BoundFrames) or task.input_layer is None:
        return None
    focus = Focus(task.readout, [task.input_layer, *(plan.layer for plan in ready.layers if plan.name != INPUT)])
    with isolated(ready.runner.model):
        forward = task.frame_pass(ready.sample.first(lambda batch: replayed(ready.runner, focus, batch)))
        frames = forward.valid[0].nonzero()[:, 0]
        found = {name: activity.values for name, activity in forward.at_frames(0 * frames, frames).items()}
        symbols = forward.logits[0, frames].argmax(1).tolist()
    names = ["" if number == task.task.blank else name for number, name in enumerate(task.symbols)]
    spectrogram = found.pop(INPUT).flatten(1).T.cpu().numpy()
    layers = {name: values.reshape(*values.shape[:2], -1).mean(2).cpu().numpy() for name, values in found.items()}
    return UtteranceActivity(spectrogram, layers, [names[symbol] for symbol in symbols])
