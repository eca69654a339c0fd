"""Tests alignment by saliency on a speech model: is the predicted phone annotated where the input's saliency peaks?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture.alignment import peaks
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.observer import Focus, replayed
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.alignment_report import AlignmentReport, Placement
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.bound import PHONE, BoundFrames, frames_in
from lightning_neurogram.tasks.frames.task import Frames


def evaluate_alignment(
    model: nn.Module, data: Any, task: Frames | None = None, class_names: list[str] | None = None, smoothing: int = 1
) -> AlignmentReport:
    """Measures whether saliency finds the sound that a speech model's prediction is about.

    For each frame that predicts a symbol other than the blank, it looks up the annotated phone at two points of the
    input: the centre of the frame's receptive field, and the peak of its saliency. Alignment helps if the predicted
    symbol is found at the peak more often. Symbols and phones are matched by name, so for a model of letters only the
    report's `counts` are meaningful.

    Args:
        model: A model that makes one prediction per frame. It is left as it was.
        data: A DataLoader, Dataset or DataModule whose batches have the phone of each input step, [utterances, steps].
        task: The keys of the batch, the `phone_names`, `step_ms`, and how many `utterances` to use (100 by default).
            By default the phones are the field "phones", and their names and `step_ms` attributes of the dataset.
        class_names: The model's symbols in the order of its outputs, with the blank. By default the dataset's.
        smoothing: The number of input steps over which saliency is averaged before its peak is taken.

    Returns:
        An `AlignmentReport`, with the figures at the centres as `unaligned` and those at the peaks as `aligned`.

    Raises:
        NeurogramError: If phones are not annotated for each input step, `step_ms` is unknown, or the model predicts
            only blanks.

    Example:
        This model sees five steps, and predicts the phone of the last one and not of the middle one.

        >>> import torch
        >>> from torch import nn
        >>> from lightning_neurogram import Frames, evaluate_alignment
        >>> model = nn.Sequential(nn.Conv1d(2, 2, 5, bias=False))
        >>> model[0].weight.data = torch.eye(2)[..., None] * torch.tensor([0.1, 0.1, 0.1, 0.1, 1.0])
        >>> phones = torch.arange(44) // 4 % 2
        >>> data = [{"features": torch.eye(2)[:, phones], "phones": phones}] * 3
        >>> task = Frames(blank=None, phone_names=["aa", "s"], step_ms=10)
        >>> report = evaluate_alignment(model, data, task, class_names=["aa", "s"])
        >>> report.unaligned.exact, report.aligned.exact
        (0.5, 1.0)
    """
    task = replace(task or Frames(), windows=False)
    request = Request(INPUT, ["predicted", PHONE], class_names=class_names, options=Options(smoothing=smoothing))
    with set_up_alone(model, data, task, request) as ready:
        assert isinstance(ready.task, BoundFrames)
        symbols, phones = ready.groups.info.class_names, ready.groups.info.metadata[PHONE]
        if not (step_ms := ready.task.spectrogram and ready.task.spectrogram.step_ms):
            raise NeurogramError("Offsets in milliseconds need the time between two input steps: Frames(step_ms=...).")
        # A symbol that is no phone gets -2, since -1 would match the steps without an annotation.
        as_phone = np.array([phones.index(name) if name in phones else -2 for name in symbols])
        tables = ready.sample.map(lambda batch: list(_placements(ready, batch, as_phone)))
    found = [table for of_batch in tables for table in of_batch]
    if not found:
        raise NeurogramError(
            "The model predicts only blanks on the annotated utterances, so there is nothing to align."
        )
    table = np.concatenate(found)
    unaligned, aligned = (Placement(table[:, column].astype(int), table[:, column + 1] * step_ms) for column in (1, 3))
    return AlignmentReport(symbols, phones, table[:, 0].astype(int), unaligned, aligned)


def _placements(ready: SetUp, batch: Batch, as_phone: np.ndarray) -> Iterator[np.ndarray]:
    """Yields [frames, 5]: the predicted symbol, and `_placement` at the window's centre and at its saliency peak."""
    task, smoothing = ready.task, ready.request.options.smoothing
    assert isinstance(task, BoundFrames)
    track, focus = task.tracks[INPUT], Focus(task.readout, [ready.layers[0].layer], {INPUT})
    forward = task.frame_pass(replayed(ready.runner, focus, batch))
    annotation = task.task.annotation(forward.batch)
    if annotation.shape[1] != forward.activations[INPUT].shape[2 + track.axis]:
        raise NeurogramError("To evaluate alignment, the phones must be annotated for each step of the input.")
    columns = task.columns_of(ready.sample, batch)
    rows, frames = frames_in(forward, columns)
    predicted = task.examples(forward, columns, rows, frames).predicted
    numbers = frame_labels.labels_at(annotation, torch.arange(annotation.shape[1], device=rows.device))
    spoken = (predicted < len(as_phone)) & (numbers >= 0).any(1)[rows]
    rows, frames, predicted = rows[spoken], frames[spoken], predicted[spoken]
    for part in forward.non_overlapping_sets(rows, frames):
        window = forward.windows(rows[part], frames[part])[INPUT]
        assert window.saliency is not None
        peak = track.steps(frames[part])[:, 0] + peaks(window.saliency.sum(1), window.valid, smoothing)[0][:, -1]
        lines, symbol = numbers[rows[part]].cpu().numpy(), predicted[part].cpu().numpy()
        places = (_placement(lines, at.cpu().numpy(), as_phone[symbol]) for at in (track.centres(frames[part]), peak))
        yield np.column_stack([symbol, *places])


def _placement(annotations: np.ndarray, steps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[frames, 2]: the phone at each frame's step, and the distance in steps to the nearest `wanted` phone."""
    steps = steps.clip(0, annotations.shape[1] - 1)
    distances = np.where(annotations == wanted[:, None], abs(np.arange(annotations.shape[1]) - steps[:, None]), np.inf)
    return np.column_stack([annotations[np.arange(len(steps)), steps], distances.min(1)])
