"""A run's groupings and their current groups."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_neurogram.capture.data.labels import distinct
from lightning_neurogram.capture.groups.examples import SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, as_axes
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.plan import GroupingPlan
from lightning_neurogram.errors import NeurogramError


class Groups:
    """The groupings of a run. Their groups grow when a batch brings a label or a metadata value that is new.

    Attributes:
        plans: For each grouping, its current groups.
    """

    def __init__(self, groupings: Sequence[Grouping], info: SampleInfo) -> None:
        self.groupings, self.info = groupings, info
        self.plans = self._plans()

    def include(self, values: Mapping[str, Iterable[str | None]], classes: int = 0) -> bool:
        """Adds groups for these metadata values, and for this many classes. Returns whether any were new."""
        info = self.info
        new = {name: set(own) - {None, *info.metadata[name]} for name, own in values.items()}
        if classes <= len(info.class_names) and not any(new.values()):
            return False
        metadata = {name: distinct([*info.metadata[name], *own]) for name, own in new.items() if own}
        names = [*info.class_names, *map(str, range(len(info.class_names), classes))]
        self.info = replace(info, metadata={**info.metadata, **metadata}, class_names=names)
        self.plans = self._plans()
        return True

    def _plans(self) -> list[GroupingPlan]:
        plans = []
        for grouping in self.groupings:
            values_only = getattr(grouping, "values_only", False) and grouping is not self.groupings[0]
            plans.append(GroupingPlan(grouping, as_axes(grouping.groups(self.info)), values_only))
            if not plans[-1].size:
                raise NeurogramError(f"The grouping {grouping.name!r} has no groups in the held-out data.")
        return plans


def private_copy(grouping: Any) -> Any:
    """A copy for one run. Groupings store state about the data, and the user may pass one object to several runs."""
    private = copy.copy(grouping)
    if len(chain(grouping)) > 1:
        private.inner = private_copy(grouping.inner)
    return private
