"""A model with a label at each pixel, voxel or token."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.data.batches import Batch, Field
from lightning_neurogram.capture.data.datasets import listed_attribute, listed_class_names, names_of_feature
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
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
from lightning_neurogram.tasks.bound import (
    POSITIONS_FOR_FINDINGS,
    BoundTask,
    Columns,
    Observation,
    Observed,
    OtherTrials,
    class_names_for,
    gathered,
    mean_by_example,
    told_apart,
)
from lightning_neurogram.tasks.classification.reading import read_classifier, says
from lightning_neurogram.tasks.errors_and_losses import pairs_in
from lightning_neurogram.tasks.positions import reading
from lightning_neurogram.tasks.positions.grids import Placement, cells_of
from lightning_neurogram.tasks.positions.pooling import Placed, by_region, one_by_one
from lightning_neurogram.tasks.positions.predictions import Form
from lightning_neurogram.tasks.positions.tags import Tags
from lightning_neurogram.tasks.positions.task import Positions
from lightning_neurogram.tasks.token_names import token_namer
from lightning_neurogram.tasks.trial import Trial

_MOST_CLASSES = 256  # Of pixels. Beyond that, as for tokens, only the commonest are groups.
_ONE_ROW = len(CONFIDENCE_BINS) * len(OUTCOMES)
_EXAMPLES_TO_READ, _EXAMPLES_TO_RUN = 1000, 25  # To find those.
_POSITIONS_FOR_CONFIDENCE, _POSITIONS_FOR_MANY_GROUPS, _VALUES_AT_ONCE = 64, 1024, 2**22


@dataclass(frozen=True, eq=False)
class BoundPositions(BoundTask):
    """Attributes:
    grid: The shape of the labels of an example of the trial.
    margins: The steps that the layers of a sequence have before and after the labelled ones.
    crop: If the step pads its images, the share of that which lies before the labels; NaN if that is unknown.
    other_sequence: A bit for each tensor of the batch without which a layer's positions are not the labelled ones.
    tokens: Where the labels can be read without running the model.
    commonest: The labels that are groups, if not all are; `group_of` has each label's group, and then -1.
    """

    task: Positions
    form: Form = Form(1, None)  # noqa: RUF009
    grid: tuple[int, ...] = ()
    margins: tuple[int, int] = (0, 0)
    other_sequence: int = 0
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
        fitted = getattr(trial.runner.call, "__self__", task)
        blank = read_classifier(trial, task, fitted, OtherTrials(lambda: None, others.smaller_batch), False).readout
        if task is None and blank.targets is not None and blank.loss in ("classes", "binary"):
            return None
        named = task.targets if task is not None and says(task, "target", "targets") else None
        blank = replace(blank, position=0, targets=None, labels=None, loss=None, has_decisions=False, is_confirmed=True)
        blank = replace(blank, target_side=1, target_offset=0)
        found = None if named else reading.from_a_loss(trial, blank, others)
        if found is None and (task is not None or not pairs_in(trial)):
            found = reading.from_an_output(trial, blank, named)
        elif found is not None and found.form.outputs == 1:  # A focal loss may take the classes one by one.
            whole = reading.from_an_output(trial, blank, None)
            found = whole if whole and whole.form.outputs > 1 else found
        if found is None and task is not None and trial.route == "forward":
            raise NeurogramError(
                "Positions needs logits for each pixel or token, and labels of that shape in the batch. Name those, "
                'as in task=Positions(target="mask").'
            )
        if found is None:
            return None
        task, grid = task or Positions(), tuple(found.arranged.shape[2:])
        form = replace(found.form, ignored=found.form.ignored + (() if task.ignore is None else (task.ignore,)))
        found, given = replace(found, form=form), trial.seen.input
        is_smaller = given is not None and len(grid) > 1 and math.prod(given.shape[-len(grid) :]) < math.prod(grid)
        return cls(
            trial, task, replace(found.readout, summarise=form), form.classes, labelled=True,
            trial_logits=found.logits, measure=PERPLEXITY if reading.predicts_tokens(trial, found) else OVERLAP,
            form=form, grid=grid, margins=reading.margins_of(trial, found), crop=reading.crop_of(trial, found),
            other_sequence=_decoder_inputs(trial, found), runs_in_windows=is_smaller and bool(trial.seen.repeats),
            tokens=reading.token_field(trial, found) if len(grid) == 1 and not form.multilabel else None,
        )  # fmt: skip

    def usable(self, layer: Layer) -> str | None:
        if self.runs_in_windows:
            return "the step runs the model in windows; pass crops as data=, and task=Positions(inputs=[...])"
        if layer.is_turned or math.isnan(self.crop or 0):
            return "the step flips or crops the output, so it is not known which labels lie over its positions"
        if self.other_sequence & ~layer.sources:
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
        if is_listed or self.measure != PERPLEXITY:
            name_of = class_names_for(request, dataset, model, self.classes).__getitem__
        else:
            name_of = token_namer(self.task.tokenizer, self.runner, drawn.sample, dataset)  # type: ignore[assignment]
        if not is_vocabulary or self.form.multilabel:
            return replace(self, names=told_apart({label: name_of(label) for label in range(self.classes)}), tags=tags)
        commonest = drawn.fixed.get("commonest") or self._find_commonest(drawn)
        group_of = torch.full((self.classes + 1,), -1)
        group_of[commonest] = torch.arange(len(commonest))
        names = told_apart({label: name_of(label) for label in commonest})
        return replace(self, commonest=commonest, group_of=group_of.to(device_of(model)), names=names, tags=tags)

    def fixed(self) -> dict[str, Any]:
        return {"commonest": list(self.commonest)}

    def info(self, general: SampleInfo) -> SampleInfo:
        metadata = {**general.metadata, **{name: list(tags.known) for name, tags in self.tags.items()}}
        affordable = 0 if self.commonest else general.affordable_groups  # Confidence then takes all tokens in one row.
        info = replace(general, class_names=list(self.names), multilabel=self.form.multilabel, metadata=metadata)
        return replace(info, affordable_groups=affordable)

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        return LayerPlan.of(layer, False, False).without_maps()

    def values_in(self, observer: Observer) -> dict[str, list[str]]:
        return {name: list(tags.present_in(observer.batch).values()) for name, tags in self.tags.items()}

    def for_training_examples(self, grouping: Grouping) -> Self:
        return replace(self, tags={name: one for name, one in self.tags.items() if name == chain(grouping)[-1].name})

    @property
    def targets(self) -> Targets:
        return "positions"

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        positions, grid = self._positions(observer, columns)
        layers = {
            one.name: self._placed(one, observer, positions, grid)
            for one in observer.focus.layers
            if one.name in observer.activity
        }

        def some() -> Observation:
            picks = _spread(columns.indices, math.prod(grid), POSITIONS_FOR_FINDINGS)
            return next(one_by_one(positions, picks, layers, grid, sys.maxsize))

        return Observed(self._parts(positions, layers, grid, columns), self._scores(observer, positions), some)

    def _scores(self, observer: Observer, positions: Examples) -> dict[str, Tensor]:
        assert observer.summary is not None
        if positions.outcomes is None:
            scores = positions.scores()
        else:
            scores = {"confidence": positions.outcomes[0], "loss": observer.summary[3], "error": ~positions.outcomes[1]}
        counts = positions.weights.view(observer.examples, -1) > 0
        return {name: mean_by_example(values.reshape(counts.shape), counts) for name, values in scores.items()}

    def _parts(
        self, positions: Examples, layers: dict[str, Placed], grid: tuple[int, ...], columns: Columns
    ) -> Iterator[Observation]:
        assert columns.groups is not None
        large = [
            one for one in columns.groups.plans if one.size > (_ONE_ROW if one.name == CONFIDENCE else _MOST_CLASSES)
        ]
        for grouping in (one for one in columns.groups.plans if one not in large):
            yield by_region(positions, members_of(grouping, positions), grouping.name, grouping.size, layers, grid)
        if large:
            each, is_confidence = math.prod(grid), [one.name for one in large] == [CONFIDENCE]
            most = _POSITIONS_FOR_CONFIDENCE if is_confidence else _POSITIONS_FOR_MANY_GROUPS
            picks = _spread(columns.indices, each, most)
            for some, activity in one_by_one(positions, picks, layers, grid, _VALUES_AT_ONCE):
                some = replace(some, weights=some.weights * max(each / most, 1))
                yield replace(some, assigned={one.name: members_of(one, some) for one in large}), activity

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        return {}

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """The labels' losses and their weight; or each class's intersection and union."""
        positions, _ = self._positions(observer, columns)
        weights = positions.weights
        assert observer.summary is not None
        if self.measure == PERPLEXITY:
            return torch.stack([(observer.summary[3].flatten().where(weights > 0, 0) * weights).sum(), weights.sum()])
        if positions.targets is not None and positions.probabilities is not None:
            wanted, found = positions.targets > 0.5, (positions.probabilities > 0.5) & (positions.targets >= 0)
            return torch.stack([(weights[:, None] * part).sum(0) for part in (wanted & found, wanted | found)])
        labels, predicted = (part.flatten().clamp(min=0) for part in observer.summary[:2])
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
        first, *rest = observer.summary
        grid, count = tuple(first.shape[1 + self.form.multilabel :]), observer.examples
        each = math.prod(grid)
        own = columns.for_positions(lambda column: column[:, None].expand(count, each).flatten())
        indices = (own.indices.view(count, each) * each + torch.arange(each, device=first.device)).flatten()
        metadata = dict(own.metadata)
        for name, tags in self.tags.items() if columns.groups else ():
            assert columns.groups is not None
            metadata[name] = tags.codes(observer.batch, columns.groups.info.metadata[name], grid, self.margins).to(
                first.device
            )
        counts = (first >= 0).any(1) if self.form.multilabel else first >= 0
        weights = own.weights * (counts & self._unpadded(observer, counts)).flatten()
        if self.form.multilabel:
            targets, probabilities = (part.movedim(1, -1).flatten(0, -2) for part in (first, rest[0]))
            rows = Examples(
                indices, weights, own.halves, probabilities, 0 * indices, targets, True, metadata, observer.batch
            )
            return rows, grid
        labels, predicted = first.flatten(), rest[0].flatten()
        outcomes = rest[1].flatten().where(weights > 0, 0), labels == predicted
        if self.group_of is not None:
            labels, predicted = self.group_of[labels], self.group_of[predicted]
        rows = Examples(indices, weights, own.halves, None, labels, None, False, metadata, observer.batch)
        return replace(rows, decisions=predicted, class_count=len(self.names), outcomes=outcomes), grid

    def _unpadded(self, observer: Observer, like: Tensor) -> Tensor | bool:
        if like.ndim != 2 or self.other_sequence:  # There the padding that is known is the source's.
            return True
        whole = like[:, None, :1].expand(-1, 1, like.shape[1] + sum(self.margins))
        valid = valid_positions(observer.lengths, whole, observer.input)
        return True if valid is None else valid[:, self.margins[0] :][:, : like.shape[1]]

    def _placed(self, layer: Layer, observer: Observer, positions: Examples, grid: tuple[int, ...]) -> Placed:
        values = observer.activity[layer.name].values
        span = grid if self.crop is None or observer.input is None else tuple(observer.input.shape[-len(grid) :])
        if (placement := Placement.of(layer, tuple(values.shape[2:]), span, self.margins)) is None:
            raise NeurogramError(f"The positions of {layer.name!r} no longer fit the labels'")
        values = placement.flattened(layer, values.detach(), span)
        if layer.tokens and placement.size == span == grid:  # Attention may leave NaN on padding.
            values = values.where(positions.weights.view(len(values), 1, -1) > 0, 0)
        size = placement.within(span)
        return Placed(values, size, cells_of(size, span, grid, self.crop or 0, values.device), layer.never_negative)

    def _tags(self, groupings: Sequence[Grouping], dataset: Any) -> dict[str, Tags]:
        """The metadata fields that have a value at each position, and not one for each example."""
        tags = {}
        for name, read in self.columns([one for one in groupings if isinstance(chain(one)[-1], Metadata)]).items():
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
                assert observer.summary is not None
                labels = observer.summary[0]
                return labels.masked_fill(~((labels >= 0) & self._unpadded(observer, labels)), -1).flatten(1)
            content, (read, shift, padding) = self.trial.prepared(batch), self.tokens
            labels = replace(self.form, ignored=(*self.form.ignored, *padding)).labels(read(content))
            lengths = self.readout.lengths(content) if self.readout.lengths and not self.other_sequence else None
            valid = valid_positions(lengths, labels[:, None], labels)
            labels = shift.shifted(labels) if shift else labels
            return labels if valid is None else labels.masked_fill(~valid[:, : labels.shape[1]], -1)

        labels = gathered(drawn.sample, labels_in, _EXAMPLES_TO_READ if self.tokens else _EXAMPLES_TO_RUN)
        counts, order = labels[labels >= 0].bincount().sort(descending=True, stable=True)
        return order[counts > 0][: self.task.commonest].tolist()


def _decoder_inputs(trial: Trial, found: reading.Found) -> int:
    """In an encoder-decoder, a bit for each sequence of tokens that joins in after the first layers have run."""
    facts, steps = trial.seen.provenance, found.arranged.shape[2:]
    early = next((seen.facts.sources for seen in trial.seen.sightings if seen.site.activation), -1)
    late, bits = facts[found.logits].sources & ~early, 0
    for bit, values in enumerate(trial.fields.values()):
        is_tokens = isinstance(values, Tensor) and values.ndim == 2 and not values.is_floating_point()
        if late >> bit & 1 and is_tokens and len(steps) == 1 and values.max() > 1:
            bits |= any(abs(size - steps[0]) <= 1 for size in values.shape) << bit
    return bits


def _spread(indices: Tensor, each: int, most: int) -> Tensor:
    """At most so many positions of each example, numbered over the batch: one by lot from each equal stretch."""
    stretches, starts = (
        torch.arange(min(each, most), device=indices.device),
        each * torch.arange(len(indices), device=indices.device),
    )
    if each > most:
        lots = (hashed(indices[:, None] * most + stretches, 0) * each).long()
        stretches = (stretches * each + lots.clamp(max=each - 1)) // most
    return (starts[:, None] + stretches).flatten()
