"""The label of each output frame: from a transcript by forced alignment, or from an annotation over time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.errors import NeurogramError, require


def transcripts_of(targets: Tensor, lengths: Any, blank: int) -> list[Tensor]:
    """Each utterance's symbols without padding, from targets that are padded or concatenated as for `ctc_loss`."""
    if lengths is None and targets.ndim == 1:
        raise NeurogramError("Transcripts laid end to end need their lengths: name them in Frames(target_length=...).")
    targets = targets.long().cpu()
    lengths = [targets.shape[1]] * len(targets) if lengths is None else torch.as_tensor(lengths).tolist()
    rows = targets.split(lengths) if targets.ndim == 1 else [row[:n] for row, n in zip(targets, lengths, strict=True)]
    return [row[(row >= 0) & (row != blank)] for row in rows]


def forced_alignment(logits: Tensor, frames: Tensor, transcripts: list[Tensor], blank: int) -> Tensor:
    """[utterances, frames]: the symbol at each frame on the likeliest CTC path that spells the transcript.

    `frames` has each utterance's number of frames. Padding is -1, as is an utterance that is too short for its text.
    """
    align = require("torchaudio.functional", "speech").forced_align
    log_probabilities, labels = logits.log_softmax(2).cpu(), torch.full(logits.shape[:2], -1)
    for row, (transcript, count) in enumerate(zip(transcripts, frames.tolist(), strict=True)):
        check_symbols(transcript, logits.shape[2])
        needed = len(transcript) + int((transcript[1:] == transcript[:-1]).sum())  # A blank separates repeats.
        if 0 < needed <= count and not log_probabilities[row, :count].isnan().any():
            paths, _ = align(log_probabilities[None, row, :count].contiguous(), transcript[None], blank=blank)
            labels[row, :count] = paths[0]
    return labels.to(logits.device)


def edit_distance(said: np.ndarray, heard: np.ndarray) -> int:
    """Levenshtein's, a row at a time. torchaudio's loops over every pair of symbols, too slowly for each validation."""
    steps = np.arange(len(heard) + 1)
    row = steps
    for symbol in said:
        without_insertions = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (heard != symbol))])
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


def check_symbols(labels: Tensor, symbols: int) -> None:
    if labels.numel() and labels.max() >= symbols:
        raise NeurogramError(f"The held-out data has the symbol {int(labels.max())}, but there are only {symbols}.")


def labels_at(annotation: Tensor, steps: Tensor) -> Tensor:
    """[utterances, len(steps)]: the annotated number at each step, or the one with the most weight; -1 for none."""
    picked = annotation[:, steps.clamp(0, annotation.shape[1] - 1)]
    return picked.long().clamp(min=-1) if picked.ndim == 2 else picked.argmax(2).masked_fill(picked.sum(2) <= 0, -1)


def soft_labels_at(annotation: Tensor, steps: Tensor, rate: float, count: int) -> Tensor:
    """[utterances, len(steps), count]: the weight of each of `count` labels at each step.

    An annotation of numbers gives their shares of three frames around the step. A frame is `rate` steps long.
    """
    if annotation.ndim == 3:
        return annotation[:, steps.clamp(0, annotation.shape[1] - 1)].float()
    reach = max(round(1.5 * rate - 0.5), 1)
    nearby = torch.stack([labels_at(annotation, steps + offset) for offset in range(-reach, reach + 1)])
    return F.one_hot(nearby + 1, count + 1)[..., 1:].float().mean(0)
