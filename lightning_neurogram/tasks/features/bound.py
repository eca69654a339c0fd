"""A model with nothing to score. Its groups are the batch's labels, or else clusters of its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.labels import as_array, label_form
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.results.measure import LOSS, SQUARED_ERROR
from lightning_neurogram.tasks.bound import Columns, Observed, OtherTrials, gathered
from lightning_neurogram.tasks.classification.bound import BoundClassification
from lightning_neurogram.tasks.classification.reading import Reading, read_classifier, says
from lightning_neurogram.tasks.errors_and_losses import StepLoss, is_like_the_input, pairs_in, squared_error
from lightning_neurogram.tasks.features.clusters import Clusters, Outline
from lightning_neurogram.tasks.features.task import Features
from lightning_neurogram.tasks.label_fields import likely_labels
from lightning_neurogram.tasks.trial import Trial

_EXAMPLES_TO_CLUSTER = 1000
_MOST_ATTRIBUTES = 64


@dataclass(frozen=True, eq=False)
class BoundFeatures(BoundClassification):
    """A classifier's labels without its logits.

    Attributes:
        reconstruction: Finds the output and what it should equal, where there is no `step_loss` to score by.
        ends_in_the_input_size: So its last layer is no hidden one.
    """

    outline: Outline | None = None
    clusters: Clusters | None = None
    step_loss: StepLoss | None = None
    reconstruction: Readout | None = None
    ends_in_the_input_size: bool = False

    @classmethod
    def bind(cls, trial: Trial, task: Any, others: OtherTrials) -> Self | None:  # type: ignore[override]
        fitted = getattr(trial.runner.call, "__self__", task)
        reading = read_classifier(trial, task, fitted, others, needs_logits=False)
        if task is None and not _has_no_classes(trial, reading, others):
            return None
        labels = task.targets if says(task, "target", "targets") else _labels_in(trial)
        source = (
            ""
            if labels is None
            else f", with the labels of {'your task' if task and labels == task.targets else labels}"
        )
        readout = replace(
            reading.readout, logits=None, targets=None, has_decisions=False, loss=None, labels=labels,
            is_confirmed=False, description=trial.route + source,
        )  # fmt: skip
        targets = None if labels is None else as_array(labels(trial.content))
        loss, given = StepLoss.find(trial, others), trial.seen.input
        sizes = [output.numel() for _, _, output in trial.outputs()]
        return cls(
            trial, fitted, readout, labelled=label_form(targets) is not None, has_predictions=False,
            measure=LOSS if loss else SQUARED_ERROR, trial_targets=targets, has_probabilities=False,
            outline=Outline.of(trial), step_loss=loss, reconstruction=_reconstruction(trial, readout),
            ends_in_the_input_size=given is not None and given.numel() in sizes[-1:],
        )  # fmt: skip

    @property
    def has_head(self) -> bool:
        return self.ends_in_the_input_size

    def picked(self, layers: Sequence[Layer]) -> set[str]:
        """The code or the embedding, which seldom has an activation after it."""
        own = [one for one in layers if one.has_weights and one.units > 1 and one.is_relevant]
        if not self.ends_in_the_input_size:
            last = next((one for one in reversed(layers) if one.natural or one in own), None)
            return {last.name} if last else set()
        smallest = min(own[:-1], key=_size, default=None)
        usual = (_size(one) for one in layers if one.natural)
        return {smallest.name} if smallest and _size(smallest) < min(usual, default=np.inf) else set()

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        if self.labelled or self.outline is None:
            return super().sampling(request, groupings)
        return self.unlabelled_sampling(request, groupings, self._cluster_count)

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        has_one_label = drawn.has_all_labels and drawn.targets is not None and len(np.unique(drawn.targets)) == 1
        if (self.labelled and not has_one_label) or (outline := self.outline) is None:
            return super().fitted(drawn, request, groupings, dataset)
        if "centres" in drawn.fixed:
            clusters = Clusters(drawn.fixed["centres"], drawn.fixed["scales"])
        else:
            outlines = gathered(drawn.sample, lambda batch: outline(self.trial.prepared(batch)), _EXAMPLES_TO_CLUSTER)
            is_table, seed = len(outline.shape or ()) == 1, request.options.seed
            clusters = drawn.sample.ranks.on_first(lambda: Clusters.of(outlines, self._cluster_count, seed, is_table))
        names = [f"cluster {number + 1}" for number in range(len(clusters.centres))]
        readout = replace(self.readout, labels=None, description=self.trial.route)
        clusters = clusters.to(device_of(self.runner.model))
        return replace(self, readout=readout, labelled=True, clusters=clusters, classes=len(names), class_names=names)

    def fixed(self) -> dict[str, Any]:
        return {} if self.clusters is None else {name: part.cpu() for name, part in vars(self.clusters).items()}

    @property
    def depends_on_data(self) -> bool:
        return self.clusters is None and super().depends_on_data

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        if self.clusters is not None and self.outline is not None:
            observer.targets = self.clusters.nearest(self.outline(observer.batch).to(columns.indices.device))
        return super().observe(observer, columns)

    def tally_of(self, sample: Sample, batch: Batch) -> Tensor:
        if self.step_loss is not None:
            return self.step_loss.tally(self.runner, sample, batch)
        assert self.reconstruction is not None
        observer = replayed(self.runner, Focus(self.reconstruction), batch)
        wanted = observer.input if observer.targets is None else observer.targets
        assert observer.logits is not None and wanted is not None  # noqa: PT018
        weights = Columns.of(sample.choice.rows(batch.indices), {}, wanted.device).weights
        return squared_error(observer.logits, wanted, weights)

    def reason_not_to_score(self) -> str | None:
        if self.step_loss or self.reconstruction:
            return None
        return 'the model makes no predictions, and no step returns a loss or logs a "val_loss"'

    def remarks(self) -> list[str]:
        remarks = ["the model predicts no classes, so there is no alignment, accuracy or confidence"]
        clustered = f"the batch has no labels, so {self.classes} clusters of the inputs stand in for them"
        remarks += [clustered] * (self.clusters is not None)
        has_frames = (
            any(output.ndim == 3 for _, _, output in self.trial.outputs()[-1:]) and not self.ends_in_the_input_size
        )
        return remarks + ["for one prediction per frame, pass task=Frames()"] * (
            has_frames and self.trial.route == "forward"
        )

    @property
    def _cluster_count(self) -> int:
        return getattr(self.task, "clusters", Features.clusters)


def _has_no_classes(trial: Trial, reading: Reading, others: OtherTrials) -> bool:
    readout = reading.readout
    if readout.targets is not None or readout.loss in ("classes", "binary"):
        return False
    if reading.logits is None or readout.loss == "regression" or is_like_the_input(trial, reading.logits):
        return True
    labels = _labels_in(trial) if trial.route != "forward" or readout.labels is None else readout.labels
    if labels is None or label_form(as_array(labels(trial.content))) is None:
        return not others.wants_predictions or bool(pairs_in(trial))
    training = trial if trial.route == "training_step" else others.training_step()
    field = _labels_in(trial)
    return bool(
        training and training.seen.ran_model and field and not training.was_used(field) and not trial.was_used(field)
    )


def _labels_in(trial: Trial) -> Any:
    """Not the examples' own indices, a stand-in for missing labels, or a second copy of the input."""
    if (found := likely_labels(trial)) is None:
        return None
    values = as_array(found(trial.content))
    is_index = len(values) > 2 and np.array_equal(values, trial.batch.indices) and values.max() >= len(values)
    is_wide = values.ndim > 1 and values.shape[1] > _MOST_ATTRIBUTES
    return None if is_index or is_wide or values.max() < 0 or label_form(values) is None else found


def _reconstruction(trial: Trial, readout: Readout) -> Readout | None:
    readout = replace(readout, labels=None, loss="regression")
    for pair in pairs_in(trial):
        if pair.targets.shape[:1] == (trial.examples,) and pair.targets.numel() == pair.predictions.numel():
            return replace(readout, logits=pair.location, targets=pair.location, target_side=pair.target_side)
    for location, position, output in trial.outputs()[-1:]:
        if is_like_the_input(trial, output):
            return replace(readout, logits=location, position=position)
    return None


def _size(layer: Layer) -> int:
    return layer.units * int(np.prod(layer.size))
