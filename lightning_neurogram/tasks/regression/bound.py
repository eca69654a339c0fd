"""A model whose targets are numbers. Its groups are ranges of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.data.batches import Batch, Field
from lightning_neurogram.capture.data.labels import NO_GROUP, as_array, label_form
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.readout import Readout
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.groups import BELOW, FROM
from lightning_neurogram.results.measure import LOSS, SQUARED_ERROR
from lightning_neurogram.tasks.bound import BoundTask, Columns, Observed, OtherTrials, gathered
from lightning_neurogram.tasks.classification.reading import read_classifier, says
from lightning_neurogram.tasks.errors_and_losses import Pair, StepLoss, is_like_the_input, pairs_in, squared_error
from lightning_neurogram.tasks.label_fields import likely_labels
from lightning_neurogram.tasks.regression.task import Regression
from lightning_neurogram.tasks.trial import Trial, are_equal

_EXAMPLES_TO_READ, _EXAMPLES_TO_RUN = 1000, 250  # For the quantiles.
_MOST_TARGETS_BY_DEFAULT, _MOST_TARGETS = 8, 1024


@dataclass(frozen=True, eq=False)
class BoundRegression(BoundTask):
    """Attributes:
    width: The targets of an example. With more `outputs` than that, such as quantiles, there is no error.
    is_logarithm: The outputs are the logarithms of the predictions, as for a Poisson loss.
    edges: By the number of each target that is grouped by, where its ranges meet.
    """

    width: int = 1
    outputs: int = 1
    is_logarithm: bool = False
    edges: dict[int, list[float]] = field(default_factory=dict)
    edges_on_device: dict[int, Tensor] = field(default_factory=dict)
    step_loss: StepLoss | None = None

    @classmethod
    def bind(cls, trial: Trial, task: Regression | None, others: OtherTrials) -> Self | None:
        fitted = getattr(trial.runner.call, "__self__", task)
        classifier = read_classifier(trial, task, fitted, others, needs_logits=False).readout
        if task is None and (classifier.loss in ("classes", "binary") or classifier.targets is not None):
            return None
        blank = replace(classifier, logits=None, position=0, targets=None, has_decisions=False, loss="regression")
        found = None if says(task, "target", "targets") else _from_pair(trial, blank, task is not None)
        found = found or _from_output(trial, blank, task, others)
        if found is None and task is not None and trial.route == "forward":
            raise NeurogramError(
                "Found no targets in the batch that are as many as the model's outputs. Name them, as in "
                "task=Regression(target=1)."
            )
        if found is None or (task is None and classifier.is_confirmed and label_form(as_array(found[2]))):
            return None
        readout, predictions, targets = found
        loss, width = StepLoss.find(trial, others), targets.numel() // trial.examples
        bound = cls(trial, fitted, readout, labelled=True, has_predictions=False, trial_logits=predictions)
        is_logarithm = any(pair.is_logarithm for pair in pairs_in(trial) if pair.location == readout.logits)
        bound = replace(bound, outputs=predictions.numel() // trial.examples, is_logarithm=is_logarithm)
        return replace(bound, width=width, step_loss=loss, measure=LOSS if loss else SQUARED_ERROR)

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        own = [_name(column) for column in range(1, min(self.width, _MOST_TARGETS))]
        return self.unlabelled_sampling(request, groupings, self._bins, own)

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        asked = {getattr(grouping, "of", grouping.name) for grouping in groupings}
        are_few = self.width <= _MOST_TARGETS_BY_DEFAULT
        columns = [n for n in range(min(self.width, _MOST_TARGETS)) if not n or are_few or _name(n) in asked]
        edges = dict(drawn.fixed.get("edges", {}))
        if list(edges) != columns:
            targets = gathered(
                drawn.sample, self._targets_in, _EXAMPLES_TO_READ if self.readout.labels else _EXAMPLES_TO_RUN
            )
            edges = {column: _edges(targets[:, column].numpy(), self._bins) for column in columns}
        on_device = {
            n: torch.tensor(own, dtype=torch.float32).to(device_of(self.runner.model)) for n, own in edges.items()
        }
        readout = replace(self.readout, is_confirmed=self.readout.is_confirmed or request.trusts_output)
        return replace(self, readout=readout, edges=edges, edges_on_device=on_device, classes=len(edges[0]) + 1)

    def fixed(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def info(self, general: SampleInfo) -> SampleInfo:
        others = {_name(column): _ranges(edges) for column, edges in self.edges.items() if column}
        metadata = {**general.metadata, **others}
        return replace(general, class_names=_ranges(self.edges[0]), metadata=metadata, has_probabilities=False)

    def added_groupings(self, asked: Sequence[str]) -> list[Grouping]:
        names = (_name(column) for column in self.edges if column and "label" in asked)
        return [Metadata(name) for name in names if name not in asked]

    @property
    def targets(self) -> Targets:
        return "number" if self._has_errors else "none"

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        predictions, targets = self._both(observer)
        errors = (predictions.detach()[:, : self.width] - targets).abs()
        errors = errors.masked_fill(errors.isnan() & ~targets.isnan(), torch.inf)  # Such a snapshot is refused.
        ranges = {
            _name(n): (targets[:, n, None] >= edges).sum(1).masked_fill(targets[:, n].isnan(), NO_GROUP)
            for n, edges in self.edges_on_device.items()
        }
        by_grouping = {"": errors.nanmean(1)} | {_name(n): errors[:, n] for n in self.edges}
        examples = Examples(
            columns.indices, columns.weights_of_those_run(observer), columns.halves, None, ranges.pop("label"), None,
            False, {**columns.metadata, **ranges}, observer.batch, class_count=self.classes,
            errors=by_grouping if self._has_errors else None,
        )  # fmt: skip
        scores = {"label": targets[:, 0].clone()}
        if self._has_errors:
            scores |= {"predicted": predictions.detach()[:, 0], "loss": errors.square().nanmean(1)}
            scores["error"] = by_grouping[""]
        return Observed([(examples, self.with_saliency(observer))], scores)

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        with torch.enable_grad():
            score = self._both(observer)[0][:, 0].sum()
        return observer.saliency(score)

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        return squared_error(*self._both(observer), columns.weights_of_those_run(observer))

    def tally_of(self, sample: Sample, batch: Batch) -> Tensor:
        return self.step_loss.tally(self.runner, sample, batch) if self.step_loss else super().tally_of(sample, batch)

    def reason_not_to_score(self) -> str | None:
        return None if self.step_loss or self._has_errors else self.remarks()[-1]

    def remarks(self) -> list[str]:
        which = "the target" if self.width == 1 else f"the first of {self.width} targets"
        doubt = "nothing confirms that the output predicts it, so there is no error (task=Regression() confirms it)"
        doubt = doubt if self.outputs == self.width else "a target has several outputs, so there is no error"
        return [
            f"a regression, whose labels are {self.classes} ranges of {which}",
            *[doubt] * (not self._has_errors),
        ]

    @property
    def _has_errors(self) -> bool:
        return self.readout.is_confirmed and self.outputs == self.width

    @property
    def _bins(self) -> int:
        return getattr(self.task, "bins", Regression.bins)

    def _both(self, observer: Observer) -> tuple[Tensor, Tensor]:
        """The predictions and the targets, each [examples, targets]."""
        if observer.logits is None or observer.targets is None:
            raise NeurogramError("The step did not get to the targets that it had in the first batch")
        targets = torch.as_tensor(observer.targets).float().to(observer.logits.device)
        predictions = observer.logits.exp() if self.is_logarithm else observer.logits
        return predictions.reshape(observer.examples, self.outputs), targets.reshape(observer.examples, self.width)

    def _targets_in(self, batch: Batch) -> Tensor:
        if self.readout.labels is None:
            return self._both(replayed(self.runner, Focus(self.readout), batch))[1]
        return torch.as_tensor(self.readout.labels(self.trial.prepared(batch))).float().reshape(-1, self.width)


def _from_pair(trial: Trial, blank: Readout, is_asked: bool) -> tuple[Readout, Tensor, Tensor] | None:
    pair = _first_pair(trial, is_asked)
    if pair is None:
        return None
    labels = _field_equal_to(trial, pair.targets)
    described = f"{trial.route}, with the targets of its {pair.function}" + (f" ({labels})" if labels else "")
    found = replace(blank, logits=pair.location, targets=pair.location, target_side=pair.target_side, labels=labels)
    return replace(found, is_confirmed=True, description=described), pair.predictions, pair.targets


def _first_pair(trial: Trial, is_asked: bool) -> Pair | None:
    """Images as targets, or the input itself, are no numbers to sort examples by."""
    for pair in pairs_in(trial):
        is_per_example = pair.targets.shape[:1] == (trial.examples,) or pair.targets.ndim == 1
        is_image = pair.targets.ndim > 3 and pair.targets.shape[2:].numel() > 1
        is_meant = is_asked or not (
            is_image or trial.seen.provenance[pair.targets].noisy or is_like_the_input(trial, pair.targets)
        )
        if is_per_example and is_meant and not pair.targets.numel() % trial.examples:
            return pair
    return None


def _from_output(trial: Trial, blank: Readout, task: Any, others: OtherTrials) -> tuple[Readout, Tensor, Tensor] | None:
    """Where this code measures no error: the last output with as many numbers as the targets."""
    labels: Any = blank.labels if trial.route == "forward" or says(task, "target", "targets") else None
    training = others.training_step() if labels is None and trial.route != "training_step" else None
    taught = training and _first_pair(training, task is not None)
    is_confirmed = task is not None
    if training and taught:
        labels = _field_equal_to(training, taught.targets)
        is_confirmed |= any(are_equal(found[2], taught.predictions) for found in training.outputs())
    elif labels is None and task is not None:
        labels = likely_labels(trial)
    values = None if labels is None else labels(trial.content)
    if not isinstance(values, Tensor):
        return None
    are_classes = label_form(as_array(values)) and not (values.numel() == trial.examples and values.max() > 1)
    if task is None and not taught and (are_classes or values.ndim > 3 or is_like_the_input(trial, values)):
        return None
    if task is None and not taught and not values.is_floating_point():
        return None
    for location, position, output in reversed(trial.outputs()):
        if output.numel() == values.numel():
            described = (
                f"{trial.route}, with the targets of {labels}" if isinstance(labels, Field) else blank.description
            )
            found = replace(blank, logits=location, position=position, labels=labels, description=described)
            return replace(found, is_confirmed=is_confirmed), output, values
    return None


def _field_equal_to(trial: Trial, targets: Tensor) -> Field | None:
    tensors = ((field, values) for field, values in trial.fields.items() if isinstance(values, Tensor))
    return next((field for field, values in tensors if are_equal(values, targets)), None)


def _name(column: int) -> str:
    return f"target_{column}" if column else "label"


def _edges(targets: np.ndarray, bins: int) -> list[float]:
    """Rounded, so that the names of the ranges are exact."""
    targets = targets[np.isfinite(targets)].astype(float)
    if len(distinct := np.unique(targets)) <= bins:
        edges = (distinct[1:] + distinct[:-1]) / 2
    else:
        edges = np.unique(np.quantile(targets, np.arange(1, bins) / bins))
        edges = np.unique(np.where(edges > distinct[0], edges, (distinct[0] + distinct[1]) / 2))
    if not len(edges):
        return []
    gaps = np.diff([distinct[0], *edges, distinct[-1]])
    gaps = np.minimum(*(np.where(part > 0, part, np.inf) for part in (gaps[1:], gaps[:-1])))
    return [round(edge, 1 - int(np.floor(np.log10(gap)))) for edge, gap in zip(edges.tolist(), gaps, strict=True)]


def _ranges(edges: list[float]) -> list[str]:
    texts = [f"{edge:.10g}" for edge in edges]
    inner = (f"{low} to {high}" for low, high in itertools.pairwise(texts))
    return [BELOW + texts[0], *inner, FROM + texts[-1]] if texts else ["all"]
