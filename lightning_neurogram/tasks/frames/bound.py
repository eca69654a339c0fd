"""A model that makes one prediction per frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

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
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.hashing import hashed
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, require, shortlist
from lightning_neurogram.integrations.torch_internals import without_cudnn
from lightning_neurogram.results.profiles import INPUT, Spectrogram
from lightning_neurogram.tasks.bound import (
    POSITIONS_FOR_FINDINGS,
    BoundTask,
    Columns,
    Observation,
    Observed,
    OtherTrials,
    class_names_for,
    mean_by_example,
)
from lightning_neurogram.tasks.frames import labels as frame_labels
from lightning_neurogram.tasks.frames.batch import FramePass
from lightning_neurogram.tasks.frames.task import Frames
from lightning_neurogram.tasks.trial import Trial

PHONE, SOFT_PHONE = "phone", "soft_phone"
_MOST_FRAMES = 2**20


@dataclass(frozen=True, eq=False)
class BoundFrames(BoundTask):
    """A frame's index is made of its utterance's and its own number. A blank is the last class.

    Attributes:
        axes: What puts the logits in the order [utterances, symbols, frames].
        annotations: The groupings that need annotated phones.
        chosen: For windows, the chosen frames' indices, rising, and their weights.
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
        losses = (call for call in trial.seen.calls if call.loss == "ctc" and call.predictions.ndim == 3)
        loss = next(losses, None) if trial.route != "forward" else None
        if task is None and loss is None:
            return None
        given = task or Frames()
        task = getattr(trial.runner.call, "__self__", None) or given._with_keys_from_batch(trial.content)
        readout = Readout(
            trial.counter(),
            labels=task.targets,
            lengths=task.lengths,
            metadata=task.metadata,
            reorders=trial.seen.reorders,
        )
        axes: tuple[int, ...] | None
        if loss is not None and given.blank is not None:
            logits, axes, task = loss.predictions, (1, 2, 0), replace(task, blank=given.blank or loss.blank)
            described = f"{trial.route}, with the transcripts of its ctc_loss"
            readout = replace(readout, logits=loss.location, targets=loss.location, loss="ctc", description=described)
        else:
            location, position, logits, axes = _frame_outputs(trial)
            if task.target is None and trial.route != "forward" and type(task).targets is Frames.targets:
                return None  # Only the arguments of `forward` can tell which part of the batch is what.
            readout = replace(readout, logits=location, position=position, description=trial.route)
            task = replace(task, blank=_configured_blank(trial.runner.model)) if task.blank == 0 else task
        classes, blank = logits.shape[axes[1]], task.blank
        if blank is not None and not -classes <= blank < classes:
            raise NeurogramError(f"The blank is symbol {blank}, but the model has {classes} symbols.")
        task = replace(task, blank=None if blank is None else blank % classes)
        labelled = readout.targets is not None or task.targets(trial.content) is not None
        if labelled and blank is not None:
            require("torchaudio", "speech")
        return cls(trial, task, replace(readout, is_confirmed=True), classes, labelled, trial_logits=logits, axes=axes)

    def usable(self, layer: Layer) -> str | None:
        return None if layer.size and layer.fold is None else "it has no axis of time"

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        if _annotations(groupings) and self.task.annotation(self.trial.content) is None:
            raise NeurogramError('Grouping by phone needs annotations: a batch field "phones", or Frames(phones=key).')
        columns, first = self.columns(groupings, _annotations(groupings)), chain(groupings[0])[-1].name
        total = self.task.utterances or request.utterances
        by_column = first if first in columns else None
        return SamplingSpec(total, self.trial.suitable_batch_size(), columns=columns, by_column=by_column)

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
        tracks = max(sample.map_largest(partial(self._measure, probed)), key=lambda pair: pair[0])[1]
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

    def at_largest(self, layers: Sequence[LayerPlan], sample: Sample, per_class: float) -> list[LayerPlan]:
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
        return "That is of the frames that the transcript's alignment gives a symbol; a group's counts blanks too."

    def remarks(self) -> list[str]:
        how = "windows around a sample of frames" if self.task.windows else "every frame, unaligned and unmasked"
        if INPUT not in self.tracks or len(self.tracks) == 1:
            return [f"utterances give {how}"]
        fields = strides_and_fields({n: t for n, t in self.tracks.items() if n != INPUT}, self.tracks[INPUT])
        described = (f"{name} {stride:g}/{field or 'unbounded'}" for name, (stride, field) in fields.items())
        return [f"utterances give {how}; stride/receptive field: {shortlist(described)}"]

    def for_replay(self, sample: Sample, groups: Groups, request: Request) -> Self:
        """Which frames fall in which group depends on the model, so a first forward pass finds that out."""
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
            "error": mean_by_example((predicted != forward.labels).float(), spoken),
        }
        counting = spoken if self.labelled else forward.valid
        return Observed(self._parts(forward, columns), scores, partial(self._some_frames, forward, columns, counting))

    def _some_frames(self, forward: FramePass, columns: Columns, counting: Tensor) -> Observation:
        numbers = torch.arange(counting.shape[1], device=counting.device)
        lots = hashed(columns.indices[:, None] * _MOST_FRAMES + numbers, 0) + counting
        frames = lots.topk(min(POSITIONS_FOR_FINDINGS, len(numbers))).indices
        rows = torch.arange(len(frames), device=frames.device)[:, None].expand_as(frames).flatten()
        examples = self.examples(forward, columns, rows, frames := frames.flatten())
        return replace(examples, weights=examples.weights * counting[rows, frames]), forward.at_frames(rows, frames)

    def _parts(self, forward: FramePass, columns: Columns) -> Iterator[Observation]:
        rows, frames = frames_in(forward, columns)
        if self.chosen is None:
            yield self.examples(forward, columns, rows, frames), forward.at_frames(rows, frames)
            return
        indices = (columns.indices[rows] * _MOST_FRAMES + frames).cpu().numpy()
        _, kept, at = np.intersect1d(indices, self.chosen[0], return_indices=True)
        order = np.argsort(kept)
        rows, frames = rows[kept[order]], frames[kept[order]]
        weights = forward.logits.new_tensor(self.chosen[1][at[order]])
        for part in forward.in_rounds(rows, frames):
            examples = self.examples(forward, columns, rows[part], frames[part])
            yield replace(examples, weights=examples.weights * weights[part]), forward.windows(rows[part], frames[part])

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        forward = self.frame_pass(observer)
        first = torch.zeros(1, dtype=torch.long, device=forward.logits.device)
        return forward.saliency(first, first)

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """The frames that are right; for CTC, the symbols less the errors."""
        forward, blank = self.frame_pass(observer), self.task.blank
        if blank is None:
            examples = self.examples(forward, columns, *frames_in(forward, columns))
            _, right, labelled = examples.score_predictions(Members.of(examples.predicted))
            return torch.stack([(examples.weights * right).sum(), (examples.weights * labelled).sum()])
        distance, errors, symbols = require("torchaudio.functional", "speech").edit_distance, 0, 0
        for row in columns.weights.nonzero().flatten().tolist():
            heard = forward.logits[row, forward.valid[row]].argmax(1).unique_consecutive()
            errors += distance(forward.transcripts[row].tolist(), heard[heard != blank].tolist())
            symbols += len(forward.transcripts[row])
        return forward.logits.new_tensor([symbols - errors, symbols])

    def frame_pass(self, observer: Observer) -> FramePass:
        return FramePass(observer, self.task, self.axes, self.tracks)

    def examples(self, forward: FramePass, columns: Columns, rows: Tensor, frames: Tensor) -> Examples:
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
        annotation = self.task.annotation(forward.batch)
        steps, rate = forward.steps_in(annotation)
        numbers = frame_labels.hard(annotation, steps)
        frame_labels.check_symbols(numbers, len(self.phone_names))
        return numbers if name == PHONE else frame_labels.soft(annotation, steps, rate, len(self.phone_names))

    def _strata(self, sample: Sample, groups: Groups, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's index, and one more than its main group in the first grouping; 0 for none."""
        forward = self.frame_pass(replayed(self.runner, Focus(self.readout), batch))
        readers = self.columns(groups.groupings, self.annotations)
        codes = {n: encoded(as_names(n, read(forward.batch)), groups.info.metadata[n]) for n, read in readers.items()}
        columns = Columns.of(sample.choice.rows(batch.indices), codes, device_of(self.runner.model))
        examples = self.examples(forward, columns, *frames_in(forward, columns))
        members = Members.of(groups.groupings[0].assign(examples))
        strata = torch.zeros_like(examples.indices)
        strata.scatter_reduce_(0, members.rows, (members.groups + 1) * (members.weights >= 0.5), "amax")
        return examples.indices.cpu().numpy(), strata.cpu().numpy()

    def _measure(self, layers: list[Layer], batch: Batch) -> tuple[int, dict[str, Track]]:
        """The frames of a batch, and the tracks around the middle of its longest utterance."""
        # A layer that starts at zero passes no gradient yet, and float16 would lose the faint ones at a field's edge.
        own = () if self.runner.is_sharded else self.runner.model.named_parameters()
        weights = {name: one for name, one in own if "weight" in name and not one.any()}
        runner = self.runner.with_tensors({name: 0.1 * torch.rand_like(one) for name, one in weights.items()})
        is_half = any(seen.tensor.dtype == torch.float16 for seen in self.trial.seen.sightings)
        with without_cudnn():  # Its FFTs leave no exact zeros.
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
    """The row and the number of each frame that counts."""
    rows, frames = (forward.valid & (columns.weights > 0)[:, None]).nonzero(as_tuple=True)
    return rows, frames


def _configured_blank(model: nn.Module) -> int:
    """A Hugging Face CTC model's is its padding token."""
    configs = (getattr(module, "config", None) for module in model.modules() if "CTC" in type(module).__name__)
    return next((getattr(config, "pad_token_id", None) or 0 for config in configs), 0)


def _annotations(groupings: Sequence[Grouping]) -> list[str]:
    return sorted({chain(grouping)[-1].name for grouping in groupings} & {PHONE, SOFT_PHONE})


def _frame_outputs(trial: Trial) -> tuple[Any, int, Tensor, tuple[int, ...]]:
    outputs = trial.outputs()
    for location, position, logits in reversed(outputs):
        if (axes := trial.seen.axes_of(logits)) is not None and len(axes) == 3:
            return location, position, logits, axes
    raise NeurogramError(
        f"Frames needs logits for each utterance, frame and symbol, and for {trial.examples} utterances the model's "
        f"output has the shape {list(outputs[-1][2].shape) if outputs else None}."
    )
