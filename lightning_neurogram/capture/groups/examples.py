"""What groupings see: facts about the whole sample, and the examples of one batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

_LEAST_PROBABILITY = 1e-37  # About the smallest in float32.


@dataclass(frozen=True)
class SampleInfo:
    """What is known of the held-out data and the model before any snapshot."""

    size: int
    class_names: list[str]
    labelled: bool
    multilabel: bool
    metadata: Mapping[str, list[str]]
    layers: list[str]
    affordable_groups: int
    seed: int
    independent: bool = True  # Frames are not: those of an utterance go together.
    has_predictions: bool = True
    has_probabilities: bool = True


@dataclass(frozen=True)
class Members:
    """A weight per (example, group), as three columns. `classes` is the prediction that each member is judged by."""

    rows: Tensor
    groups: Tensor
    weights: Tensor
    classes: Tensor | None = None
    one_each: bool = False  # `rows` is 0, 1, 2, ..., so activations need not be gathered.

    @classmethod
    def of(cls, assignment: "Members | Tensor") -> "Members":
        """From a group number per example (negative for none), or from weights of shape [examples, groups]."""
        if isinstance(assignment, Members):
            return assignment
        if assignment.ndim == 2:
            # All pairs, those of no weight too: picking some out would make the host wait for the device.
            pairs, width = torch.arange(assignment.numel(), device=assignment.device), assignment.shape[1]
            return cls(pairs // width, pairs % width, assignment.flatten().float())
        rows = torch.arange(len(assignment), device=assignment.device)
        return cls(rows, assignment.long().clamp(min=0), (assignment >= 0).float(), one_each=True)


@dataclass(frozen=True)
class Examples:
    """The examples of one batch. Every tensor has one row for each, and is on the model's device.

    Attributes:
        indices: Identify the examples, at every snapshot and on every rank: their dataset indices, where known.
        weights: How many held-out examples each stands for.
        halves: 1 or -1, for the split-half error.
        probabilities: [examples, classes]; None if the model's output is not its classes' logits.
        labels: Class numbers, negative where there is none.
        targets: [examples, classes], if the targets came as rows; negative where an entry is missing.
        metadata: By field, each example's place among `SampleInfo.metadata[field]`.
        batch: The prepared batch.
        has_blank: The last class is CTC's blank, which is no group.
        decisions: The predicted classes, where the step has a rule of its own for them.
        class_count: Given where there are no probabilities to tell it.
        outcomes: The prediction's confidence and whether it is right, where those are all that was kept of the logits.
        errors: For a regression, the absolute error; NaN without a target. By grouping, or under "" for any other.
        sizes: How many positions each stands for, if it is the mean of several.
        assigned: By name, the only groupings that these count for, with their members.
        batch_rows: If these are positions or frames, the example of the batch that each belongs to.
    """

    indices: Tensor
    weights: Tensor
    halves: Tensor
    probabilities: Tensor | None
    labels: Tensor
    targets: Tensor | None
    multilabel: bool
    metadata: Mapping[str, Tensor]
    batch: Any
    has_blank: bool = False
    decisions: Tensor | None = None
    class_count: int = 0
    outcomes: tuple[Tensor, Tensor] | None = None
    errors: Mapping[str, Tensor] | None = None
    sizes: Tensor | None = None
    assigned: Mapping[str, Members] | None = None
    batch_rows: Tensor | None = None

    @cached_property
    def predicted(self) -> Tensor:
        return self._probabilities.argmax(1) if self.decisions is None else self.decisions

    @property
    def classes(self) -> int:
        return self.class_count or self._probabilities.shape[1] - self.has_blank

    def named(self, classes: Tensor) -> Tensor:
        """With -1 for the blank."""
        return classes.masked_fill(classes == self.classes, -1) if self.has_blank else classes

    def by_label(self) -> Members:
        return (
            self._per_class(self.targets > 0.5)
            if self.multilabel and self.targets is not None
            else Members.of(self.named(self.labels))
        )

    def by_prediction(self) -> Members:
        if self.multilabel:
            return self._per_class(self._probabilities > 0.5)
        return Members.of(self.named(self.predicted))

    def score_predictions(self, members: Members) -> tuple[Tensor, Tensor, Tensor]:
        """For each member: the confidence of its prediction, whether that is right, and whether it has a label."""
        rows = members.rows
        if self.outcomes is not None:
            confidence, right = (part if members.one_each else part[rows] for part in self.outcomes)
            return confidence, right, torch.ones_like(right, dtype=torch.bool)
        classes = self.predicted[rows] if members.classes is None else members.classes
        if self.probabilities is None:
            confidence = torch.zeros_like(members.weights)
        else:
            confidence = self.probabilities[rows, classes]
        if self.multilabel and self.targets is not None:
            wanted = self.targets[rows, classes]
            return confidence, ((wanted > 0.5) == (confidence > 0.5)) & (wanted >= 0), wanted >= 0
        return confidence, self.labels[rows] == classes, self.labels[rows] >= 0

    def scores(self) -> dict[str, Tensor]:
        """The columns of an `ExampleTable` that can be told, and the "rest" of the probability."""
        if self.multilabel and self.targets is not None and self.probabilities is not None:
            known, wanted = self.targets >= 0, self.targets > 0.5
            given = self.probabilities.where(wanted, 1 - self.probabilities).clamp(min=_LEAST_PROBABILITY)
            loss, error = ((part * known).sum(1) / known.sum(1) for part in (-given.log(), given < 0.5))
            return {"loss": loss, "error": error}
        scores = {} if self.multilabel else {"label": self.labels}
        if self.probabilities is None and self.decisions is None:
            return scores
        missing = self.labels < 0
        scores |= {"predicted": self.predicted, "error": (self.predicted != self.labels).float()}
        if self.probabilities is not None:
            both = self.probabilities.gather(1, torch.stack([self.predicted, self.labels.clamp(min=0)], 1))
            scores |= {"confidence": both[:, 0], "loss": -both[:, 1].clamp(min=_LEAST_PROBABILITY).log()}
            scores["rest"] = self.probabilities.scatter(1, self.predicted[:, None], 0).sum(1)
        return scores | {name: scores[name].masked_fill(missing, torch.nan) for name in {"loss", "error"} & set(scores)}

    @property
    def _probabilities(self) -> Tensor:
        assert self.probabilities is not None, "groupings that need predictions check `SampleInfo.has_predictions`"
        return self.probabilities

    @staticmethod
    def _per_class(holds: Tensor) -> Members:
        members = Members.of(holds)
        return Members(members.rows, members.groups, members.weights, members.groups)
