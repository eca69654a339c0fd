"""What groupings see: facts about the whole sample, and the examples of one batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class SampleInfo:
    """What is known before any snapshot."""

    size: int
    class_names: list[str]
    labelled: bool
    multilabel: bool
    metadata: Mapping[str, list[str]]
    layers: list[str]
    affordable_groups: int
    seed: int
    independent: bool = True  # Frames are not: those of an utterance go together.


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
            rows, groups = assignment.nonzero(as_tuple=True)
            return cls(rows, groups, assignment[rows, groups].float())
        rows = torch.arange(len(assignment), device=assignment.device)
        return cls(rows, assignment.long().clamp(min=0), (assignment >= 0).float(), one_each=True)


@dataclass(frozen=True)
class Examples:
    """The examples of one batch. Every tensor has one row for each, and is on the model's device.

    Attributes:
        places: Numbers below `SampleInfo.size` that identify the examples, at every snapshot and on every rank.
        weights: How many held-out examples each stands for.
        halves: 1 or -1, for the split-half error.
        probabilities: [examples, classes].
        labels: Class numbers, negative where there is none.
        targets: [examples, classes], if the targets came as rows.
        metadata: By field, each example's place among `SampleInfo.metadata[field]`.
        batch: The prepared batch.
        has_blank: The last class is CTC's blank, which is no group.
    """

    places: Tensor
    weights: Tensor
    halves: Tensor
    probabilities: Tensor
    labels: Tensor
    targets: Tensor | None
    multilabel: bool
    metadata: Mapping[str, Tensor]
    batch: Any
    has_blank: bool = False

    @cached_property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def classes(self) -> int:
        return self.probabilities.shape[1] - self.has_blank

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
        return self._per_class(self.probabilities > 0.5) if self.multilabel else Members.of(self.named(self.predicted))

    def judge(self, members: Members) -> tuple[Tensor, Tensor, Tensor]:
        """For each member: the confidence of its prediction, whether that is right, and whether it has a label."""
        rows = members.rows
        classes = self.predicted[rows] if members.classes is None else members.classes
        confidence = self.probabilities[rows, classes]
        if self.multilabel and self.targets is not None:
            right = (self.targets[rows, classes] > 0.5) == (confidence > 0.5)
            return confidence, right, torch.ones_like(right)
        return confidence, self.labels[rows] == classes, self.labels[rows] >= 0

    @staticmethod
    def _per_class(holds: Tensor) -> Members:
        members = Members.of(holds)
        return Members(members.rows, members.groups, members.weights, members.groups)
