"""Observes a model that makes one prediction per frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.alignment import Canvas
from lightning_neurogram.capture.data.choice import Choice, choose
from lightning_neurogram.capture.data.datasets import listed_attribute
from lightning_neurogram.capture.data.sample import Design
from lightning_neurogram.capture.data.sizes import WHOLE, Effort
from lightning_neurogram.capture.geometry import PROBE_DISTANCE, Track, strides_and_fields
from lightning_neurogram.capture.groups.examples import Examples, Members, SampleInfo
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.observer import Observation, Observer
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.errors import NeurogramError, require, shortlist
from lightning_neurogram.results.profiles import INPUT, Spectrogram
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.batch import FramePass
from lightning_neurogram.tasks.frames.task import Frames

PHONE, SOFT_PHONE = "phone", "soft_phone"


class FrameObserver(Observer):
    """A frame's place is its utterance's place times `longest`, plus its own number. A blank is the last class."""

    @property
    def task(self) -> Frames:
        assert isinstance(self.runner.task, Frames)
        return self.runner.task

    def design(self) -> Design:
        axes, batch, blank = self.trial.output_axes, self.trial.batch(), self.task.blank
        if axes is None or len(axes) != 3:
            raise NeurogramError(
                f"Frames needs logits for each utterance, frame and symbol, and for {self.trial.examples} utterances "
                f"the model's output has the shape {list(self.trial.logits.shape)}."
            )
        self._axes, self.classes = axes, self.trial.logits.shape[axes[1]]
        if blank is not None and not -self.classes <= blank < self.classes:
            raise NeurogramError(f"The blank is symbol {blank}, but the model has {self.classes} symbols.")
        self.runner = replace(
            self.runner, task=replace(self.task, blank=None if blank is None else blank % self.classes)
        )
        self.labelled = self.task.targets(batch) is not None
        if self.labelled and blank is not None:
            require("torchaudio", "speech")
        self._annotations = {chain(grouping)[-1].name for grouping in self.groupings} & {PHONE, SOFT_PHONE}
        if self._annotations and self.task.annotation(batch) is None:
            raise NeurogramError('Grouping by phone needs annotations: a batch field "phones", or Frames(phones=key).')
        return replace(self._metadata_design(None, None, self._annotations), total=self.task.utterances)

    def settle(self, choose_layers: Callable[[list[Layer]], list[Layer]]) -> list[Layer]:
        timed = [layer for layer in self.trial.layers if layer.size]
        layers = choose_layers(timed)
        probed = [layer for layer in timed if layer in layers or layer.name == INPUT]
        own = self.ranks.together(lambda: [self._measure(probed, batch) for _, batch in self.sample.extreme_batches()])
        found = [tracks for share in self.ranks.gather(own) for tracks in share]
        self.longest, self.tracks = max(
            found or [self._measure(probed, self.trial.raw_batch)], key=lambda pair: pair[0]
        )
        self._phone_names = self._find_phone_names() if self._annotations else []
        self._chosen: Choice | None = None
        return layers

    def info(self, layers: Sequence[Layer]) -> SampleInfo:
        info = super().info(layers)
        names = [name for number, name in enumerate(info.class_names) if number != self.task.blank]
        metadata = {**info.metadata, **dict.fromkeys(self._annotations, self._phone_names)}
        return replace(
            info, size=len(self.sample) * self.longest, class_names=names, metadata=metadata, independent=False
        )

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        track = self.tracks[layer.name]
        size = layer.size[: track.axis] + layer.size[track.axis + 1 :]
        moving: tuple[bool, ...] = (False,) * len(size)
        if self.task.windows:
            size, moving = (*size, track.width), (*moving, bool(align) and track.width > 1)
        spectrogram = self._spectrogram(layer) if layer.name == INPUT else None
        return LayerPlan(layer, Canvas(size, moving, size), mask and self.task.windows, spectrogram)

    def remarks(self) -> list[str]:
        how = "windows around a sample of frames" if self.task.windows else "every frame, unaligned and unmasked"
        if INPUT not in self.tracks or len(self.tracks) == 1:
            return [f"utterances give {how}"]
        fields = strides_and_fields({n: t for n, t in self.tracks.items() if n != INPUT}, self.tracks[INPUT])
        described = (f"{name} {stride:g}/{field or 'unbounded'}" for name, (stride, field) in fields.items())
        return [f"utterances give {how}; stride/receptive field: {shortlist(described)}"]

    def prepare(self, check: Callable[[], None]) -> None:
        """Which frames fall in which group depends on the model, so a first forward pass finds that out."""
        if self.task.windows:
            shares = self.ranks.gather(self.ranks.together(lambda: list(self._strata(check))))
            places, strata = map(np.concatenate, zip(*(pair for share in shares for pair in share), strict=True))
            options = self.request.options
            self._chosen = choose(places, strata, self.request.examples_per_group, options.max_examples, options.seed)

    def observe(self, taps: Taps, check: Callable[[], None], effort: Effort = WHOLE) -> Iterator[Observation]:
        for forward, rows, frames, examples in self.frames(taps, check):
            yield examples, (forward.windows if self.task.windows else forward.at_frames)(rows, frames)

    def passes(self, taps: Taps, check: Callable[[], None]) -> Iterator[tuple[np.ndarray, FramePass]]:
        for places, batch in self._prepared_batches(check):
            yield places, FramePass(self.runner, taps, batch, self._axes, self.tracks)

    def frames(self, taps: Taps, check: Callable[[], None]) -> Iterator[tuple[FramePass, Tensor, Tensor, Examples]]:
        """All frames of each batch or, for windows, the chosen ones in sets that can share a backward pass."""
        for places, forward in self.passes(taps, check):
            rows, frames = self._frames_of(forward, places)
            if self._chosen is None:
                yield forward, rows, frames, self._examples(forward, places, rows, frames)
                continue
            ids = places[rows.cpu().numpy()] * self.longest + frames.cpu().numpy()
            _, kept, at = np.intersect1d(ids, self._chosen.indices, return_indices=True)
            rows, frames, weights = rows[kept], frames[kept], forward.logits.new_tensor(self._chosen.weights[at])
            for part in forward.in_rounds(rows, frames):
                check()
                examples = self._examples(forward, places, rows[part], frames[part])
                yield forward, rows[part], frames[part], replace(examples, weights=examples.weights * weights[part])

    def layers_with_saliency(self, taps: Taps) -> set[str]:
        forward = FramePass(self.runner, taps, self.trial.batch(), self._axes, self.tracks)
        first = torch.zeros(1, dtype=torch.long, device=forward.logits.device)
        return set(forward.saliency(first, first))

    def _frames_of(self, forward: FramePass, places: np.ndarray) -> tuple[Tensor, Tensor]:
        sampled = torch.as_tensor(places >= 0, device=forward.valid.device)
        rows, frames = (forward.valid[:, : self.longest] & sampled[:, None]).nonzero(as_tuple=True)
        return rows, frames

    def _examples(self, forward: FramePass, places: np.ndarray, rows: Tensor, frames: Tensor) -> Examples:
        def per_utterance(column: np.ndarray) -> Tensor:
            return torch.as_tensor(column[places], device=rows.device)[rows]

        probabilities, labels = forward.logits[rows, frames].softmax(1), forward.labels[rows, frames]
        if (blank := self.task.blank) is not None:
            probabilities = torch.cat([probabilities[:, :blank], probabilities[:, blank:].roll(-1, 1)], 1)
            labels = torch.where(labels == blank, self.classes - 1, labels - (labels > blank).long())
        metadata = {name: per_utterance(codes) for name, (_, codes) in self.sample.metadata.items()}
        return Examples(
            places=per_utterance(np.arange(len(self.sample))) * self.longest + frames,
            weights=per_utterance(self.sample.choice.weights.astype(np.float32)),
            halves=per_utterance(self.sample.choice.halves.astype(np.float32)),  # Neighbouring frames are alike.
            probabilities=probabilities,
            labels=labels,
            targets=None,
            multilabel=False,
            metadata=metadata | {name: self._phones(name, forward)[rows, frames] for name in self._annotations},
            batch=forward.batch,
            has_blank=blank is not None,
        )

    def _phones(self, name: str, forward: FramePass) -> Tensor:
        annotation = self.task.annotation(forward.batch)
        steps, rate = forward.steps_in(annotation)
        numbers = frame_labels.hard(annotation, steps)
        frame_labels.check_symbols(numbers, len(self._phone_names))
        return numbers if name == PHONE else frame_labels.soft(annotation, steps, rate, len(self._phone_names))

    def _strata(self, check: Callable[[], None]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each frame's place, and one more than its main group in the first grouping; 0 for none."""
        taps = Taps(self.runner.model, [], ())
        with taps.attached(), torch.no_grad():
            for places, forward in self.passes(taps, check):
                examples = self._examples(forward, places, *self._frames_of(forward, places))
                members = Members.of(self.groupings[0].assign(examples))
                strata = torch.zeros_like(examples.places)
                strata.scatter_reduce_(0, members.rows, (members.groups + 1) * (members.weights >= 0.5), "amax")
                yield examples.places.cpu().numpy(), strata.cpu().numpy()

    def _measure(self, layers: list[Layer], raw_batch: Any) -> tuple[int, dict[str, Track]]:
        """The frames of a batch, and the tracks around the middle of its longest utterance."""
        taps = Taps(self.runner.model, layers, {layer.name for layer in layers})
        with taps.attached(), torch.backends.cudnn.flags(enabled=False):  # Its FFTs leave no exact zeros.
            forward = FramePass(self.runner, taps, self.runner.prepare(raw_batch), self._axes, {})
            (length, row), frames = forward.valid.sum(1).max(0, keepdim=True), forward.logits.shape[1]
            frame = max(int(length) - PROBE_DISTANCE, 0) // 2
            probes = [frame, frame + PROBE_DISTANCE] if length > PROBE_DISTANCE else []
            saliency = [forward.saliency(row, torch.full_like(row, at)) for at in probes]
        tracks = {name: Track.from_sizes(values.shape[2:], frames) for name, values in forward.activations.items()}
        for name in saliency[0] if saliency else ():
            first, second = (found[name][int(row)].sum(0) for found in saliency)
            tracks[name] = Track.measured(first, second, frame, frames)
        return frames, tracks

    def _find_phone_names(self) -> list[str]:
        names = self.task.phone_names or listed_attribute(self.sample.source.dataset, "phone_names")
        if names is not None:
            return [str(name) for name in names]

        def counts() -> list[int]:
            annotations = (self.task.annotation(batch) for _, batch in self._prepared_batches(lambda: None))
            return [found.shape[2] if found.ndim == 3 else int(found.max()) + 1 for found in annotations]

        return [
            str(n)
            for n in range(max(max(share, default=0) for share in self.ranks.gather(self.ranks.together(counts))))
        ]

    def _spectrogram(self, layer: Layer) -> Spectrogram:
        listed = partial(listed_attribute, self.sample.source.dataset)
        step_ms, band_hz = self.task.step_ms or listed("step_ms"), self.task.band_hz or listed("band_hz")
        if band_hz is not None and len(band_hz) not in (layer.units, *layer.size):
            raise NeurogramError(f"band_hz has {len(band_hz)} frequencies, and the input has no axis of that size.")
        return Spectrogram(step_ms and float(step_ms), None if band_hz is None else list(map(float, band_hz)))
