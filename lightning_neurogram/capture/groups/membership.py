"""Adds the examples of a batch to the sums of the groups that they belong to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_neurogram.capture.groups.examples import Examples, Members
from lightning_neurogram.capture.plan import GroupingPlan
from lightning_neurogram.errors import NeurogramError

_MOST_FOR_A_PRODUCT = 24  # Up to this many groups, one matrix product is quicker than adding row by row.


def members_of(grouping: GroupingPlan, examples: Examples) -> Members:
    if examples.assigned is not None:
        return examples.assigned[grouping.name]
    assignment = grouping.grouping.assign(examples)
    if not isinstance(assignment, Members):
        assignment = torch.as_tensor(assignment, device=examples.indices.device)
        _check(assignment, grouping, len(examples.indices))
    return Members.of(assignment)


class Membership:
    def __init__(self, grouping: GroupingPlan, examples: Examples) -> None:
        members, count = members_of(grouping, examples), len(examples.indices)
        self.name, self.members = grouping.name, members
        self.weights = members.weights * examples.weights[members.rows]
        self._matrix = None
        if grouping.size <= _MOST_FOR_A_PRODUCT or not members.one_each:
            self._matrix = self.weights.new_zeros(grouping.size, count)
            self._matrix.index_put_((members.groups, members.rows), self.weights, accumulate=not members.one_each)

    def add_each(self, sums: Sequence[Tensor], features: Sequence[Tensor]) -> None:
        """As many as there are sums."""
        for pair in zip(sums, features, strict=False):
            self.add(*pair)

    def add(self, sums: Tensor, features: Tensor) -> None:
        """[examples, ...] into [groups, ...]."""
        sums, features = sums.flatten(1), features.flatten(1)
        if self._matrix is None:
            sums.index_add_(0, self.members.groups, features * self.weights[:, None])
        else:
            sums.addmm_(self._matrix, features)


def _check(assignment: Tensor, grouping: GroupingPlan, examples: int) -> None:
    if assignment.shape not in [(examples,), (examples, grouping.size)]:
        problem = f"the shape {list(assignment.shape)} for {examples} examples"
    elif assignment.ndim == 1 and assignment.max() >= grouping.size:
        problem = f"the group number {assignment.max()}"
    elif assignment.ndim == 2 and not (assignment >= 0).all():
        problem = "a weight that is negative or NaN"
    else:
        return
    raise NeurogramError(f"The grouping {grouping.name!r} has {grouping.size} groups, and gave {problem}.")
