"""One batch of utterances after its forward pass: the frames' logits, labels and activations."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.geometry import Track
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.task import Frames


class FramePass:
    """Methods that take `rows` and `frames` work on a list of frames: each one's utterance, and its number in that.

    Args:
        axes: The permutation that brings the observer's logits into the order [utterances, symbols, frames].
        tracks: By layer, which of its steps each frame depends on. These steps are the frame's window.

    Attributes:
        logits: [utterances, frames, symbols], detached.
        valid: [utterances, frames]; false on padding.
        activations: By layer, [utterances, units, *positions].
    """

    def __init__(self, observer: Observer, task: Frames, axes: tuple[int, ...], tracks: Mapping[str, Track]) -> None:
        self.task, self.observer, self.batch, self.tracks = task, observer, observer.batch, tracks
        if observer.logits is None or observer.logits.ndim != 3 or observer.logits.shape[axes[0]] != observer.examples:
            raise NeurogramError("The model did not give logits for each frame, as it did for the first batch")
        with torch.enable_grad():
            self._logits_with_graph = observer.logits.permute(axes).transpose(1, 2)
        self.logits = self._logits_with_graph.detach()
        self.activations = {name: activity.values for name, activity in observer.activity.items()}
        valid: Tensor | None
        if observer.loss is not None:
            counts = torch.as_tensor(observer.loss.frames).to(self.logits.device).reshape(-1, 1)
            valid = torch.arange(self.logits.shape[1], device=counts.device) < counts
        else:
            valid = valid_positions(observer.lengths, self.logits.mT, observer.input, tracks.get(INPUT))
        self.valid = torch.ones_like(self.logits[..., 0], dtype=torch.bool) if valid is None else valid

    @cached_property
    def transcripts(self) -> list[Tensor]:
        loss, blank = self.observer.loss, self.task.blank
        assert self.observer.targets is not None
        lengths = self.task.target_lengths(self.batch) if loss is None else loss.target_lengths
        return frame_labels.transcripts_of(self.observer.targets, lengths, blank or 0)

    @cached_property
    def labels(self) -> Tensor:
        """[utterances, frames]: the symbol that each frame should predict; -1 for none."""
        targets, blank = self.observer.targets, self.task.blank
        if targets is None:
            return torch.full_like(self.valid, -1, dtype=torch.long)
        if blank is None:
            labels = frame_labels.labels_at(targets, self.steps_in(targets)[0])
            frame_labels.check_symbols(labels, self.logits.shape[2])
            return labels
        return frame_labels.forced_alignment(self.logits, self.valid.sum(1), self.transcripts, blank)

    def edits_and_symbols(self) -> Tensor:
        """For CTC, [utterances, 2]: the edits from the greedy decoding to the transcript, and the latter's length."""
        pairs = []
        for path, valid, said in zip(self.logits.argmax(2).cpu(), self.valid.cpu(), self.transcripts, strict=True):
            heard = path[valid].unique_consecutive().numpy()
            pairs.append((frame_labels.edit_distance(said.numpy(), heard[heard != self.task.blank]), len(said)))
        return torch.tensor(pairs, dtype=torch.float32, device=self.logits.device)

    def steps_in(self, annotation: Tensor) -> tuple[Tensor, float]:
        """The step of an annotation over time at which each frame is centred, and the annotation's steps per frame."""
        steps, frames, track = annotation.shape[1], self.logits.shape[1], self.tracks.get(INPUT)
        given = self.observer.input
        if track is None or steps == frames or given is None or steps not in given.shape[1:]:
            track = Track.from_sizes((steps,), frames)
        return track.centres(torch.arange(frames, device=self.logits.device)), track.rate

    def at_frames(self, rows: Tensor, frames: Tensor) -> dict[str, Activity]:
        """By layer, the activations at the centre of each frame's window."""
        return {name: Activity(self._at_centres(name, rows, frames)) for name in self.activations}

    def windows(self, rows: Tensor, frames: Tensor) -> dict[str, Activity]:
        """By layer, the activations and the saliency over each frame's window.

        One backward pass gives all the saliency, so the windows must not overlap: see `non_overlapping_sets`.
        """
        saliency, activity = self.saliency(rows, frames), {}
        last_frames = self.valid.sum(1)[rows] - 1
        for name, values in self.activations.items():
            track = self.tracks[name]
            steps, length = track.steps(frames), values.shape[2 + track.axis]
            ends = length - (self.valid.shape[1] - 1 - last_frames) * track.rate
            cut = partial(_cut, axis=track.axis, rows=rows, steps=steps.clamp(0, length - 1))
            window = cut(values)
            inside = ((steps >= 0) & (steps < ends[:, None])).view(len(rows), *[1] * (window.ndim - 3), -1)
            own_saliency = cut(saliency[name]) if name in saliency else None
            positive = Activity(self._at_centres(name, rows, frames)).pooled().positive
            activity[name] = Activity(window, own_saliency, inside.expand_as(window[:, 0]), positive)
        return activity

    def saliency(self, rows: Tensor, frames: Tensor, scale: float = 1) -> dict[str, Tensor]:
        """By layer, the absolute gradient of the sum of these frames' highest logits, times `scale`."""
        with torch.enable_grad():
            score = self._logits_with_graph[rows, frames, self.logits[rows, frames].argmax(1)].sum() * scale
        return self.observer.saliency(score, keep_graph=True)

    def non_overlapping_sets(self, rows: Tensor, frames: Tensor) -> Iterator[Tensor]:
        """Splits frames, given in order, into the fewest sets in which no windows overlap, and yields their indices."""
        tracks = [self.tracks[name] for name in self.observer.focus.salient]
        gap = max((track.width / track.rate if track.bounded else np.inf for track in tracks), default=0)
        set_numbers = []
        latest: dict[int, list[int]] = {}  # By utterance, the last frame that each set has of it.
        for row, frame in zip(rows.tolist(), frames.tolist(), strict=True):
            ends = latest.setdefault(row, [])
            number = next((number for number, last in enumerate(ends) if frame - last >= gap), len(ends))
            ends[number : number + 1] = [frame]  # This appends if the set is new.
            set_numbers.append(number)
        for number in sorted(set(set_numbers)):
            yield torch.as_tensor(np.flatnonzero(np.equal(set_numbers, number)), device=rows.device)

    def _at_centres(self, name: str, rows: Tensor, frames: Tensor) -> Tensor:
        values, track = self.activations[name], self.tracks[name]
        return values.movedim(2 + track.axis, 1)[rows, track.centres(frames).clamp(0, values.shape[2 + track.axis] - 1)]


def _cut(tensor: Tensor, axis: int, rows: Tensor, steps: Tensor) -> Tensor:
    """Takes each frame's `steps` along the time `axis`: [frames, units, *other positions, window]."""
    return tensor.movedim(2 + axis, 1)[rows[:, None], steps].movedim(1, -1)
