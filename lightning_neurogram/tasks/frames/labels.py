"""What each output frame should have said: from a transcript, or from an annotation over time."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.errors import NeurogramError, require


def transcripts_of(targets: Tensor, lengths: Any, blank: int) -> list[Tensor]:
    """From [utterances, longest], or from all of them end to end; without padding."""
    if lengths is None and targets.ndim == 1:
        raise NeurogramError("Transcripts laid end to end need their lengths: name them in Frames(target_length=...).")
    targets = targets.long().cpu()
    lengths = [targets.shape[1]] * len(targets) if lengths is None else torch.as_tensor(lengths).tolist()
    rows = targets.split(lengths) if targets.ndim == 1 else [row[:n] for row, n in zip(targets, lengths, strict=True)]
    return [row[(row >= 0) & (row != blank)] for row in rows]


def forced_alignment(logits: Tensor, frames: Tensor, transcripts: list[Tensor], blank: int) -> Tensor:
    """[utterances, frames]: the likeliest path that spells each transcript in its `frames`; -1 where none can."""
    align = require("torchaudio.functional", "speech").forced_align
    log_probabilities, labels = logits.log_softmax(2).cpu(), torch.full(logits.shape[:2], -1)
    for row, (transcript, count) in enumerate(zip(transcripts, frames.tolist(), strict=True)):
        check_symbols(transcript, logits.shape[2])
        needed = len(transcript) + int((transcript[1:] == transcript[:-1]).sum())
        if 0 < needed <= count and not log_probabilities[row, :count].isnan().any():
            labels[row, :count] = align(
                log_probabilities[None, row, :count].contiguous(), transcript[None], blank=blank
            )[0][0]
    return labels.to(logits.device)


def check_symbols(labels: Tensor, symbols: int) -> None:
    if labels.numel() and labels.max() >= symbols:
        raise NeurogramError(f"The held-out data has the symbol {int(labels.max())}, but there are only {symbols}.")


def hard(annotation: Tensor, steps: Tensor) -> Tensor:
    """[utterances, len(steps)]: the annotated number at each step, -1 for none."""
    picked = annotation[:, steps.clamp(0, annotation.shape[1] - 1)]
    return picked.long().clamp(min=-1) if picked.ndim == 2 else picked.argmax(2).masked_fill(picked.sum(2) <= 0, -1)


def soft(annotation: Tensor, steps: Tensor, rate: float, count: int) -> Tensor:
    """[utterances, len(steps), count]: given weights, or else each number's share of a frame and its two neighbours."""
    if annotation.ndim == 3:
        return annotation[:, steps.clamp(0, annotation.shape[1] - 1)].float()
    reach = max(round(1.5 * rate - 0.5), 1)
    nearby = torch.stack([hard(annotation, steps + offset) for offset in range(-reach, reach + 1)])
    return F.one_hot(nearby + 1, count + 1)[..., 1:].float().mean(0)
