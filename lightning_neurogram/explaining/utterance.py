"""What a frame model's layers do during one utterance."""

from typing import Any

import torch
from torch import nn

from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.selection import LayerSpec
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.profiler import Profiler
from lightning_neurogram.results.profiles import INPUT, UtteranceActivity
from lightning_neurogram.tasks.frames.bound import FrameObserver
from lightning_neurogram.tasks.frames.task import Frames


def utterance_activity(
    model: nn.Module,
    data: Any,
    layers: LayerSpec = None,
    task: Frames | None = None,
    class_names: list[str] | None = None,
) -> UtteranceActivity:
    """For the first utterance of `data`; pass a `Subset` for another. `SharedSpace.animate` draws it."""
    request = Request(layers, "predicted", class_names=class_names)
    return first_utterance(Profiler(Runner(model, task or Frames()), data, request, Ranks()))


def first_utterance(profiler: Profiler) -> UtteranceActivity:
    """Of this rank's share; it involves no other rank."""
    observer = profiler.observer
    if not isinstance(observer, FrameObserver) or INPUT not in observer.tracks:
        raise NeurogramError("Following an utterance needs the Frames task, and a model that takes a spectrogram.")
    taps = Taps(profiler.model, [layer for layer in observer.trial.layers if layer.name in observer.tracks], ())
    with isolated(profiler.model, observer.sample.source.loader, Ranks()), taps.attached(), torch.no_grad():
        _, forward = next(observer.passes(taps, lambda: None))
        frames = forward.valid[0].nonzero()[:, 0]
        found = {name: activity.values for name, activity in forward.at_frames(0 * frames, frames).items()}
        symbols = forward.logits[0, frames].argmax(1).tolist()
    names, blank = list(profiler.info.class_names), observer.task.blank
    names = names if blank is None else [*names[:blank], "", *names[blank:]]
    spectrogram = found.pop(INPUT).flatten(1).T.cpu().numpy()
    layers = {name: values.reshape(*values.shape[:2], -1).mean(2).cpu().numpy() for name, values in found.items()}
    return UtteranceActivity(spectrogram, layers, [names[symbol] for symbol in symbols])
