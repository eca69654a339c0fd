"""Profiles and scores a speech model. Each frame is an example."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.alignment import Canvas
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.choice import choose
from lightning_neurogram.capture.data.datasets import listed_attribute
from lightning_neurogram.capture.data.labels import as_names, encoded
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.geometry import PROBE_DISTANCE, Track, strides_and_fields
from lightning_neurogram.capture.groups.examples import Examples, Members, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.capture.groups.membership import members_of
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.hashing import hashed
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, require, shortlist
from lightning_neurogram.integrations.torch_internals import without_cudnn
from lightning_neurogram.results.profiles import INPUT, Spectrogram
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.class_names import class_names_for
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.frame_pass import FramePass
from lightning_neurogram.tasks.frames.reading import read_frames
from lightning_neurogram.tasks.frames.task import Frames
from lightning_neurogram.tasks.observed import POSITIONS_FOR_FINDINGS, Columns, Observation, Observed, mean_by_example
from lightning_neurogram.tasks.trial import OtherTrials, Trial

PHONE, SOFT_PHONE = "phone", "soft_phone"
_MOST_FRAMES = 2**20  # In an utterance.


@dataclass(frozen=True, eq=False)
class BoundFrames(BoundTask):
    """A frame's index is its utterance's times `_MOST_FRAMES`, plus its number. In `Examples`, the blank comes last.

    Attributes:
        axes: The permutation that brings the logits into the order [utterances, symbols, frames].
        symbols: The names of the model's outputs, with the blank.
        tracks: By layer, which of its steps each frame depends on.
        annotations: The names of the groupings in use that need annotated phones.
        spectrogram: The units of the input's axes.
        input_layer: The model's input, whether or not it is profiled; None if it has no time axis.
        chosen: With `windows`, the indices of the frames that a replay samples, ascending, and their weights.
    """

    task: Frames
    axes: tuple[int, ...] = ()
    symbols: Sequence[str] = ()
    tracks: Mapping[str, Track] = field(default_factory=dict)
    annotations: Sequence[str] = ()
    phone_names: Sequence[str] = ()
    spectrogram: Spectrogram | None = None
    input_layer: Layer | None = None
    chosen: tuple[np.ndarray, np.ndarray] | None = None

    independent = has_smaller_snapshots = False

    @classmethod
    def bind(cls, trial: Trial, task: Frames | None, others: OtherTrials) -> Self | None:
        if (found := read_frames(trial, task)) is None:
            return None
        task, readout, logits, axes = found
        labelled = readout.targets is not None or task.targets(trial.content) is not None
        if labelled and task.blank is not None:
            require("torchaudio", "speech")  # For the forced alignment; better to fail now than at the first snapshot.
        return cls(trial, task, readout, logits.shape[axes[1]], labelled, trial_logits=logits, axes=axes)

    def usable(self, layer: Layer) -> str | None:
        return None if layer.size and layer.fold is None else "it has no axis of time"

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        if _annotations(groupings) and self.task.annotation(self.trial.content) is None:
            raise NeurogramError('Grouping by phone needs annotations: a batch field "phones", or Frames(phones=key).')
        return self.basic_sampling(self.task.utterances or request.utterances, groupings, _annotations(groupings))

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        annotations = _annotations(groupings)
        return replace(
            self,
            symbols=class_names_for(request, dataset, self.runner.model, self.classes),
            annotations=annotations,
            phone_names=self._find_phone_names(drawn.sample, dataset) if annotations else [],
            spectrogram=self._spectrogram(dataset),
        )

    def for_layers(self, layers: Sequence[Layer], sample: Sample) -> Self:
        inputs = [layer for layer in self.trial.seen.layers(True)[0] if layer.name == INPUT and layer.size]
        probed = [*inputs, *(layer for layer in layers if layer.name != INPUT)]
        tracks = max(sample.map_largest(partial(self._measure_tracks, probed)), key=lambda pair: pair[0])[1]
        return replace(self, tracks=tracks, input_layer=next(iter(inputs), None))

    def info(self, general: SampleInfo) -> SampleInfo:
        names = [name for number, name in enumerate(self.symbols) if number != self.task.blank]
        metadata = {**general.metadata, **{name: list(self.phone_names) for name in self.annotations}}
        return replace(general, class_names=names, metadata=metadata)

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        track = self.tracks[layer.name]
        size = layer.size[: track.axis] + layer.size[track.axis + 1 :]
        moving: tuple[bool, ...] = (False,) * len(size)
        if self.task.windows:
            size, moving = (*size, track.width), (*moving, bool(align) and track.width > 1)
        spectrogram = self.spectrogram if layer.name == INPUT else None
        if spectrogram and spectrogram.band_hz and len(spectrogram.band_hz) not in (layer.units, *layer.size):
            bands = len(spectrogram.band_hz)
            raise NeurogramError(f"band_hz has {bands} frequencies, and the input has no axis of that size.")
        return LayerPlan(layer, Canvas(size, moving, size), mask and self.task.windows, spectrogram)

    def plans_for_largest_examples(
        self, layers: Sequence[LayerPlan], sample: Sample, per_class: float
    ) -> list[LayerPlan]:
        return list(layers)

    def plain(self) -> Self:
        return replace(self, task=replace(self.task, windows=False), annotations=())

    def for_training_examples(self, grouping: Grouping) -> Self | None:
        return None if self.task.windows else replace(self, annotations=_annotations([grouping]))

    def reason_not_to_watch(self) -> str | None:
        if self.task.windows:
            return "windows need backward passes"
        return None if self.task.utterances is None else "utterances is set"

    def meaning_of_scores(self) -> str:
        if not self.labelled or self.task.blank is None:
            return ""
        return "That is 1 minus the mean error rate of the decoded symbols. A group's accuracy is that of its frames."

    def remarks(self) -> list[str]:
        how = "windows around a sample of frames" if self.task.windows else "every frame, unaligned and unmasked"
        if INPUT not in self.tracks or len(self.tracks) == 1:
            return [f"utterances give {how}"]
        fields = strides_and_fields({n: t for n, t in self.tracks.items() if n != INPUT}, self.tracks[INPUT])
        described = (f"{name} {stride:g}/{field or 'unbounded'}" for name, (stride, field) in fields.items())
        return [f"utterances give {how}; stride/receptive field: {shortlist(described)}"]

    def for_replay(self, sample: Sample, groups: Groups, request: Request) -> Self:
        """With `windows`, samples frames evenly over the groups. Those depend on the model, so this runs it first."""
        if not self.task.windows:
            return self
        shares = sample.ranks.gather(sample.map(partial(self._strata, sample, groups)))
        indices, strata = map(np.concatenate, zip(*(pair for share in shares for pair in share), strict=True))
        order, options = np.argsort(indices), request.options
        choice = choose(
            np.arange(len(order)), strata[order], request.sampled_per_group, options.max_examples, options.seed
        )
        return replace(self, chosen=(indices[order][choice.indices], choice.weights))

    @property
    def targets(self) -> Targets:
        return "positions" if self.labelled else "none"

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        forward = self.frame_pass(observer)
        labelled = forward.valid & (forward.labels >= 0)
        spoken = labelled if self.task.blank is None else labelled & (forward.labels != self.task.blank)
        logs = forward.logits.log_softmax(2)
        top, predicted = logs.max(2)
        scores = {
            "confidence": mean_by_example(top.exp(), forward.valid),
            "loss": mean_by_example(-logs.gather(2, forward.labels.clamp(min=0)[..., None])[..., 0], labelled),
        }
        if self.task.blank is not None and self.labelled:
            # Not by frames: the alignment follows the predictions, so even an untrained model gets most frames right.
            edits, symbols = forward.edits_and_symbols().T
            scores["error"] = (edits / symbols).clamp(max=1).where(spoken.any(1), torch.nan)
        else:
            scores["error"] = mean_by_example((predicted != forward.labels).float(), spoken)
        is_counted = spoken if self.labelled else forward.valid
        return Observed(
            self._parts(forward, columns), scores, partial(self._frames_for_findings, forward, columns, is_counted)
        )

    def _frames_for_findings(self, forward: FramePass, columns: Columns, is_counted: Tensor) -> Observation:
        """Equally many frames of each utterance, picked by a hash. Those that do not count fill up, with no weight."""
        numbers = torch.arange(is_counted.shape[1], device=is_counted.device)
        priorities = hashed(columns.indices[:, None] * _MOST_FRAMES + numbers, 0) + is_counted
        frames = priorities.topk(min(POSITIONS_FOR_FINDINGS, len(numbers))).indices
        rows = torch.arange(len(frames), device=frames.device)[:, None].expand_as(frames).flatten()
        examples = self.examples(forward, columns, rows, frames := frames.flatten())
        return replace(examples, weights=examples.weights * is_counted[rows, frames]), forward.at_frames(rows, frames)

    def _parts(self, forward: FramePass, columns: Columns) -> Iterator[Observation]:
        """All frames at once; or with `windows`, the chosen ones, in a part for each backward pass."""
        rows, frames = frames_in(forward, columns)
        if self.chosen is None:
            yield self.examples(forward, columns, rows, frames), forward.at_frames(rows, frames)
            return
        indices = (columns.indices[rows] * _MOST_FRAMES + frames).cpu().numpy()
        _, kept, at = np.intersect1d(indices, self.chosen[0], return_indices=True)
        order = np.argsort(kept)
        rows, frames = rows[kept[order]], frames[kept[order]]
        weights = forward.logits.new_tensor(self.chosen[1][at[order]])
        for part in forward.non_overlapping_sets(rows, frames):
            examples = self.examples(forward, columns, rows[part], frames[part])
            yield replace(examples, weights=examples.weights * weights[part]), forward.windows(rows[part], frames[part])

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        forward = self.frame_pass(observer)
        first = torch.zeros(1, dtype=torch.long, device=forward.logits.device)
        return forward.saliency(first, first)

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """[2]: the frames that are right and those with a label; for CTC, the symbols minus the edits, and all."""
        forward, blank = self.frame_pass(observer), self.task.blank
        if blank is None:
            examples = self.examples(forward, columns, *frames_in(forward, columns))
            _, right, labelled = examples.score_predictions(Members.of(examples.predicted))
            return torch.stack([(examples.weights * right).sum(), (examples.weights * labelled).sum()])
        edits, symbols = forward.edits_and_symbols()[columns.weights != 0].sum(0)
        return torch.stack([symbols - edits, symbols])

    def frame_pass(self, observer: Observer) -> FramePass:
        return FramePass(observer, self.task, self.axes, self.tracks)

    def examples(self, forward: FramePass, columns: Columns, rows: Tensor, frames: Tensor) -> Examples:
        """These frames as `Examples`, with the classes renumbered so that the blank is the last."""
        probabilities, labels = forward.logits[rows, frames].softmax(1), forward.labels[rows, frames]
        if (blank := self.task.blank) is not None:
            probabilities = torch.cat([probabilities[:, :blank], probabilities[:, blank:].roll(-1, 1)], 1)
            labels = torch.where(labels == blank, self.classes - 1, labels - (labels > blank).long())
        columns = columns.for_positions(lambda column: column[rows])
        return Examples(
            indices=columns.indices * _MOST_FRAMES + frames,
            weights=columns.weights,
            halves=columns.halves,
            probabilities=probabilities,
            labels=labels,
            targets=None,
            multilabel=False,
            metadata={
                **columns.metadata,
                **{name: self._phones(name, forward)[rows, frames] for name in self.annotations},
            },
            batch=forward.batch,
            has_blank=blank is not None,
            batch_rows=rows,
        )

    def _phones(self, name: str, forward: FramePass) -> Tensor:
        """Each frame's phone, [utterances, frames]; for `SOFT_PHONE`, with a further axis of the phones' weights."""
        annotation = self.task.annotation(forward.batch)
        steps, rate = forward.steps_in(annotation)
        numbers = frame_labels.labels_at(annotation, steps)
        frame_labels.check_symbols(numbers, len(self.phone_names))
        return numbers if name == PHONE else frame_labels.soft_labels_at(annotation, steps, rate, len(self.phone_names))

    def _strata(self, sample: Sample, groups: Groups, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's index, and its stratum for sampling: its main group in the first grouping plus 1, or 0."""
        forward = self.frame_pass(replayed(self.runner, Focus(self.readout), batch))
        readers = self.metadata_readers(groups.groupings, self.annotations)
        codes = {n: encoded(as_names(n, read(forward.batch)), groups.info.metadata[n]) for n, read in readers.items()}
        columns = self.columns_of(sample, batch, codes)
        examples = self.examples(forward, columns, *frames_in(forward, columns))
        members = members_of(groups.plans[0], examples)
        strata = torch.zeros_like(examples.indices)
        strata.scatter_reduce_(0, members.rows, (members.groups + 1) * (members.weights >= 0.5), "amax")
        return examples.indices.cpu().numpy(), strata.cpu().numpy()

    def _measure_tracks(self, layers: list[Layer], batch: Batch) -> tuple[int, dict[str, Track]]:
        """The batch's number of frames, and each layer's track, from the gradients of two frames of one utterance.

        The two are in the middle of the longest utterance, so that their windows are least likely to be cut off.
        """
        # Weights that were initialised to zero pass no gradient, so random ones stand in for them.
        own = () if self.runner.is_sharded else self.runner.model.named_parameters()
        weights = {name: one for name, one in own if "weight" in name and not one.any()}
        runner = self.runner.with_tensors({name: 0.1 * torch.rand_like(one) for name, one in weights.items()})
        # In float16, the small gradients at the edge of a receptive field underflow unless they are scaled up.
        is_half = any(seen.tensor.dtype == torch.float16 for seen in self.trial.seen.sightings)
        with without_cudnn():  # Its FFT convolutions leave rounding errors where the gradient should be zero.
            focus = Focus(self.readout, layers, {layer.name for layer in layers})
            forward = self.frame_pass(replayed(runner, focus, batch))
            (length, row), frames = forward.valid.sum(1).max(0, keepdim=True), forward.logits.shape[1]
            frame = max(int(length) - PROBE_DISTANCE, 0) // 2
            probes = [frame, frame + PROBE_DISTANCE] if length > PROBE_DISTANCE else []
            saliency = [forward.saliency(row, torch.full_like(row, at), 2**15 if is_half else 1) for at in probes]
        tracks = {name: Track.from_sizes(values.shape[2:], frames) for name, values in forward.activations.items()}
        for name in saliency[0] if saliency else ():
            first, second = (found[name][int(row)].sum(0) for found in saliency)
            tracks[name] = Track.measured(first, second, frame, frames)
        return frames, tracks

    def _find_phone_names(self, sample: Sample, dataset: Any) -> list[str]:
        names = self.task.phone_names or listed_attribute(dataset, "phone_names")
        if names is not None:
            return [str(name) for name in names]

        def count(batch: Batch) -> int:
            found = self.task.annotation(self.trial.prepared(batch))
            return found.shape[2] if found.ndim == 3 else int(found.max()) + 1

        return [str(number) for number in range(max(sample.ranks.gather(max(sample.map(count)))))]

    def _spectrogram(self, dataset: Any) -> Spectrogram:
        step_ms = self.task.step_ms or listed_attribute(dataset, "step_ms")
        band_hz = self.task.band_hz or listed_attribute(dataset, "band_hz")
        return Spectrogram(step_ms and float(step_ms), None if band_hz is None else list(map(float, band_hz)))


def frames_in(forward: FramePass, columns: Columns) -> tuple[Tensor, Tensor]:
    """The utterance and the number of each frame that is no padding, in the utterances that have weight."""
    rows, frames = (forward.valid & (columns.weights > 0)[:, None]).nonzero(as_tuple=True)
    return rows, frames


def _annotations(groupings: Sequence[Grouping]) -> list[str]:
    """Which of "phone" and "soft_phone" the groupings are made from."""
    return sorted({chain(grouping)[-1].name for grouping in groupings} & {PHONE, SOFT_PHONE})
