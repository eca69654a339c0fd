"""The extension point: what a kind of task has to say, once it is bound to a model and its data."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.data.batches import Batch, has_same_shapes
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.datasets import listed_class_names
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.capture.groups.specs import BUILT_IN, chain
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.row_order import in_batch_order
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.readout import Reader, Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError, unknown
from lightning_neurogram.results.measure import ACCURACY, Measure
from lightning_neurogram.tasks.trial import Trial

Observation = tuple[Examples, dict[str, Activity]]
POSITIONS_FOR_FINDINGS = 32  # Of each example.


@dataclass(frozen=True)
class Observed:
    """What a task makes of one batch.

    Attributes:
        parts: What the sums take.
        scores: Those of the columns "label", "predicted", "confidence", "loss" and "error" of an `ExampleTable` that
            the task has, each with a row for every example.
        positions: Where labels are by position: a few of those, as many of each example. Called only if needed.
    """

    parts: Iterable[Observation]
    scores: dict[str, Tensor]
    positions: Callable[[], Observation] | None = None


def mean_by_example(values: Tensor, counts: Tensor) -> Tensor:
    """Over the positions that count; both are [examples, positions]. NaN where none does."""
    return values.where(counts, 0).sum(1) / counts.sum(1)


@dataclass(frozen=True)
class OtherTrials:
    """More evidence, made only if it is asked for. Each gives None if it cannot be had."""

    training_step: Callable[[], Trial | None]
    smaller_batch: Callable[[], Trial | None]
    wants_predictions: bool = False  # The user takes the output for logits, even without labels.


@dataclass(frozen=True)
class Columns:
    """A batch's `Rows` and metadata codes as tensors on the model's device."""

    indices: Tensor
    weights: Tensor
    halves: Tensor
    metadata: Mapping[str, Tensor]
    groups: Groups | None = None  # As they are by now, since they may grow.

    @classmethod
    def of(cls, rows: Rows, metadata: Mapping[str, np.ndarray], device: torch.device) -> "Columns":
        def moved(array: np.ndarray, dtype: type) -> Tensor:
            return torch.from_numpy(array.astype(dtype)).to(device, non_blocking=True)

        codes = {name: moved(values, np.int64) for name, values in metadata.items()}
        return cls(
            moved(rows.indices, np.int64), moved(rows.weights, np.float32), moved(rows.halves, np.float32), codes
        )

    def for_positions(self, of_example: Callable[[Tensor], Tensor]) -> "Columns":
        """With a row for each of some positions. An example's positions are alike, so they stay in its half."""
        metadata = {name: of_example(codes) for name, codes in self.metadata.items()}
        return Columns(
            of_example(self.indices), of_example(self.weights), of_example(self.halves), metadata, self.groups
        )

    def weights_of_those_run(self, observer: Observer) -> Tensor:
        if observer.kept is None:
            return self.weights
        return in_batch_order(self.weights[observer.kept], observer.kept, len(self.weights))


@dataclass(frozen=True, eq=False)
class BoundTask(ABC):
    """Made in two steps, on all ranks together: `bind` from a trial, and `fitted` once the sample is drawn.

    Attributes:
        task: What the user passed or what was worked out, with its keys filled in.
        classes: The model's outputs or, if it has no logits, the labels that are known.
        has_trouble: The model has a validation step, which could not be replayed.
    """

    trial: Trial
    task: Any
    readout: Readout
    classes: int = 0
    labelled: bool = False
    has_predictions: bool = True
    has_trouble: bool = False
    trial_logits: Tensor | None = None
    measure: Measure = ACCURACY

    independent: ClassVar[bool] = True  # A row of a batch is one example.
    has_smaller_snapshots: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def bind(cls, trial: Trial, task: Any, others: OtherTrials) -> Self | None:
        """None if the trial does not show this kind of task. `task` is None if the user named none."""

    @abstractmethod
    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        """What to sample."""

    @abstractmethod
    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        """With what the sample tells."""

    @abstractmethod
    def info(self, general: SampleInfo) -> SampleInfo:
        """The classes and whatever else the task knows better than `general`."""

    @abstractmethod
    def observe(self, observer: Observer, columns: Columns) -> Observed:
        """A batch's examples and their activity, with saliency where the observer's focus asks for it."""

    @property
    @abstractmethod
    def targets(self) -> Targets:
        """What the model is scored on."""

    @abstractmethod
    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        """Of any one prediction; it shows which layers a backward pass reaches."""

    @abstractmethod
    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """What a batch adds to the totals that `score` takes."""

    def score(self, totals: Tensor) -> float:
        """By the `measure`; here from a numerator and a denominator."""
        return float(totals[0] / totals[1])

    def tally_of(self, sample: Sample, batch: Batch) -> Tensor:
        columns = Columns.of(sample.choice.rows(batch.indices), {}, device_of(self.runner.model))
        return self.tally(replayed(self.runner, Focus(self.readout), batch), columns)

    def reason_not_to_score(self) -> str | None:
        return None if self.labelled else "that needs labels, and the held-out data has none"

    @property
    def runner(self) -> Runner:
        return self.trial.runner

    def with_runner(self, runner: Runner) -> Self:
        return replace(self, trial=replace(self.trial, runner=runner))

    @property
    def output_readout(self) -> Readout:
        """Finds the model's output, even if that is no logits."""
        if self.readout.logits is not None:
            return replace(self.readout, targets=None, labels=None, summarise=None)
        if not (outputs := self.trial.outputs()):
            raise NeurogramError(f"Found no tensor in the model's output. {ADAPTER_HELP}")
        seen = self.trial.seen
        firsts = [found for found in outputs if found[0].key not in seen.repeats and seen.is_trained(found[2])]
        return Readout(self.readout.count, *(firsts or outputs)[-1][:2], reorders=self.readout.reorders)

    @property
    def has_head(self) -> bool:
        return self.readout.logits is not None

    def usable(self, layer: Layer) -> str | None:
        """Why a layer cannot be profiled for this task, if it cannot."""
        return None

    def picked(self, layers: Sequence[Layer]) -> set[str]:
        """Those to profile by default, besides the usual ones."""
        return set()

    def added_groupings(self, asked: Sequence[str]) -> list[Grouping]:
        return []

    def fixed(self) -> dict[str, Any]:
        """Tensors, numbers and text that define its groups. A later set-up of the run finds them in `Drawn.fixed`."""
        return {}

    def values_in(self, observer: Observer) -> dict[str, list[str]]:
        """The groups that this batch needs, for each metadata field that the task reads by itself."""
        return {}

    def for_layers(self, layers: Sequence[Layer], sample: Sample) -> Self:
        """For a task that has to measure each layer before it can plan it."""
        return self

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        return LayerPlan.of(layer, align, mask)

    def at_largest(self, layers: Sequence[LayerPlan], sample: Sample, per_class: float) -> list[LayerPlan]:
        """The plans, with room for the largest examples that a replay will meet."""
        focus = Focus(replace(self.readout, logits=None, targets=None), [layer.layer for layer in layers])

        def sizes(batch: Batch) -> dict[str, tuple[int, ...]]:
            if has_same_shapes(batch, self.trial.batch):
                return {layer.name: layer.layer.size for layer in layers}
            return {name: one.values.shape[2:] for name, one in replayed(self.runner, focus, batch).activity.items()}

        found = sample.map_largest(sizes, per_class)
        return [layer.with_room_for([own[layer.name] for own in found if layer.name in own]) for layer in layers]

    def focus(self, layers: Sequence[LayerPlan]) -> Focus:
        salient = {layer.name for layer in layers if layer.needs_saliency}
        pools = self.independent and not any(layer.canvas.size or layer.masked for layer in layers)
        return Focus(self.readout, [layer.layer for layer in layers], salient, pools)

    def for_replay(self, sample: Sample, groups: Groups, request: Request) -> Self:
        """For a task that has to look at the whole sample before each replay."""
        return self

    def classes_in(self, observer: Observer) -> int:
        """How many classes this batch needs, if the model does not limit them."""
        return 0

    @property
    def depends_on_data(self) -> bool:
        """Whether other held-out data needs another set-up even to be watched."""
        return False

    def plain(self) -> Self:
        """Without the settings that serve only its pictures."""
        return self

    def for_training_examples(self, grouping: Grouping) -> Self | None:
        """One that reads no more of a batch than this grouping needs; None if they cannot be compared."""
        return self

    def reason_not_to_watch(self) -> str | None:
        return None

    def remarks(self) -> list[str]:
        return []

    def meaning_of_scores(self) -> str:
        """What a reader of the overview has to know about its accuracy."""
        return ""

    def with_saliency(self, observer: Observer) -> dict[str, Activity]:
        saliency = self.saliency(observer) if observer.focus.salient else {}
        return {name: replace(one, saliency=saliency.get(name)) for name, one in observer.activity.items()}

    def unlabelled_sampling(
        self, request: Request, groupings: Sequence[Grouping], groups: int, own_fields: Collection[str] = ()
    ) -> SamplingSpec:
        """Enough for so many groups, which are not known yet; or even over a leading metadata field."""
        columns, first = self.columns(groupings, own_fields), chain(groupings[0])[-1].name
        spec = SamplingSpec(request.options.max_examples, self.trial.suitable_batch_size(), request.sampled_per_group)
        return replace(spec, classes=groups, columns=columns, by_column=first if first in columns else None)

    def columns(self, groupings: Sequence[Grouping], own_fields: Collection[str] = ()) -> dict[str, Reader]:
        """By name, what reads each metadata field that the groupings need."""
        sources = (chain(grouping)[-1] for grouping in groupings)
        return {
            source.name: self._reader(source)
            for source in sources
            if isinstance(source, Metadata) and source.name not in own_fields
        }

    def _reader(self, grouping: Metadata) -> Reader:
        if grouping.function is not None:
            return grouping.function
        metadata = self.readout.metadata
        if grouping.name not in (fields := metadata(self.trial.content) or {}):
            raise unknown("grouping", grouping.name, [*BUILT_IN, *fields])
        return lambda batch: metadata(batch)[grouping.name]


def class_names_for(request: Request, dataset: Any, model: nn.Module, classes: int) -> list[str]:
    given = request.class_names
    if given is not None and len(given) != classes:
        raise NeurogramError(f"class_names has {len(given)} names, but the model has {classes} classes.")
    names = listed_class_names(dataset, model, classes) if given is None else given
    return told_apart(dict(enumerate(map(str, range(classes) if names is None else names))))


def told_apart(names: Mapping[int, str]) -> list[str]:
    """ImageNet has two classes called "crane"."""
    counts = Counter(names.values())
    if len(counts) == len(names):
        return list(names.values())
    return told_apart({number: name if counts[name] == 1 else f"{name} ({number})" for number, name in names.items()})


def gathered(sample: Sample, read: Callable[[Batch], Tensor], examples: int) -> Tensor:
    """On every rank and by rising index, the rows that `read` gives for at least so many examples of the sample."""

    def rows(batch: Batch) -> tuple[np.ndarray, Tensor]:
        counts = sample.choice.rows(batch.indices, tier).weights > 0
        return batch.indices[counts], read(batch).cpu()[torch.from_numpy(counts)]

    tier = min((tier for tier in sample.tiers if tier >= examples), default=np.inf)
    indices, parts = zip(*(pair for own in sample.ranks.gather(sample.map(rows, tier)) for pair in own), strict=True)
    longest = max(part.shape[1] for part in parts)
    padded = [F.pad(part, (0, longest - part.shape[1]), value=-1) for part in parts]
    return torch.cat(padded)[torch.from_numpy(np.concatenate(indices).argsort())]
