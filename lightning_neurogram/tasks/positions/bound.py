"""Profiles and scores a model with a label at each pixel, voxel or token. Each labelled position is an example."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.data.batches import Batch, Field
from lightning_neurogram.capture.data.datasets import listed_attribute, listed_class_names, names_of_feature
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.groups.membership import members_of
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.hashing import hashed
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.groups import CONFIDENCE, CONFIDENCE_BINS, OUTCOMES
from lightning_neurogram.results.measure import OVERLAP, PERPLEXITY
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.class_names import class_names_for, unique_names
from lightning_neurogram.tasks.observed import POSITIONS_FOR_FINDINGS, Columns, Observation, Observed, mean_by_example
from lightning_neurogram.tasks.positions import reading
from lightning_neurogram.tasks.positions.grids import Placement, cells_of
from lightning_neurogram.tasks.positions.pooling import LayerOnGrid, by_region, one_by_one
from lightning_neurogram.tasks.positions.predictions import LogitsFormat, Predictions
from lightning_neurogram.tasks.positions.tags import Tags
from lightning_neurogram.tasks.positions.task import Positions
from lightning_neurogram.tasks.subsample import gather_rows
from lightning_neurogram.tasks.token_names import text_decoder, token_namer
from lightning_neurogram.tasks.trial import OtherTrials, Trial

_MOST_CLASSES = 256  # If pixels have more classes, only the commonest become groups, as for tokens.
_CONFIDENCE_GROUPS_PER_CLASS = len(CONFIDENCE_BINS) * len(OUTCOMES)
# How many examples give the commonest labels, if those can be read from the batch and if the model has to run for them.
_EXAMPLES_TO_READ, _EXAMPLES_TO_RUN = 1000, 25
_POSITIONS_FOR_CONFIDENCE, _POSITIONS_FOR_MANY_GROUPS = 64, 1024  # Of each example, for groupings that subsample.
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class BoundPositions(BoundTask):
    """The observer keeps no logits for this task, only the `summary` that `form` makes of them.

    Attributes:
        grid: The shape of one example's labels in the trial.
        margins: The steps that the layers of a sequence have before and after the labelled ones.
        decoder_inputs: For an encoder-decoder, a bit mask of the batch's tensors that a decoder layer depends on.
        crop: If the step pads its images, the share of the padding that lies before the labels; NaN if unknown.
        runs_in_windows: The step runs the model on one part of the image after another.
        tokens: How to read the labels without running the model, if that is possible; see `reading.token_field`.
        commonest: The labels that are groups, if not all are.
        group_of: With `commonest`, each label's group or -1, and a last entry of -1 for the label -1.
        names: Those of the groups of "label".
        tags: By name, the fields with a value at each position that are grouped by.
    """

    task: Positions
    form: LogitsFormat = LogitsFormat(1, None)  # noqa: RUF009
    grid: tuple[int, ...] = ()
    margins: tuple[int, int] = (0, 0)
    decoder_inputs: int = 0
    crop: float | None = None
    runs_in_windows: bool = False
    tokens: tuple[Field, reading.NextTokens | None, list[int]] | None = None
    commonest: Sequence[int] = ()
    group_of: Tensor | None = None
    names: Sequence[str] = ()
    tags: Mapping[str, Tags] = field(default_factory=dict)

    independent = False

    @classmethod
    def bind(cls, trial: Trial, task: Positions | None, others: OtherTrials) -> Self | None:
        if (found := reading.read_positions(trial, task, others)) is None:
            return None
        form, grid, given = found.form, tuple(found.arranged.shape[2:]), trial.seen.input
        is_smaller = given is not None and len(grid) > 1 and math.prod(given.shape[-len(grid) :]) < math.prod(grid)
        return cls(
            trial,
            task or Positions(),
            replace(found.readout, summarise=form),
            form.classes,
            labelled=True,
            trial_logits=found.logits,
            measure=PERPLEXITY if reading.predicts_tokens(trial, found) else OVERLAP,
            form=form,
            grid=grid,
            margins=reading.margins_of(trial, found),
            decoder_inputs=reading.decoder_inputs(trial, found),
            crop=reading.crop_of(trial, found),
            runs_in_windows=is_smaller and bool(trial.seen.repeats),
            tokens=reading.token_field(trial, found) if len(grid) == 1 and not form.multilabel else None,
        )

    def usable(self, layer: Layer) -> str | None:
        if self.runs_in_windows:
            return "the step runs the model in windows; pass crops as data=, and task=Positions(inputs=[...])"
        if layer.is_turned or math.isnan(self.crop or 0):
            return "the step flips or crops the output, so it is not known which labels lie over its positions"
        if self.decoder_inputs & ~layer.sources:
            return "its positions are those of another sequence"
        if Placement.of(layer, layer.size, self.grid, self.margins) is None:
            return f"its positions, {list(layer.size)}, do not fit the labels', {list(self.grid)}"
        return None

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        return self.unlabelled_sampling(request, groupings, 1, self._tags(groupings, None))

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        model, tags = self.runner.model, self._tags(groupings, dataset)
        tags = {name: one.with_values_of(self.trial, drawn.sample) for name, one in tags.items()}
        is_vocabulary = self.classes > (self.task.commonest if len(self.grid) == 1 else _MOST_CLASSES)
        is_listed = request.class_names or listed_class_names(dataset, model, self.classes)
        name_of: Callable[[int], str]
        if is_listed or self.measure != PERPLEXITY:
            name_of = class_names_for(request, dataset, model, self.classes).__getitem__
        else:
            name_of = token_namer(text_decoder(self.task.tokenizer, self.runner, drawn.sample, dataset))
        if not is_vocabulary or self.form.multilabel:
            return replace(
                self, names=unique_names({label: name_of(label) for label in range(self.classes)}), tags=tags
            )
        commonest = drawn.fixed.get("commonest") or self._find_commonest(drawn)
        group_of = torch.full((self.classes + 1,), -1)
        group_of[commonest] = torch.arange(len(commonest))
        names = unique_names({label: name_of(label) for label in commonest})
        return replace(self, commonest=commonest, group_of=group_of.to(device_of(model)), names=names, tags=tags)

    def group_definitions(self) -> dict[str, Any]:
        return {"commonest": list(self.commonest)}

    def info(self, general: SampleInfo) -> SampleInfo:
        metadata = {**general.metadata, **{name: list(tags.known) for name, tags in self.tags.items()}}
        # With no groups to spare, the confidence grouping pools all tokens and does not split them by class.
        affordable = 0 if self.commonest else general.affordable_groups
        info = replace(general, class_names=list(self.names), multilabel=self.form.multilabel, metadata=metadata)
        return replace(info, affordable_groups=affordable)

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        return LayerPlan.of(layer, False, False).without_maps()

    def metadata_values_in(self, observer: Observer) -> dict[str, list[str]]:
        return {name: list(tags.present_in(observer.batch).values()) for name, tags in self.tags.items()}

    def for_training_examples(self, grouping: Grouping) -> Self:
        return replace(self, tags={name: one for name, one in self.tags.items() if name == chain(grouping)[-1].name})

    @property
    def targets(self) -> Targets:
        return "positions"

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        positions, grid = self._positions(observer, columns)
        layers = {
            one.name: self._on_grid(one, observer, positions, grid)
            for one in observer.focus.layers
            if one.name in observer.activity
        }

        def for_findings() -> Observation:
            picks = _subsample(columns.indices, math.prod(grid), POSITIONS_FOR_FINDINGS)
            return next(one_by_one(positions, picks, layers, grid, sys.maxsize))

        return Observed(self._parts(positions, layers, grid, columns), self._scores(observer, positions), for_findings)

    def _scores(self, observer: Observer, positions: Examples) -> dict[str, Tensor]:
        if positions.outcomes is None:
            scores = positions.scores()
        else:
            confidence, is_right = positions.outcomes
            scores = {"confidence": confidence, "loss": _predictions(observer).loss, "error": ~is_right}
        counts = positions.weights.view(observer.examples, -1) > 0
        return {name: mean_by_example(values.reshape(counts.shape), counts) for name, values in scores.items()}

    def _parts(
        self, positions: Examples, layers: dict[str, LayerOnGrid], grid: tuple[int, ...], columns: Columns
    ) -> Iterator[Observation]:
        """A grouping with few groups gets all positions, pooled by region. Those with many share a subsample."""
        assert columns.groups is not None
        large = [
            one
            for one in columns.groups.plans
            if one.size > (_CONFIDENCE_GROUPS_PER_CLASS if one.name == CONFIDENCE else _MOST_CLASSES)
        ]
        for grouping in (one for one in columns.groups.plans if one not in large):
            yield by_region(positions, members_of(grouping, positions), grouping.name, grouping.size, layers, grid)
        if large:
            each, is_confidence = math.prod(grid), [one.name for one in large] == [CONFIDENCE]
            most = _POSITIONS_FOR_CONFIDENCE if is_confidence else _POSITIONS_FOR_MANY_GROUPS
            picks = _subsample(columns.indices, each, most)
            for some, activity in one_by_one(positions, picks, layers, grid, _VALUES_AT_ONCE):
                some = replace(some, weights=some.weights * max(each / most, 1))
                yield replace(some, assigned={one.name: members_of(one, some) for one in large}), activity

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        return {}

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """For perplexity, the summed loss and its weight; for overlap, each class's intersection and union."""
        positions, _ = self._positions(observer, columns)
        weights = positions.weights
        if self.measure == PERPLEXITY:
            losses = _predictions(observer).loss.flatten().where(weights > 0, 0)
            return torch.stack([(losses * weights).sum(), weights.sum()])
        if positions.targets is not None and positions.probabilities is not None:
            wanted, found = positions.targets > 0.5, (positions.probabilities > 0.5) & (positions.targets >= 0)
            return torch.stack([(weights[:, None] * part).sum(0) for part in (wanted & found, wanted | found)])
        predictions = _predictions(observer)
        labels, predicted = (part.flatten().clamp(min=0) for part in (predictions.labels, predictions.predicted))
        both, wanted, found = (
            weights.new_zeros(self.classes).scatter_add_(0, *pair)
            for pair in ((labels, weights * (labels == predicted)), (labels, weights), (predicted, weights))
        )
        return torch.stack([both, wanted + found - both])

    def score(self, totals: Tensor) -> float:
        if self.measure == PERPLEXITY:
            return float((totals[0] / totals[1]).exp())
        return float((totals[0] / totals[1]).nanmean())

    def remarks(self) -> list[str]:
        what = "token" if self.measure == PERPLEXITY else "position"
        chosen = f", and the groups are the {len(self.commonest)} commonest of {self.classes}" * bool(self.commonest)
        return [f"each labelled {what} counts as an example{chosen}"]

    def _positions(self, observer: Observer, columns: Columns) -> tuple[Examples, tuple[int, ...]]:
        """A row for each position of the batch, with no weight where it is ignored or padding; and their grid."""
        if observer.summary is None or len(observer.summary[0]) != observer.examples:
            raise NeurogramError("The step did not get to a label for each position, as it did in the first batch")
        targets = observer.summary[0]
        grid, count = tuple(targets.shape[1 + self.form.multilabel :]), observer.examples
        each = math.prod(grid)
        own = columns.for_positions(lambda column: column[:, None].expand(count, each).flatten())
        indices = (own.indices.view(count, each) * each + torch.arange(each, device=targets.device)).flatten()
        metadata = dict(own.metadata)
        if columns.groups is not None:
            for name, tags in self.tags.items():
                codes = tags.codes(observer.batch, columns.groups.info.metadata[name], grid, self.margins)
                metadata[name] = codes.to(targets.device)
        is_labelled = (targets >= 0).any(1) if self.form.multilabel else targets >= 0
        weights = own.weights * (is_labelled & self._unpadded(observer, is_labelled)).flatten()
        if self.form.multilabel:
            targets, probabilities = (part.movedim(1, -1).flatten(0, -2) for part in observer.summary)
            rows = Examples(
                indices, weights, own.halves, probabilities, 0 * indices, targets, True, metadata, observer.batch
            )
            return rows, grid
        labels, predicted, confidence, _ = (part.flatten() for part in _predictions(observer))
        outcomes = confidence.where(weights > 0, 0), labels == predicted
        if self.group_of is not None:
            labels, predicted = self.group_of[labels], self.group_of[predicted]
        rows = Examples(indices, weights, own.halves, None, labels, None, False, metadata, observer.batch)
        return replace(rows, decisions=predicted, class_count=len(self.names), outcomes=outcomes), grid

    def _unpadded(self, observer: Observer, like: Tensor) -> Tensor | bool:
        """A mask in the shape of `like` that is false on padding; or True if no padding is known."""
        if like.ndim != 2 or self.decoder_inputs:  # An encoder-decoder's known padding is the encoder's.
            return True
        whole = like[:, None, :1].expand(-1, 1, like.shape[1] + sum(self.margins))
        valid = valid_positions(observer.lengths, whole, observer.input)
        return True if valid is None else valid[:, self.margins[0] :][:, : like.shape[1]]

    def _on_grid(self, layer: Layer, observer: Observer, positions: Examples, grid: tuple[int, ...]) -> LayerOnGrid:
        values = observer.activity[layer.name].values
        span = grid if self.crop is None or observer.input is None else tuple(observer.input.shape[-len(grid) :])
        if (placement := Placement.of(layer, tuple(values.shape[2:]), span, self.margins)) is None:
            raise NeurogramError(f"The positions of {layer.name!r} no longer fit the labels'")
        values = placement.flattened(layer, values.detach(), span)
        if layer.tokens and placement.size == span == grid:  # Attention may leave NaN on padding.
            values = values.where(positions.weights.view(len(values), 1, -1) > 0, 0)
        size = placement.within(span)
        return LayerOnGrid(
            values, size, cells_of(size, span, grid, self.crop or 0, values.device), layer.never_negative
        )

    def _tags(self, groupings: Sequence[Grouping], dataset: Any) -> dict[str, Tags]:
        """The metadata fields that have a value at each position, and not one for each example."""
        tags = {}
        for name, read in self.metadata_readers(groupings).items():
            if getattr(values := read(self.trial.content), "ndim", 1) > 1 and values.shape[1:] != (1,):
                features = listed_attribute(dataset, "features")
                listed = names_of_feature(features.get(name)) if isinstance(features, dict) else None
                names = (self.task.names or {}).get(name) or listed or listed_attribute(dataset, f"{name}_names")
                tags[name] = Tags(name, read, names or ())
        return tags

    def _find_commonest(self, drawn: Drawn) -> list[int]:
        def labels_in(batch: Batch) -> Tensor:
            if self.tokens is None:
                observer = replayed(self.runner, Focus(self.readout), batch)
                labels = _predictions(observer).labels
                return labels.masked_fill(~((labels >= 0) & self._unpadded(observer, labels)), -1).flatten(1)
            content, (read, shift, padding) = self.trial.prepared(batch), self.tokens
            labels = replace(self.form, ignored=(*self.form.ignored, *padding)).labels(read(content))
            lengths = self.readout.lengths(content) if self.readout.lengths and not self.decoder_inputs else None
            valid = valid_positions(lengths, labels[:, None], labels)
            labels = shift.shifted(labels) if shift else labels
            return labels if valid is None else labels.masked_fill(~valid[:, : labels.shape[1]], -1)

        labels = gather_rows(drawn.sample, labels_in, _EXAMPLES_TO_READ if self.tokens else _EXAMPLES_TO_RUN)
        counts, order = labels[labels >= 0].bincount().sort(descending=True, stable=True)
        return order[counts > 0][: self.task.commonest].tolist()


def _predictions(observer: Observer) -> Predictions:
    """Not for a multi-label model, whose summary is another."""
    assert observer.summary is not None
    return Predictions(*observer.summary)


def _subsample(indices: Tensor, each: int, most: int) -> Tensor:
    """The indices in the batch of up to `most` of the `each` positions that an example has.

    The positions are divided into `most` equal stretches, and a hash of the example's index picks one from each.
    """
    stretches = torch.arange(min(each, most), device=indices.device)
    starts = each * torch.arange(len(indices), device=indices.device)
    if each > most:
        offsets = (hashed(indices[:, None] * most + stretches, 0) * each).long()
        stretches = (stretches * each + offsets.clamp(max=each - 1)) // most
    return (starts[:, None] + stretches).flatten()
