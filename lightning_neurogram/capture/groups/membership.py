"""Adds the examples of a batch to the sums of the groups that they belong to."""

from collections.abc import Sequence

from torch import Tensor

from lightning_neurogram.capture.groups.examples import Examples, Members
from lightning_neurogram.capture.groups.groupings import checked_members
from lightning_neurogram.capture.plan import GroupingPlan

_MOST_GROUPS_FOR_MATMUL = 24  # Up to this many groups, one matrix product is quicker than adding row by row.


def members_of(grouping: GroupingPlan, examples: Examples) -> Members:
    if examples.assigned is not None:
        return examples.assigned[grouping.name]
    return checked_members(grouping.grouping, examples, grouping.size)


class Membership:
    """The members of one grouping in one batch. `weights` is their weight in the group times their sampling weight."""

    def __init__(self, grouping: GroupingPlan, examples: Examples) -> None:
        members, count = members_of(grouping, examples), len(examples.indices)
        self.name, self.members = grouping.name, members
        self.weights = members.weights * examples.weights[members.rows]
        self._matrix = None
        if grouping.size <= _MOST_GROUPS_FOR_MATMUL or not members.one_each:
            self._matrix = self.weights.new_zeros(grouping.size, count)
            self._matrix.index_put_((members.groups, members.rows), self.weights, accumulate=not members.one_each)

    def add_each(self, sums: Sequence[Tensor], features: Sequence[Tensor]) -> None:
        """Adds each of the features to its sum. Features beyond the last sum are ignored."""
        for pair in zip(sums, features, strict=False):
            self.add(*pair)

    def add(self, sums: Tensor, features: Tensor) -> None:
        """Adds `features`, [examples, ...], with their weights to `sums`, [groups, ...], in place."""
        sums, features = sums.flatten(1), features.flatten(1)
        if self._matrix is None:
            sums.index_add_(0, self.members.groups, features * self.weights[:, None])
        else:
            sums.addmm_(self._matrix, features)
