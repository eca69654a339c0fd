"""Profiles a model with no predictions to score. Its groups are the batch's labels, or else clusters of its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.data.labels import as_array, label_form
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.results.measure import LOSS, SQUARED_ERROR
from lightning_neurogram.tasks.classification.bound import BoundClassification
from lightning_neurogram.tasks.features.clusters import Clusters, InputFeatures
from lightning_neurogram.tasks.features.reading import read_features, read_reconstruction
from lightning_neurogram.tasks.features.task import Features
from lightning_neurogram.tasks.observed import Columns, Observed
from lightning_neurogram.tasks.regression_pairs import squared_error
from lightning_neurogram.tasks.step_loss import StepLoss
from lightning_neurogram.tasks.subsample import gather_rows
from lightning_neurogram.tasks.trial import OtherTrials, Trial

_EXAMPLES_TO_CLUSTER = 1000


@dataclass(frozen=True, eq=False)
class BoundFeatures(BoundClassification):
    """Reads labels as a classifier does, but has no logits.

    Attributes:
        input_features: Makes the vectors that are clustered. None if the batch has no input that can be.
        clusters: Set if they take the place of labels.
        reconstruction: Finds the output and what it should equal. It gives the score if there is no `step_loss`.
        ends_in_the_input_size: The output has the input's size, as a decoder's has, and so is no hidden layer.
    """

    input_features: InputFeatures | None = None
    clusters: Clusters | None = None
    reconstruction: Readout | None = None
    ends_in_the_input_size: bool = False

    @classmethod
    def bind(cls, trial: Trial, task: Any, others: OtherTrials) -> Self | None:  # type: ignore[override]
        if (readout := read_features(trial, task, others)) is None:
            return None
        targets = None if readout.labels is None else as_array(readout.labels(trial.content))
        loss, given = StepLoss.find(trial, others), trial.seen.input
        sizes = [output.numel() for _, _, output in trial.outputs()]
        return cls(
            trial,
            trial.task_with_keys(task),
            readout,
            labelled=label_form(targets) is not None,
            has_predictions=False,
            has_probabilities=False,
            measure=LOSS if loss else SQUARED_ERROR,
            step_loss=loss,
            trial_targets=targets,
            input_features=InputFeatures.of(trial),
            reconstruction=read_reconstruction(trial, readout),
            ends_in_the_input_size=given is not None and given.numel() in sizes[-1:],
        )

    @property
    def has_head(self) -> bool:
        return self.ends_in_the_input_size

    def extra_default_layers(self, layers: Sequence[Layer]) -> set[str]:
        """An encoder's embedding or an autoencoder's code. Neither is usually an activation, so it would be missed."""
        own = [one for one in layers if one.has_weights and one.units > 1 and one.is_relevant]
        if not self.ends_in_the_input_size:
            last = next((one for one in reversed(layers) if one.natural or one in own), None)
            return {last.name} if last else set()
        smallest = min(own[:-1], key=_size, default=None)
        usual = (_size(one) for one in layers if one.natural)
        return {smallest.name} if smallest and _size(smallest) < min(usual, default=np.inf) else set()

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        if self.labelled or self.input_features is None:
            return super().sampling(request, groupings)
        return self.unlabelled_sampling(request, groupings, self._cluster_count)

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        has_one_label = drawn.has_all_labels and drawn.targets is not None and len(np.unique(drawn.targets)) == 1
        if (self.labelled and not has_one_label) or (input_features := self.input_features) is None:
            return super().fitted(drawn, request, groupings, dataset)
        if "centres" in drawn.fixed:
            clusters = Clusters(drawn.fixed["centres"], drawn.fixed["scales"])
        else:
            vectors = gather_rows(
                drawn.sample, lambda batch: input_features(self.trial.prepared(batch)), _EXAMPLES_TO_CLUSTER
            )
            is_table, seed = len(input_features.shape or ()) == 1, request.options.seed
            clusters = drawn.sample.ranks.on_first(lambda: Clusters.of(vectors, self._cluster_count, seed, is_table))
        names = [f"cluster {number + 1}" for number in range(len(clusters.centres))]
        readout = replace(self.readout, labels=None, description=self.trial.route)
        clusters = clusters.to(device_of(self.runner.model))
        return replace(self, readout=readout, labelled=True, clusters=clusters, classes=len(names), class_names=names)

    def group_definitions(self) -> dict[str, Any]:
        return {} if self.clusters is None else {name: part.cpu() for name, part in vars(self.clusters).items()}

    @property
    def depends_on_data(self) -> bool:
        return self.clusters is None and super().depends_on_data

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        if self.clusters is not None and self.input_features is not None:
            observer.targets = self.clusters.nearest(self.input_features(observer.batch).to(columns.indices.device))
        return super().observe(observer, columns)

    @property
    def tally_readout(self) -> Readout:
        assert self.reconstruction is not None
        return self.reconstruction

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        wanted = observer.input if observer.targets is None else observer.targets
        assert observer.logits is not None and wanted is not None  # noqa: PT018
        return squared_error(observer.logits, wanted, columns.weights.to(wanted.device))

    def reason_not_to_score(self) -> str | None:
        if self.step_loss or self.reconstruction:
            return None
        return 'the model makes no predictions, and no step returns a loss or logs a "val_loss"'

    def remarks(self) -> list[str]:
        remarks = ["the model predicts no classes, so there is no alignment, accuracy or confidence"]
        if self.clusters is not None:
            remarks.append(f"the batch has no labels, so {self.classes} clusters of the inputs stand in for them")
        ends_in_a_sequence = any(output.tensor.ndim == 3 for output in self.trial.outputs()[-1:])
        if ends_in_a_sequence and not self.ends_in_the_input_size and self.trial.route == "forward":
            remarks.append("for one prediction per frame, pass task=Frames()")
        return remarks

    @property
    def _cluster_count(self) -> int:
        return getattr(self.task, "clusters", Features.clusters)


def _size(layer: Layer) -> int:
    """The number of its activations per example."""
    return layer.units * int(np.prod(layer.size))
