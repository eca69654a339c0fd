"""Turns the `groups` argument into groupings. `Only` is here too, because its `of` is resolved in the same way."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import (
    Confidence,
    Confusion,
    Grouping,
    Label,
    Metadata,
    Outcome,
    Predicted,
    Random,
    SoftLabel,
    as_axes,
    checked_members,
)
from lightning_neurogram.capture.groups.subgroups import Subgroups
from lightning_neurogram.errors import NeurogramError, unknown
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION, RANDOM, product_names


@dataclass
class Only:
    """Keeps a few groups of another grouping, or merges them into new ones.

    The baseline that is subtracted from each profile then comes from the kept groups alone, which makes the
    differences between them easier to see.

    Args:
        chosen: A list of the groups to keep, by name or by number. Or a dict from the name of each new group to the
            list of groups that it merges; the new groups may overlap.
        of: The grouping to choose from: a built-in name, a metadata field or a `Grouping`.
        name: The grouping's name in `Profiles.by` and in the logged tags.

    Raises:
        NeurogramError: If `chosen` is neither a list nor a dict of lists, or is empty; and, when it is first used, if
            it names a group that `of` does not have.

    Example:
        >>> from lightning_neurogram import Only, compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> shapes = Only({"round": [0, 6, 8, 9], "straight": [1, 4, 7]}, name="shape")
        >>> profiles = compute_profiles(model, held_out, groups=[Only([4, 9]), shapes])
        >>> profiles.groups, profiles.by("shape").groups
        (['4', '9'], ['round', 'straight'])
    """

    chosen: list[str | int] | dict[str, list[str | int]]
    of: str | Grouping = "label"
    name: str = "chosen"

    def __post_init__(self) -> None:
        self.inner = resolve(self.of)[0]
        parts = self.chosen.values() if isinstance(self.chosen, Mapping) else [self.chosen]
        if not self.chosen or not all(part and isinstance(part, list | tuple) for part in parts):
            raise NeurogramError(f"Only takes a list of groups, or a dict of such lists, not {self.chosen!r}.")

    def groups(self, sample: SampleInfo) -> list[str]:
        """Returns the names of the chosen groups, which are looked up among those that `of` has for the `sample`."""
        names = product_names(as_axes(self.inner.groups(sample)))
        if isinstance(self.chosen, Mapping):
            unions = [(str(name), [_number(part, names) for part in parts]) for name, parts in self.chosen.items()]
        else:
            unions = [(names[number], [number]) for number in dict.fromkeys(_number(g, names) for g in self.chosen)]
        self._belongs = torch.zeros(len(names), len(unions), dtype=torch.float32)
        for column, (_, numbers) in enumerate(unions):
            self._belongs[numbers, column] = 1
        return [name for name, _ in unions]

    def assign(self, examples: Examples) -> Tensor:
        """Returns the weights of the `examples` in the chosen groups, of shape [examples, groups]."""
        members = checked_members(self.inner, examples, len(self._belongs))
        self._belongs = self._belongs.to(members.groups.device)
        weights = self._belongs.new_zeros(len(examples.indices), self._belongs.shape[1])
        weights.index_add_(0, members.rows, self._belongs[members.groups] * members.weights[:, None])
        return weights.clamp(max=1)  # An example that is in several of the merged groups counts once.


BUILT_IN: dict[str, Callable[[], Grouping]] = {
    "label": Label,
    "soft_label": SoftLabel,
    "predicted": Predicted,
    "label_outcome": Outcome,
    "predicted_outcome": lambda: Outcome("predicted_outcome", by_prediction=True),
    CONFIDENCE: Confidence,
    CONFUSION: Confusion,
    RANDOM: Random,
    "subgroups": Subgroups,
}

GroupSpec = str | Grouping | Callable[[Any], Any] | Sequence[str | Grouping | Callable[[Any], Any]]


def resolve(spec: GroupSpec) -> list[Grouping]:
    """Groupings from names, objects and functions. A name that is not built in is a metadata field."""
    groupings: list[Grouping] = []
    for item in spec if isinstance(spec, list | tuple) else [spec]:
        if isinstance(item, str):
            groupings.append(BUILT_IN[item]() if item in BUILT_IN else Metadata(item))
        elif isinstance(item, Grouping) and not isinstance(item, type):
            groupings.append(item)
        elif callable(item) and not isinstance(item, type):
            groupings.append(Metadata(_name_for(item, spec, groupings), item))
        else:
            raise NeurogramError(f"A grouping is a name, a function of the batch or a Grouping, not {item!r}.")
    names = [grouping.name for grouping in groupings]
    if not names or len(set(names)) < len(names):
        raise NeurogramError(f"groups needs at least one grouping, each with a name of its own, not {names}.")
    return groupings


def chain(grouping: Grouping) -> list[Grouping]:
    """The grouping, followed by the one that it wraps, and so on."""
    return [grouping, *chain(grouping.inner)] if isinstance(grouping, Only | Subgroups) else [grouping]


def _name_for(function: Callable, spec: GroupSpec, earlier: Sequence[Grouping]) -> str:
    """A function's name. A lambda is named after its only string constant, as in `batch["site"]`, or else "custom"."""
    if (name := getattr(function, "__name__", "<lambda>")) != "<lambda>":
        return name
    given = spec if isinstance(spec, list | tuple) else []
    taken = {*BUILT_IN, *(getattr(one, "name", one) for one in (*earlier, *given) if not callable(one))}
    texts = [one for one in getattr(getattr(function, "__code__", None), "co_consts", ()) if isinstance(one, str)]
    numbered = (f"custom_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain(texts * (len(texts) == 1), ["custom"], numbered) if name not in taken)


def _number(group: str | int, names: list[str]) -> int:
    """A group's number, from its name or its number. A name comes first, since names may be digits."""
    if str(group) in names:
        return names.index(str(group))
    if group in range(len(names)):
        return int(group)
    raise unknown("group", group, names)
