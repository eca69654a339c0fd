"""Ways to sort examples into groups. Each comes down to a weight per (example, group)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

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
    """Write your own with a `name` and these two methods."""

    @property
    def name(self) -> str: ...

    def groups(self, sample: SampleInfo) -> Any:
        """The groups' names; or a tuple of lists, whose product they are."""

    def assign(self, examples: Examples) -> Any:
        """A tensor: each example's group number (negative for none), or weights of shape [examples, groups]."""


@dataclass
class Label:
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
    name: str = "predicted"

    def groups(self, sample: SampleInfo) -> list[str]:
        return _predicted_classes(sample, self.name)

    def assign(self, examples: Examples) -> Members:
        return examples.by_prediction()


@dataclass
class Outcome:
    """Label, or predicted class, by right and wrong."""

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
    """Predicted class by confidence bin by right and wrong. With very many classes, all of them share one row."""

    name: str = CONFIDENCE
    per_class: bool = field(default=True, init=False)
    values_only = True

    def groups(self, sample: SampleInfo) -> tuple[list[str], ...]:
        _predicted_classes(sample, self.name)
        if not sample.has_probabilities:
            raise NeurogramError("The step decides by a rule of its own, which gives its classes no confidence.")
        classes = _classes(sample, self.name)
        cells = len(classes) * len(CONFIDENCE_BINS) * len(OUTCOMES)
        self.per_class = len(classes) <= _MOST_CONFIDENCE_CLASSES and cells <= sample.affordable_groups
        return classes if self.per_class else [ALL_CLASSES], CONFIDENCE_BINS, OUTCOMES

    def assign(self, examples: Examples) -> Members:
        takes_all = not self.per_class and examples.outcomes is not None  # Also tokens that are no group.
        members = Members.of(0 * examples.labels) if takes_all else examples.by_prediction()
        confidence, right, labelled = examples.score_predictions(members)
        bins = len(CONFIDENCE_BINS)
        column = ((confidence * bins).ceil().long() - 1).clamp(0, bins - 1)
        groups = (members.groups * self.per_class * bins + column) * 2 + ~right
        return replace(members, groups=groups, weights=members.weights * labelled)


@dataclass
class Confusion:
    """Label by predicted class."""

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
    """A field of the task's metadata, or what `function(batch)` returns: one value for each example."""

    name: str
    function: Callable[[Any], Any] | None = None

    def groups(self, sample: SampleInfo) -> list[str]:
        values = sample.metadata[self.name]
        if len(values) > _MOST_METADATA_VALUES:
            raise NeurogramError(
                f"{self.name!r} has {len(values)} different values, and at most {_MOST_METADATA_VALUES} can be groups. "
                "Group by a function that sorts them into ranges."
            )
        return values

    def assign(self, examples: Examples) -> Members:
        return Members.of(examples.metadata[self.name])


@dataclass
class Random:
    """Groups drawn by lot: what maps look like when the groups mean nothing."""

    count: int = 10
    name: str = RANDOM

    def groups(self, sample: SampleInfo) -> list[str]:
        check_count("count", self.count)
        self._seed = sample.seed
        return [f"random {number}" for number in range(self.count)]

    def assign(self, examples: Examples) -> Members:
        return Members.of((hashed(examples.indices, self._seed) * self.count).long())


@dataclass
class Weighted:
    """Soft or overlapping groups, from weights of shape [examples, groups].

    Args:
        name: The field of the batch that holds them.
        names: The groups.
        function: Gives them for a batch, if no field does.
    """

    name: str
    names: list[str]
    function: Callable[[Any], Any] | None = None

    def groups(self, sample: SampleInfo) -> list[str]:
        return self.names

    def assign(self, examples: Examples) -> Any:
        if self.function is not None:
            return self.function(examples.batch)
        if self.name not in (fields := fields_of(examples.batch)):
            raise unknown("field", self.name, map(str, fields))
        return fields[self.name]


def as_axes(groups: Sequence[Any]) -> tuple[tuple[str, ...], ...]:
    axes = groups if groups and isinstance(groups[0], list | tuple) else [groups]
    return tuple(tuple(map(str, axis)) for axis in axes)


def _classes(sample: SampleInfo, grouping: str) -> list[str]:
    if not sample.labelled:
        raise no_labels(grouping)
    return sample.class_names


def _predicted_classes(sample: SampleInfo, grouping: str) -> list[str]:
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
