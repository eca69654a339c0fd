"""Krug's test of alignment: is the predicted phone annotated where the input's saliency peaks?"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture.alignment import peaks
from lightning_neurogram.capture.data.datasets import listed_attribute
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.profiler import Profiler
from lightning_neurogram.results.alignment_report import AlignmentReport, Placement
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.bound import PHONE, FrameObserver
from lightning_neurogram.tasks.frames.task import Frames


def evaluate_alignment(
    model: nn.Module, data: Any, task: Frames | None = None, class_names: list[str] | None = None, smoothing: int = 1
) -> AlignmentReport:
    """Over every frame that predicts a symbol, in utterances whose phones are annotated for each input step.

    Symbols and phones are matched by name. For a model of letters, see the report's `counts`.
    """
    task = replace(task or Frames(), windows=False)
    request = Request(INPUT, ["predicted", PHONE], class_names=class_names, options=Options(smoothing=smoothing))
    profiler = Profiler(Runner(model, task), data, request, Ranks())
    observer, symbols, phones = profiler.observer, profiler.info.class_names, profiler.info.metadata[PHONE]
    assert isinstance(observer, FrameObserver)
    if not (step_ms := task.step_ms or listed_attribute(profiler.sample.source.dataset, "step_ms")):
        raise NeurogramError("Offsets in milliseconds need the time between two input steps: Frames(step_ms=...).")
    as_phone = np.array([phones.index(name) if name in phones else -2 for name in symbols])
    taps, track, found = Taps(model, [profiler.plan.layers[0].layer], {INPUT}), observer.tracks[INPUT], []
    with isolated(model, data, Ranks()), taps.attached(), torch.no_grad():
        for forward, rows, frames, examples in observer.frames(taps, lambda: None):
            annotation = observer.task.annotation(forward.batch)
            if annotation.shape[1] != forward.activations[INPUT].shape[2 + track.axis]:
                raise NeurogramError("To evaluate alignment, the phones must be annotated for each step of the input.")
            numbers = frame_labels.hard(annotation, torch.arange(annotation.shape[1], device=rows.device))
            spoken = (examples.predicted < len(symbols)) & (numbers >= 0).any(1)[rows]
            rows, frames, predicted = rows[spoken], frames[spoken], examples.predicted[spoken]
            for part in forward.in_rounds(rows, frames):
                window = forward.windows(rows[part], frames[part])[INPUT]
                assert window.saliency is not None
                peak = (
                    track.steps(frames[part])[:, 0] + peaks(window.saliency.sum(1), window.valid, smoothing)[0][:, -1]
                )
                lines, symbol = numbers[rows[part]].cpu().numpy(), predicted[part].cpu().numpy()
                places = (
                    _placement(lines, at.cpu().numpy(), as_phone[symbol]) for at in (track.centres(frames[part]), peak)
                )
                found.append(np.column_stack([symbol, *places]))
    if not found:
        raise NeurogramError(
            "The model predicts only blanks on the annotated utterances, so there is nothing to align."
        )
    table = np.concatenate(found)
    unaligned, aligned = (Placement(table[:, column].astype(int), table[:, column + 1] * step_ms) for column in (1, 3))
    return AlignmentReport(symbols, phones, table[:, 0].astype(int), unaligned, aligned)


def _placement(annotations: np.ndarray, steps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[frames, 2]: the phone at each frame's step, and the steps from there to the nearest `wanted` one."""
    steps = steps.clip(0, annotations.shape[1] - 1)
    distances = np.where(annotations == wanted[:, None], abs(np.arange(annotations.shape[1]) - steps[:, None]), np.inf)
    return np.column_stack([annotations[np.arange(len(steps)), steps], distances.min(1)])
