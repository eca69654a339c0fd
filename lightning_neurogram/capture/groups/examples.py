"""What a grouping is given (`SampleInfo` and `Examples`), and its result in one common form (`Members`)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

_LEAST_PROBABILITY = 1e-37  # About the smallest normal float32. It keeps the logarithm finite.


@dataclass(frozen=True)
class SampleInfo:
    """What `Grouping.groups` is told about the held-out data and the model, before any activation is summed.

    Attributes:
        size: The number of examples in the sample that was drawn from the held-out data.
        class_names: The classes' names, in label order.
        labelled: Whether the data has class labels.
        multilabel: Whether an example can have several labels.
        metadata: For each metadata field that is grouped by, its distinct values as text.
        layers: The names of the profiled layers, in the order in which they run.
        affordable_groups: How many groups, at one value per unit, fit in a quarter of `Options.sums_mb`.
        seed: `Options.seed`, for a grouping that draws random numbers.
        independent: True if each row of `Examples` is a whole example; False if it is a frame, a pixel or a token.
        has_predictions: Whether the model predicts classes.
        has_probabilities: False if the validation step decides by a rule of its own, which gives no probabilities.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> class FirstClass:
        ...     name = "first_class"
        ...     def groups(self, sample):
        ...         return [sample.class_names[0], f"the other {len(sample.class_names) - 1}"]
        ...     def assign(self, examples):
        ...         return examples.labels > 0
        >>> model, held_out = demo.trained()
        >>> compute_profiles(model, held_out, groups=FirstClass()).groups
        ['0', 'the other 9']
    """

    size: int
    class_names: list[str]
    labelled: bool
    multilabel: bool
    metadata: Mapping[str, list[str]]
    layers: list[str]
    affordable_groups: int
    seed: int
    independent: bool = True
    has_predictions: bool = True
    has_probabilities: bool = True


@dataclass(frozen=True)
class Members:
    """Which examples of a batch belong to which groups, as a list of (example, group, weight) entries.

    `Examples.by_label` and `Examples.by_prediction` return one, and `Grouping.assign` may return one in place of a
    tensor. It is then taken as it is, without a check of its group numbers.

    Attributes:
        rows: [entries], the example's row in the batch.
        groups: [entries], the group's number.
        weights: [entries], how much the example counts for the group; 0 if it does not belong to it.
        classes: [entries], for multi-label targets: the class whose prediction decides whether the entry is right.
        one_each: Whether there is exactly one entry per example, in the batch's order. Summing is then faster.

    Example:
        >>> import torch
        >>> from lightning_neurogram import Members
        >>> members = Members.of(torch.tensor([2, -1, 0]))  # The second example is in no group.
        >>> members.rows.tolist(), members.groups.tolist(), members.weights.tolist()
        ([0, 1, 2], [2, 0, 0], [1.0, 0.0, 1.0])
    """

    rows: Tensor
    groups: Tensor
    weights: Tensor
    classes: Tensor | None = None
    one_each: bool = False

    @classmethod
    def of(cls, assignment: "Members | Tensor") -> "Members":
        """Converts an `assignment`: a group number per example (negative for none), or [examples, groups] weights."""
        if isinstance(assignment, Members):
            return assignment
        if assignment.ndim == 2:
            # Pairs with zero weight are kept, because `nonzero` would synchronise with the GPU.
            pairs, width = torch.arange(assignment.numel(), device=assignment.device), assignment.shape[1]
            return cls(pairs // width, pairs % width, assignment.flatten().float())
        rows = torch.arange(len(assignment), device=assignment.device)
        return cls(rows, assignment.long().clamp(min=0), (assignment >= 0).float(), one_each=True)


@dataclass(frozen=True)
class Examples:
    """One batch with its labels and predictions, as `Grouping.assign` receives it.

    Every tensor has one row per example and is on the model's device. For a `Frames` or `Positions` task, a row is
    one frame, pixel or token. Most groupings need only `labels`, `predicted`, `probabilities` or `batch`; the fields
    from `has_blank` on are filled in by the tasks that need them.

    Attributes:
        indices: A number that identifies the example at every snapshot and on every rank: its dataset index, if known.
        weights: How many held-out examples each one stands for; 0 for one that does not count.
        halves: 1 or -1. The examples are split in two, and the halves' difference estimates the sampling error.
        probabilities: [examples, classes]; None if the model's output is not class logits.
        labels: The class numbers; negative where the label is missing.
        targets: [examples, classes], for one-hot, soft or multi-label targets; negative where an entry is missing.
        multilabel: Whether an example can have several labels.
        metadata: For each metadata field that the run is grouped by, the index of the example's value in
            `SampleInfo.metadata[field]`. Other fields are in `batch`.
        batch: The batch as the validation step gets it, after the transfer hooks.
        has_blank: Whether the last column of `probabilities` is CTC's blank, which is not a group.
        decisions: The predicted classes, if they do not come from the argmax of `probabilities`.
        class_count: The number of classes; 0 to take it from `probabilities`.
        outcomes: The prediction's confidence and whether it is right, if only those were kept of the logits.
        errors: A regression's absolute errors, NaN without a target; by grouping name, or under "" for all others.
        sizes: If a row is the mean of several positions, their number.
        assigned: If the task has assigned these rows already: the only groupings that they count for, by name.
        batch_rows: If the rows are positions or frames, the row of `batch` that each one comes from.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> class Mistakes:
        ...     name = "mistakes"
        ...     def groups(self, sample):
        ...         return ["right", "wrong"]
        ...     def assign(self, examples):
        ...         return examples.predicted != examples.labels
        >>> model, held_out = demo.trained()
        >>> compute_profiles(model, held_out, groups=Mistakes()).table.accuracy.round(3).tolist()
        [1.0, 0.0]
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
        """[examples]: the predicted class numbers. Only available if `SampleInfo.has_predictions`."""
        return self._probabilities.argmax(1) if self.decisions is None else self.decisions

    @property
    def classes(self) -> int:
        """The number of classes, not counting CTC's blank."""
        return self.class_count or self._probabilities.shape[1] - self.has_blank

    def named(self, classes: Tensor) -> Tensor:
        """Returns the class numbers `classes` with -1 in place of CTC's blank, so that they index the class names."""
        return classes.masked_fill(classes == self.classes, -1) if self.has_blank else classes

    def by_label(self) -> Members:
        """Returns each example as a member of its label's group; with multi-label targets, of each of its labels'."""
        return (
            self._per_class(self.targets > 0.5)
            if self.multilabel and self.targets is not None
            else Members.of(self.named(self.labels))
        )

    def by_prediction(self) -> Members:
        """As `by_label`, for the predicted class; with multi-label targets, for each with a probability above 0.5."""
        if self.multilabel:
            return self._per_class(self._probabilities > 0.5)
        return Members.of(self.named(self.predicted))

    def score_predictions(self, members: Members) -> tuple[Tensor, Tensor, Tensor]:
        """Scores the prediction for each entry of `members`.

        Returns:
            Three tensors of shape [entries]: the prediction's confidence (0 if there are no probabilities), whether it
            is right, and whether the example has a label.
        """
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
        """Returns those per-example scores that are known, by name, each of shape [examples].

        They are "label", "predicted", "confidence", "loss" and "error", as in an `ExampleTable`; and "rest", the
        summed probability of the classes that were not predicted.
        """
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
    def _per_class(has_class: Tensor) -> Members:
        members = Members.of(has_class)
        return Members(members.rows, members.groups, members.weights, members.groups)
