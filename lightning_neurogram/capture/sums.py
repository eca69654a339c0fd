"""The running sums of one snapshot's unit means. They stay on the model's device, and can be added over the ranks."""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.membership import Membership
from lightning_neurogram.capture.plan import Plan


class UnitSums:
    """Weighted sums by group. All layers' units are concatenated, so that a batch takes only a few operations.

    Attributes:
        columns: By layer, its slice of the units.
        groups: For each grouping, [groups, 10]. The first four columns are the examples' count, weight, squared
            weight, and weight signed by half. The next four are weighted sums of: having a confidence, the confidence,
            being right, and having a label. The last two are those of a regression's error, and of having one.
        units: For each grouping, [groups, 2 or 4, units]: the mean and the positive part; and, unless the grouping
            has values only, whether the unit fired, and the mean signed by half.
        ranges: [2, 2, units]: the maximum and the negated minimum over all examples, of the mean and the positive part.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan = plan
        ends = list(itertools.accumulate(layer.units for layer in plan.layers))
        self.columns = {layer.name: slice(end - layer.units, end) for layer, end in zip(plan.layers, ends, strict=True)}
        self.ranges = torch.full((2, 2, ends[-1]), -torch.inf, dtype=torch.float32, device=device)
        self.groups = [self.ranges.new_zeros(grouping.size, 10) for grouping in plan.groupings]
        self.units = [
            self.ranges.new_zeros(one.statistics, one.size, ends[-1]).transpose(0, 1) for one in plan.groupings
        ]

    def add(self, examples: Examples, memberships: Sequence[Membership], activity: Mapping[str, Activity]) -> Tensor:
        """Adds a batch. Returns its means over positions, [examples, units]."""
        pooled = self.pooled(examples, activity)
        mean = torch.cat([layer.values for layer in pooled], 1)
        are_alike = all(layer.positive is layer.values for layer in pooled)
        positive = mean if are_alike else torch.cat([layer.positive for layer in pooled], 1)  # type: ignore[misc]
        extremes = [torch.stack([part.amax(0), -part.amin(0)]) for part in (mean, positive)[: 2 - are_alike]]
        torch.maximum(self.ranges, torch.stack(extremes, 1), out=self.ranges)
        names = [grouping.name for grouping in self.plan.groupings]
        statistics = [mean, positive]
        if any(not self.plan.groupings[names.index(membership.name)].values_only for membership in memberships):
            statistics += [positive.sign(), mean * examples.halves[:, None]]
        for membership in memberships:
            groups, units = self.of_grouping(names.index(membership.name))
            _add_outcomes(groups, membership, examples)
            membership.add_each(units.unbind(1), statistics)
        return mean

    def pooled(self, examples: Examples, activity: Mapping[str, Activity]) -> list[Activity]:
        """The means over positions, for each layer of the plan. A layer without activity gets zeros."""
        return [
            activity[layer.name].pooled(layer.layer.never_negative)
            if layer.name in activity
            else Activity(self.ranges.new_zeros(len(examples.indices), layer.units)).pooled(True)
            for layer in self.plan.layers
        ]

    def of_grouping(self, number: int) -> list[Tensor]:
        """All of one grouping's tensors. Each has the groups on its first axis."""
        return [self.groups[number], self.units[number]]


def _add_outcomes(sums: Tensor, membership: Membership, examples: Examples) -> None:
    """Adds a batch to one of `UnitSums.groups`."""
    members, weights = membership.members, membership.weights
    zeros, has_confidence = torch.zeros_like(weights), examples.probabilities is not None or bool(examples.outcomes)
    outcomes, errors = [zeros] * 4, [zeros] * 2
    if has_confidence or examples.decisions is not None:
        outcomes = [zeros + has_confidence, *examples.score_predictions(members)]
    if examples.errors is not None:
        error = examples.errors.get(membership.name, examples.errors[""])[members.rows]
        errors = [error.nan_to_num(0, torch.inf), ~error.isnan()]
    sizes = zeros + 1 if examples.sizes is None else examples.sizes[members.rows]
    facts = torch.stack([weights / sizes.clamp(min=1), examples.halves[members.rows], *outcomes, *errors], 1)
    sums.index_add_(0, members.groups, torch.column_stack([(weights > 0) * sizes, weights, facts * weights[:, None]]))
