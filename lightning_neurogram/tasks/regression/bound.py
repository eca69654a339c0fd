"""Profiles and scores a regression. Its groups are ranges of the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.labels import NO_GROUP
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.measure import LOSS, SQUARED_ERROR
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.observed import Columns, Observed
from lightning_neurogram.tasks.regression.ranges import range_edges, range_names
from lightning_neurogram.tasks.regression.reading import read_regression
from lightning_neurogram.tasks.regression.task import Regression
from lightning_neurogram.tasks.regression_pairs import pairs_in, squared_error
from lightning_neurogram.tasks.step_loss import StepLoss
from lightning_neurogram.tasks.subsample import gather_rows
from lightning_neurogram.tasks.trial import OtherTrials, Trial

# How many examples give the quantiles, if the targets can be read from the batch and if the model has to run for them.
_EXAMPLES_TO_READ, _EXAMPLES_TO_RUN = 1000, 250
_MOST_TARGETS_BY_DEFAULT, _MOST_TARGETS = 8, 1024  # That get a grouping each.


@dataclass(frozen=True, eq=False)
class BoundRegression(BoundTask):
    """The ranges of the first target take the place of classes, and those of further targets are metadata fields.

    Attributes:
        width: The number of targets per example.
        outputs: The number of predictions per example. If it is more, as for quantiles, no error is computed.
        is_logarithm: The outputs are the logarithms of the predictions, as for a Poisson loss.
        edges: For each target that has a grouping, by its number, the values at which its ranges meet.
        edges_on_device: The same as tensors.
    """

    width: int = 1
    outputs: int = 1
    is_logarithm: bool = False
    edges: dict[int, list[float]] = field(default_factory=dict)
    edges_on_device: dict[int, Tensor] = field(default_factory=dict)

    @classmethod
    def bind(cls, trial: Trial, task: Regression | None, others: OtherTrials) -> Self | None:
        if (found := read_regression(trial, task, others)) is None:
            return None
        readout, predictions, targets = found
        loss = StepLoss.find(trial, others)
        return cls(
            trial,
            trial.task_with_keys(task),
            readout,
            labelled=True,
            has_predictions=False,
            trial_logits=predictions,
            measure=LOSS if loss else SQUARED_ERROR,
            step_loss=loss,
            width=targets.numel() // trial.examples,
            outputs=predictions.numel() // trial.examples,
            is_logarithm=any(pair.is_logarithm for pair in pairs_in(trial) if pair.location == readout.logits),
        )

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        own = [_grouping_name(column) for column in range(1, min(self.width, _MOST_TARGETS))]
        return self.unlabelled_sampling(request, groupings, self._bins, own)

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        asked = {getattr(grouping, "of", grouping.name) for grouping in groupings}
        are_few = self.width <= _MOST_TARGETS_BY_DEFAULT
        columns = [n for n in range(min(self.width, _MOST_TARGETS)) if not n or are_few or _grouping_name(n) in asked]
        edges = dict(drawn.fixed.get("edges", {}))
        if list(edges) != columns:
            targets = gather_rows(
                drawn.sample, self._targets_in, _EXAMPLES_TO_READ if self.readout.labels else _EXAMPLES_TO_RUN
            )
            edges = {column: range_edges(targets[:, column].numpy(), self._bins) for column in columns}
        on_device = {
            n: torch.tensor(own, dtype=torch.float32).to(device_of(self.runner.model)) for n, own in edges.items()
        }
        readout = replace(self.readout, is_confirmed=self.readout.is_confirmed or request.trusts_output)
        return replace(self, readout=readout, edges=edges, edges_on_device=on_device, classes=len(edges[0]) + 1)

    def group_definitions(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def info(self, general: SampleInfo) -> SampleInfo:
        others = {_grouping_name(column): range_names(edges) for column, edges in self.edges.items() if column}
        metadata = {**general.metadata, **others}
        return replace(general, class_names=range_names(self.edges[0]), metadata=metadata, has_probabilities=False)

    def added_groupings(self, asked: Sequence[str]) -> list[Grouping]:
        names = (_grouping_name(column) for column in self.edges if column and "label" in asked)
        return [Metadata(name) for name in names if name not in asked]

    @property
    def targets(self) -> Targets:
        return "number" if self._has_errors else "none"

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        predictions, targets = self._predictions_and_targets(observer)
        errors = (predictions.detach()[:, : self.width] - targets).abs()
        # NaN means "no target". A NaN prediction must not pass for that: as infinity, it makes the snapshot fail.
        errors = errors.masked_fill(errors.isnan() & ~targets.isnan(), torch.inf)
        ranges = {
            _grouping_name(n): (targets[:, n, None] >= edges).sum(1).masked_fill(targets[:, n].isnan(), NO_GROUP)
            for n, edges in self.edges_on_device.items()
        }
        by_grouping = {"": errors.nanmean(1)} | {_grouping_name(n): errors[:, n] for n in self.edges}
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
            score = self._predictions_and_targets(observer)[0][:, 0].sum()
        return observer.saliency(score)

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        return squared_error(*self._predictions_and_targets(observer), columns.weights_of_those_run(observer))

    def reason_not_to_score(self) -> str | None:
        return None if self.step_loss or self._has_errors else self.remarks()[-1]

    def remarks(self) -> list[str]:
        which = "the target" if self.width == 1 else f"the first of {self.width} targets"
        doubt = "nothing confirms that the output predicts it, so there is no error (task=Regression() confirms it)"
        doubt = doubt if self.outputs == self.width else "a target has several outputs, so there is no error"
        summary = f"a regression, whose labels are {self.classes} ranges of {which}"
        return [summary] if self._has_errors else [summary, doubt]

    @property
    def _has_errors(self) -> bool:
        return self.readout.is_confirmed and self.outputs == self.width

    @property
    def _bins(self) -> int:
        return getattr(self.task, "bins", Regression.bins)

    def _predictions_and_targets(self, observer: Observer) -> tuple[Tensor, Tensor]:
        """[examples, outputs] and [examples, width]."""
        if observer.logits is None or observer.targets is None:
            raise NeurogramError("The step did not get to the targets that it had in the first batch")
        targets = torch.as_tensor(observer.targets).float().to(observer.logits.device)
        predictions = observer.logits.exp() if self.is_logarithm else observer.logits
        return predictions.reshape(observer.examples, self.outputs), targets.reshape(observer.examples, self.width)

    def _targets_in(self, batch: Batch) -> Tensor:
        if self.readout.labels is None:
            return self._predictions_and_targets(replayed(self.runner, Focus(self.readout), batch))[1]
        return torch.as_tensor(self.readout.labels(self.trial.prepared(batch))).float().reshape(-1, self.width)


def _grouping_name(column: int) -> str:
    """The name of the grouping by this target."""
    return f"target_{column}" if column else "label"
