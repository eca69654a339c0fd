"""What a frame model's layers do during one utterance."""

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
    """For the first utterance of `data`; pass a `Subset` for another. `SharedSpace.animate` draws it."""
    with set_up_alone(model, data, task or Frames(), Request(layers, "predicted", class_names=class_names)) as ready:
        if (activity := first_utterance(ready)) is None:
            raise NeurogramError("Following an utterance needs the Frames task, and a model that takes a spectrogram.")
        return activity


def first_utterance(ready: SetUp) -> UtteranceActivity | None:
    """Of each rank's share, on all ranks together. None for a model that has no utterances."""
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
