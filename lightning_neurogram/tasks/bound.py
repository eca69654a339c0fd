"""`BoundTask`, the base class of the built-in tasks. It is all that the rest of the package knows of a task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.data.batches import Batch, has_same_shapes
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.capture.groups.specs import BUILT_IN, chain
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.readout import Reader, Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError, unknown
from lightning_neurogram.results.measure import ACCURACY, Measure
from lightning_neurogram.tasks.observed import Columns, Observed
from lightning_neurogram.tasks.step_loss import StepLoss
from lightning_neurogram.tasks.trial import OtherTrials, Trial


@dataclass(frozen=True, eq=False)
class BoundTask(ABC):
    """A task, together with what has been learned about one model and its data.

    `set_up` calls these in order, on all ranks together: `bind`, `sampling`, `fitted` once the sample is drawn,
    `for_layers`, `info`, and `plan` for each layer. After that, a snapshot calls `observe` for each batch, and pruning
    calls `tally_of` and `score`. Instances are frozen: a method that learns something returns a new one.

    Attributes:
        trial: The traced batch that the task was recognised in.
        task: The public task with its keys filled in. It may be None if the user passed none.
        readout: Where any pass has the logits, the labels and the padding.
        classes: The number of the model's classes or, if it has no logits, of the labels that are known.
        labelled: The examples have labels, so the grouping "label" exists.
        has_predictions: The model predicts classes, so examples can be grouped by them.
        step_failed: The model has a validation step, but that could not be replayed.
        trial_logits: The predictions in the trial. After binding, only their shape and their provenance are kept.
        measure: What `score` returns.
        step_loss: If set, the model is scored by its own loss, and `tally` is not used.
    """

    trial: Trial
    task: Any
    readout: Readout
    classes: int = 0
    labelled: bool = False
    has_predictions: bool = True
    step_failed: bool = False
    trial_logits: Tensor | None = None
    measure: Measure = ACCURACY
    step_loss: StepLoss | None = None

    independent: ClassVar[bool] = True  # False if the examples are frames or positions, several to a row of a batch.
    has_smaller_snapshots: ClassVar[bool] = True  # A replay may use a part of the sample when time is short.

    @classmethod
    @abstractmethod
    def bind(cls, trial: Trial, task: Any, others: OtherTrials) -> Self | None:
        """Recognises the task in a trial, or returns None. `task` is the user's, or None if they passed none."""

    @abstractmethod
    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        """How many held-out examples to sample, and over which labels or field to spread them evenly."""

    @abstractmethod
    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        """A copy with what takes a whole sample to learn, such as the classes. `dataset` is only asked for names."""

    @abstractmethod
    def info(self, general: SampleInfo) -> SampleInfo:
        """Completes `general` with the class names, and with whatever else groupings need to know of this task."""

    @abstractmethod
    def observe(self, observer: Observer, columns: Columns) -> Observed:
        """Turns one observed batch into examples, their activations and their scores.

        The activations have saliency for the layers in `observer.focus.salient`.
        """

    @property
    @abstractmethod
    def targets(self) -> Targets:
        """What kind of label an example has. This decides which checks for findings apply."""

    @abstractmethod
    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        """By layer, the absolute gradient of the prediction. Layers that the backward pass misses are absent."""

    @abstractmethod
    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        """A batch's share of the totals from which `score` is computed, such as [right, labelled]."""

    def score(self, totals: Tensor) -> float:
        """The `measure`, from the sum of the batches' tallies. By default the first total over the second."""
        return float(totals[0] / totals[1])

    def tally_of(self, sample: Sample, batch: Batch) -> Tensor:
        """Runs a batch of the sample on a private copy, and returns its tally."""
        if self.step_loss is not None:
            return self.step_loss.tally(self.runner, sample, batch)
        return self.tally(replayed(self.runner, Focus(self.tally_readout), batch), self.columns_of(sample, batch))

    @property
    def tally_readout(self) -> Readout:
        """The readout of the observer that `tally` gets."""
        return self.readout

    def columns_of(self, sample: Sample, batch: Batch, metadata: Mapping[str, np.ndarray] | None = None) -> Columns:
        return Columns.of(sample.choice.rows(batch.indices), metadata or {}, device_of(self.runner.model))

    def reason_not_to_score(self) -> str | None:
        """Why the cost of pruning cannot be measured; None if it can."""
        return None if self.labelled else "that needs labels, and the held-out data has none"

    @property
    def runner(self) -> Runner:
        return self.trial.runner

    def with_runner(self, runner: Runner) -> Self:
        return replace(self, trial=replace(self.trial, runner=runner))

    @property
    def output_readout(self) -> Readout:
        """A readout of the model's output and nothing else. It works even if that output is not logits."""
        if self.readout.logits is not None:
            return replace(self.readout, targets=None, labels=None, summarise=None)
        if not (outputs := self.trial.outputs()):
            raise NeurogramError(f"Found no tensor in the model's output. {ADAPTER_HELP}")
        seen = self.trial.seen
        # Prefer a trained network's first call to a teacher's, or to a second call on another view of the batch.
        preferred = [one for one in outputs if one.location.key not in seen.repeats and seen.is_trained(one.tensor)]
        location, position, _ = (preferred or outputs)[-1]
        return Readout(self.readout.count, location, position, reorders=self.readout.reorders)

    @property
    def confirmed_logits(self) -> Tensor | None:
        """The `trial_logits`, if the step or the user confirms them. Only then do they tell which layers matter."""
        return self.trial_logits if self.readout.is_confirmed else None

    @property
    def has_head(self) -> bool:
        """Whether the model's last layer is an output layer, and so not profiled by default."""
        return self.readout.logits is not None

    def usable(self, layer: Layer) -> str | None:
        """Why this task cannot profile the layer; None if it can."""
        return None

    def extra_default_layers(self, layers: Sequence[Layer]) -> set[str]:
        """The names of layers to profile by default, besides those that are picked for any model."""
        return set()

    def added_groupings(self, asked: Sequence[str]) -> list[Grouping]:
        """Groupings to add to those whose names the user `asked` for."""
        return []

    def group_definitions(self) -> dict[str, Any]:
        """Tensors, numbers and text that define groups made from the sample, such as the centres of clusters.

        They are kept in checkpoints. A later `fitted` of the same run gets them as `Drawn.fixed`, and must reuse them.
        """
        return {}

    def metadata_values_in(self, observer: Observer) -> dict[str, list[str]]:
        """For each metadata field that the task reads itself, the values in this batch. New ones become groups."""
        return {}

    def for_layers(self, layers: Sequence[Layer], sample: Sample) -> Self:
        """A copy with whatever has to be measured of the layers before `plan`, such as their receptive fields."""
        return self

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        """How the layer's activations are summed: the size of its feature maps, their alignment and masking."""
        return LayerPlan.of(layer, align, mask)

    def plans_for_largest_examples(
        self, layers: Sequence[LayerPlan], sample: Sample, per_class: float
    ) -> list[LayerPlan]:
        """The plans, with feature maps that fit the largest of the first `per_class` examples of each class."""
        focus = Focus(replace(self.readout, logits=None, targets=None), [layer.layer for layer in layers])

        def sizes(batch: Batch) -> dict[str, tuple[int, ...]]:
            if has_same_shapes(batch, self.trial.batch):
                return {layer.name: layer.layer.size for layer in layers}
            return {name: one.values.shape[2:] for name, one in replayed(self.runner, focus, batch).activity.items()}

        found = sample.map_largest(sizes, per_class)
        return [layer.with_room_for([own[layer.name] for own in found if layer.name in own]) for layer in layers]

    def focus(self, layers: Sequence[LayerPlan]) -> Focus:
        """What an observer has to take from a pass for these plans."""
        salient = {layer.name for layer in layers if layer.needs_saliency}
        pools = self.independent and not any(layer.canvas.size or layer.masked for layer in layers)
        return Focus(self.readout, [layer.layer for layer in layers], salient, pools)

    def for_replay(self, sample: Sample, groups: Groups, request: Request) -> Self:
        """A copy for one replay, for a task that first has to run the current model on the whole sample."""
        return self

    def classes_in(self, observer: Observer) -> int:
        """The number of classes that this batch's labels imply; 0 if all classes are known beforehand."""
        return 0

    @property
    def depends_on_data(self) -> bool:
        """Whether the classes came from the data's labels, so that even watching other data needs a new set-up."""
        return False

    def plain(self) -> Self:
        """A copy for pruning, without settings that cost time and only matter for pictures."""
        return self

    def for_training_examples(self, grouping: Grouping) -> Self | None:
        """A copy that reads only the fields that this grouping needs, since training batches may lack the others.

        None if profiles of training examples could not be compared with the held-out ones.
        """
        return self

    def reason_not_to_watch(self) -> str | None:
        """Why snapshots must be replayed and cannot be taken from a validation; None if they can."""
        return None

    def remarks(self) -> list[str]:
        """Clauses for the log line that says how the model was read."""
        return []

    def meaning_of_scores(self) -> str:
        """A sentence for the overview on how its accuracy is counted, if that is not obvious."""
        return ""

    def with_saliency(self, observer: Observer) -> dict[str, Activity]:
        """The observer's activations by layer, with saliency where its focus asks for that."""
        saliency = self.saliency(observer) if observer.focus.salient else {}
        return {name: replace(one, saliency=saliency.get(name)) for name, one in observer.activity.items()}

    def unlabelled_sampling(
        self, request: Request, groupings: Sequence[Grouping], groups: int, own_fields: Collection[str] = ()
    ) -> SamplingSpec:
        """A `sampling` for a task that makes its groups from the sample, and so has no labels to sample by.

        It takes enough examples for so many `groups`. If the first grouping is a field, they are even over its values.
        """
        spec = self.basic_sampling(request.options.max_examples, groupings, own_fields)
        return replace(spec, per_group=request.sampled_per_group, classes=groups)

    def basic_sampling(
        self, total: int, groupings: Sequence[Grouping], own_fields: Collection[str] = ()
    ) -> SamplingSpec:
        """Up to `total` examples; even over the values of the first grouping, if that is a metadata field."""
        columns, first = self.metadata_readers(groupings, own_fields), chain(groupings[0])[-1].name
        by_column = first if first in columns else None
        return SamplingSpec(total, self.trial.suitable_batch_size(), columns=columns, by_column=by_column)

    def metadata_readers(self, groupings: Sequence[Grouping], own_fields: Collection[str] = ()) -> dict[str, Reader]:
        """By name, a reader for each metadata field that the groupings need. The task reads `own_fields` itself."""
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
