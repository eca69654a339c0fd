"""How well a model does on a sample."""

from dataclasses import replace

import torch
from torch import nn

from lightning_neurogram.capture.groups.examples import Examples, Members
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.errors import NeurogramError, require
from lightning_neurogram.tasks.frames.bound import FrameObserver
from lightning_neurogram.tasks.frames.labels import transcripts_of


def accuracy(model: nn.Module, observer: Observer) -> float:
    """The share of examples, frames or (multi-label) decisions that are right; for CTC, one less the error rate."""
    if not observer.labelled:
        raise NeurogramError("Measuring the cost of pruning needs labels, and the held-out data has none.")
    original, observer.runner = observer.runner, replace(observer.runner, model=model)
    taps = Taps(model, [], ())
    try:
        with taps.attached(), torch.no_grad():
            if isinstance(observer, FrameObserver) and observer.task.blank is not None:
                return _transcribed(observer, taps)
            right, total = sum(_tally(examples) for examples, _ in observer.observe(taps, lambda: None))  # type: ignore[misc]
            return float(right / total)
    finally:
        observer.runner = original


def _tally(examples: Examples) -> torch.Tensor:
    _, right, labelled = examples.judge(Members.of(examples.predicted))
    if examples.multilabel and examples.targets is not None:
        right = ((examples.probabilities > 0.5) == (examples.targets > 0.5)).float().mean(1)
    return torch.stack([(examples.weights * right).sum(), (examples.weights * labelled).sum()])


def _transcribed(observer: FrameObserver, taps: Taps) -> float:
    distance, task = require("torchaudio.functional", "speech").edit_distance, observer.task
    errors = symbols = 0
    for _, forward in observer.passes(taps, lambda: None):
        said = transcripts_of(task.targets(forward.batch), task.target_lengths(forward.batch), task.blank or 0)
        for transcript, path, valid in zip(said, forward.logits.argmax(2), forward.valid, strict=True):
            heard = path[valid].unique_consecutive()
            errors += distance(transcript.tolist(), heard[heard != task.blank].tolist())
            symbols += len(transcript)
    return 1 - errors / symbols
