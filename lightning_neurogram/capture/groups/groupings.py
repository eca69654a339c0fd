"""The `Grouping` protocol and the basic groupings. Each gives a weight for every pair of an example and a group."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import fields_of
from lightning_neurogram.capture.groups.examples import Examples, Members, SampleInfo
from lightning_neurogram.capture.hashing import hashed
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError, check_count, unknown
from lightning_neurogram.results.groups import (
    ALL_CLASSES,
    CONFIDENCE,
    CONFIDENCE_BINS,
    CONFUSION,
    OUTCOMES,
    RANDOM,
)

_MOST_CONFIDENCE_CLASSES = 64
_MOST_METADATA_VALUES = 2000


@runtime_checkable
class Grouping(Protocol):
    """The protocol for a grouping of your own: any object with a `name` and the methods `groups` and `assign`.

    Pass it as `groups=` to `Neurogram`, `Monitor` or `compute_profiles`. You need one only if the groups depend on
    the model's predictions; for groups that the batch alone decides, `Metadata` or `Weighted` is shorter.

    Example:
        >>> from lightning_neurogram import Grouping, compute_profiles, demo
        >>> class Unsure:
        ...     name = "unsure"
        ...     def groups(self, sample):
        ...         return ["sure", "unsure"]
        ...     def assign(self, examples):
        ...         return examples.probabilities.amax(1) < 0.6
        >>> isinstance(Unsure(), Grouping)
        True
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, groups=["label", Unsure()])
        >>> profiles.by("unsure")["dense.relu"].values.shape  # [groups, units]
        (2, 128)
    """

    @property
    def name(self) -> str:
        """The grouping's name in `Profiles.by` and in the logged tags. A class attribute will do."""

    def groups(self, sample: SampleInfo) -> Any:
        """Names the groups. It is called before the first batch, and again if new labels or metadata values turn up.

        Args:
            sample: What is known about the held-out data and the model.

        Returns:
            A list of names. Or a tuple of such lists, for one group per combination; the last list varies fastest.
        """

    def assign(self, examples: Examples) -> Any:
        """Sorts the examples of one batch into the groups.

        Args:
            examples: The batch, with its labels and predictions.

        Returns:
            A tensor of shape [examples] with each example's group number, negative for no group. Or, for soft or
            overlapping groups, non-negative weights of shape [examples, groups]. A `Members` is accepted too.
        """


@dataclass
class Label:
    """One group per class, by label."""

    name: str = "label"

    def groups(self, sample: SampleInfo) -> list[str]:
        return _classes(sample, self.name)

    def assign(self, examples: Examples) -> Members:
        return examples.by_label()


@dataclass
class SoftLabel(Label):
    """Each example counts towards every class by its target's probability."""

    name: str = "soft_label"

    def assign(self, examples: Examples) -> Members:
        return examples.by_label() if examples.targets is None else Members.of(examples.targets.clamp(min=0))


@dataclass
class Predicted:
    """One group per class, by prediction."""

    name: str = "predicted"

    def groups(self, sample: SampleInfo) -> list[str]:
        return _predicted_classes(sample, self.name)

    def assign(self, examples: Examples) -> Members:
        return examples.by_prediction()


@dataclass
class Outcome:
    """Two groups per class: the right and the wrong predictions. The class is the label, unless `by_prediction`."""

    name: str = "label_outcome"
    by_prediction: bool = False

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        _predicted_classes(sample, self.name)
        return _classes(sample, self.name), OUTCOMES

    def assign(self, examples: Examples) -> Members:
        members = examples.by_prediction() if self.by_prediction else examples.by_label()
        _, right, labelled = examples.score_predictions(members)
        return replace(members, groups=members.groups * 2 + ~right, weights=members.weights * labelled)


@dataclass
class Confidence:
    """One group per predicted class, confidence bin and outcome. With too many classes, they are merged into one."""

    name: str = CONFIDENCE
    per_class: bool = field(default=True, init=False)
    values_only = True  # See `GroupingPlan`.

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        _predicted_classes(sample, self.name)
        if not sample.has_probabilities:
            raise NeurogramError("The step decides by a rule of its own, which gives its classes no confidence.")
        classes = _classes(sample, self.name)
        cells = len(classes) * len(CONFIDENCE_BINS) * len(OUTCOMES)
        self.per_class = len(classes) <= _MOST_CONFIDENCE_CLASSES and cells <= sample.affordable_groups
        return classes if self.per_class else [ALL_CLASSES], CONFIDENCE_BINS, OUTCOMES

    def assign(self, examples: Examples) -> Members:
        # With merged classes, a token counts even if its prediction is too rare to have a group.
        takes_all = not self.per_class and examples.outcomes is not None
        members = Members.of(0 * examples.labels) if takes_all else examples.by_prediction()
        confidence, right, labelled = examples.score_predictions(members)
        bins = len(CONFIDENCE_BINS)
        column = ((confidence * bins).ceil().long() - 1).clamp(0, bins - 1)
        groups = (members.groups * self.per_class * bins + column) * 2 + ~right
        return replace(members, groups=groups, weights=members.weights * labelled)


@dataclass
class Confusion:
    """One group per cell of the confusion matrix: label by predicted class."""

    name: str = CONFUSION
    values_only = True

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        if sample.multilabel:
            raise NeurogramError('Multi-label targets have no confusion matrix. Group by "label_outcome" instead.')
        return _classes(sample, self.name), _predicted_classes(sample, self.name)

    def assign(self, examples: Examples) -> Members:
        labels, predicted = examples.named(examples.labels), examples.named(examples.predicted)
        return Members.of((labels * examples.classes + predicted).masked_fill((labels < 0) | (predicted < 0), -1))


@dataclass
class Metadata:
    """One group for each distinct value of a batch field, or of a function of the batch.

    `groups="speaker"` is short for `Metadata("speaker")`, and `groups=function` for `Metadata(its name, function)`.
    The values become the groups' names, as text. An example whose value is None, NaN or "" is in no group.

    Args:
        name: The grouping's name. Without a `function`, also the field to read: a key of a dict in the batch, or of
            the task's `metadata`.
        function: Takes a batch and returns one value per example, as a tensor, an array or a list.

    Raises:
        NeurogramError: When the data is read, if the field is missing, does not have one value per example, or has
            more than 2,000 distinct values.

    Example:
        >>> from lightning_neurogram import Metadata, compute_profiles, demo
        >>> def ink(batch):
        ...     return ["heavy" if image.mean() > 0.3 else "light" for image in batch[0]]
        >>> model, held_out = demo.trained()
        >>> compute_profiles(model, held_out, groups=Metadata("ink", ink)).groups
        ['heavy', 'light']
    """

    name: str
    function: Callable[[Any], Any] | None = None

    def groups(self, sample: SampleInfo) -> list[str]:
        """Returns the distinct values that occur in the `sample`: numbers first, by size, and then text."""
        values = sample.metadata[self.name]
        if len(values) > _MOST_METADATA_VALUES:
            raise NeurogramError(
                f"{self.name!r} has {len(values)} different values, and at most {_MOST_METADATA_VALUES} can be groups. "
                "Group by a function that sorts them into ranges."
            )
        return values

    def assign(self, examples: Examples) -> Members:
        """Puts each of the `examples` in the group of its value."""
        return Members.of(examples.metadata[self.name])


@dataclass
class Random:
    """Random groups, as a control: their maps show how much structure appears by chance alone.

    An example's group depends only on its index and on `Options.seed`, so it is the same at every snapshot.
    `groups="random"` is short for `Random()`.

    Args:
        count: The number of groups.
        name: The grouping's name in `Profiles.by` and in the logged tags.

    Raises:
        NeurogramError: When it is first used, if `count` is not a positive whole number.

    Example:
        >>> from lightning_neurogram import Random, compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, groups=["label", Random(3)])
        >>> profiles.by("random").groups
        ['random 0', 'random 1', 'random 2']
        >>> by_chance, by_label = profiles.by("random")["dense.relu"].values, profiles["dense.relu"].values
        >>> bool(abs(by_chance).mean() < abs(by_label).mean() / 3)
        True
    """

    count: int = 10
    name: str = RANDOM

    def groups(self, sample: SampleInfo) -> list[str]:
        """Returns "random 0", "random 1" and so on, and takes the seed from the `sample`."""
        check_count("count", self.count)
        self._seed = sample.seed
        return [f"random {number}" for number in range(self.count)]

    def assign(self, examples: Examples) -> Members:
        """Puts each of the `examples` in a group, by a hash of its index."""
        return Members.of((hashed(examples.indices, self._seed) * self.count).long())


@dataclass
class Weighted:
    """Soft or overlapping groups: each example counts for each group with a weight that the batch gives.

    Args:
        name: The grouping's name. Without a `function`, also the key of the batch field that holds the weights.
        names: The groups' names, one for each column of the weights.
        function: Takes a batch and returns its weights, which are non-negative and of shape [examples, groups].

    Raises:
        NeurogramError: When a batch is read, if the field is missing, or the weights have another shape, or one of
            them is negative or NaN.

    Example:
        >>> from lightning_neurogram import Weighted, compute_profiles, demo
        >>> def ink_by_half(batch):  # From images of [examples, 1, 8, 8] to [examples, 2].
        ...     return batch[0].reshape(-1, 2, 32).mean(2)
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, groups=Weighted("ink", ["top", "bottom"], ink_by_half))
        >>> profiles.groups, profiles.counts.tolist()  # All 718 examples count for both groups.
        (['top', 'bottom'], [718, 718])
    """

    name: str
    names: list[str]
    function: Callable[[Any], Any] | None = None

    def groups(self, sample: SampleInfo) -> list[str]:
        """Returns `names`, whatever the `sample`."""
        return self.names

    def assign(self, examples: Examples) -> Any:
        """Returns the weights of the `examples`, from `function` or from the batch's field."""
        if self.function is not None:
            return self.function(examples.batch)
        if self.name not in (fields := fields_of(examples.batch)):
            raise unknown("field", self.name, map(str, fields))
        return fields[self.name]


def checked_members(grouping: Grouping, examples: Examples, groups: int) -> Members:
    """Calls `assign` on a grouping with that many groups. It may be the user's, so the result is checked."""
    assignment = grouping.assign(examples)
    if not isinstance(assignment, Members):
        try:
            assignment = torch.as_tensor(assignment, device=examples.indices.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise NeurogramError(
                f"The grouping {grouping.name!r} must give group numbers or weights, not {reprlib.repr(assignment)}."
            ) from error
        if problem := _problem_with(assignment, len(examples.indices), groups):
            raise NeurogramError(f"The grouping {grouping.name!r} has {groups} groups, and gave {problem}.")
    return Members.of(assignment)


def _problem_with(assignment: Tensor, examples: int, groups: int) -> str | None:
    if assignment.shape not in [(examples,), (examples, groups)]:
        return f"the shape {list(assignment.shape)} for {examples} examples"
    if assignment.ndim == 1 and assignment.is_floating_point() and (assignment != assignment.round()).any():
        return "a group number that is not whole; weights have the shape [examples, groups]"
    if assignment.ndim == 1 and assignment.max() >= groups:
        return f"the group number {assignment.max()}"
    if assignment.ndim == 2 and not (assignment >= 0).all():
        return "a weight that is negative or NaN"
    return None


def as_axes(groups: Sequence[Any]) -> tuple[tuple[str, ...], ...]:
    """What `Grouping.groups` returned, as a tuple of axes of names. A plain list is one axis."""
    axes = groups if groups and isinstance(groups[0], list | tuple) else [groups]
    return tuple(tuple(map(str, axis)) for axis in axes)


def _classes(sample: SampleInfo, grouping: str) -> list[str]:
    """The class names, for a grouping that needs labels."""
    if not sample.labelled:
        raise no_labels(grouping)
    return sample.class_names


def _predicted_classes(sample: SampleInfo, grouping: str) -> list[str]:
    """The class names, for a grouping that needs predictions."""
    if not sample.has_predictions:
        raise NeurogramError(
            f"Grouping by {grouping!r} needs predictions, and the model gives no logits. {ADAPTER_HELP}"
        )
    return sample.class_names


def no_labels(grouping: str) -> NeurogramError:
    return NeurogramError(
        f"Grouping by {grouping!r} needs class labels, and the held-out batches have none. "
        'Group by a field of the batch, as in groups="speaker", or by a function of the batch; or '
        "name the labels, as in task=Classification(target=1)."
    )
