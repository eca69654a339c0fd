"""The running sums of one snapshot. They stay on the model's device, and ranks simply add theirs up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_neurogram.capture.alignment import Canvas
from lightning_neurogram.capture.examples import Examples, Members
from lightning_neurogram.capture.observer import Activity
from lightning_neurogram.capture.plan import GroupingPlan, LayerPlan, Plan
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError


@dataclass(frozen=True)
class MapSums:
    """Rows are (group, cell), with a last one that takes whatever falls off the canvas."""

    values: Tensor
    coverage: Tensor
    saliency: Tensor | None


class Sums:
    """Weighted sums by grouping.

    Attributes:
        groups: [groups, 7]: count, weight, squared weight, signed weight, confidence, right, labelled.
        units: By layer, [groups, statistics, units]: mean, positive part and, unless the grouping has values only,
            whether the unit fired, and the mean signed by half.
        maps: By layer, where feature maps or masks are wanted.
        exemplars: [ranks, groups]: one more than the place of a group's last example.
        ranges: By layer, [ranks, 2, 2, units]: the highest of the mean and the positive part, and of their negatives.
    """

    def __init__(self, plan: Plan, device: torch.device, ranks: Ranks) -> None:
        self.plan, self.device, self.ranks = plan, device, ranks
        self.groups = [self._zeros(grouping.size, 7) for grouping in plan.groupings]
        self.units = [
            {layer.name: self._zeros(grouping.size, grouping.statistics, layer.units) for layer in plan.layers}
            for grouping in plan.groupings
        ]
        self.maps = [
            {layer.name: self._map_sums(grouping, layer) for layer in plan.layers if grouping.has_maps(layer)}
            for grouping in plan.groupings
        ]
        self.exemplars = [self._zeros(ranks.size, grouping.size) for grouping in plan.groupings]
        self.ranges = {layer.name: self._zeros(ranks.size, 2, 2, layer.units) for layer in plan.layers}
        for ranges in self.ranges.values():
            ranges[ranks.rank] = -torch.inf

    def add(self, examples: Examples, activity: Mapping[str, Activity]) -> dict[str, Tensor]:
        """Add a batch. Returns each layer's mean over positions, [examples, units]."""
        members = [self._members(grouping, examples) for grouping in self.plan.groupings]
        for sums, exemplars, member in zip(self.groups, self.exemplars, members, strict=True):
            confidence, right, labelled = examples.judge(member)
            weights = member.weights
            weighted = torch.stack([weights, examples.halves[member.rows], confidence, right, labelled], 1)
            columns = [(weights > 0)[:, None], weights[:, None], weighted * weights[:, None]]
            sums.index_add_(0, member.groups, torch.cat(columns, 1))
            if self.plan.options.example_inputs:
                places = (examples.places[member.rows] + 1.0) * (weights > 0)
                exemplars[self.ranks.rank].scatter_reduce_(0, member.groups, places, "amax")
        means = {}
        for layer in self.plan.layers:
            statistics = _statistics(layer, activity[layer.name], examples.halves)
            means[layer.name] = statistics[:, 0]
            own = self.ranges[layer.name][self.ranks.rank]
            torch.maximum(own, torch.stack([statistics[:, :2].amax(0), -statistics[:, :2].amin(0)]), out=own)
            landing = None
            for units, maps, member in zip(self.units, self.maps, members, strict=True):
                sums = units[layer.name]
                for rows, groups, weights in _in_chunks(member, len(statistics)):
                    sums.index_add_(0, groups, statistics[rows, : sums.shape[1]] * weights[:, None, None])
                if layer.name in maps:
                    landing = self._landing(layer.canvas, activity[layer.name]) if landing is None else landing
                    _add_maps(maps[layer.name], layer.canvas.cells, landing, activity[layer.name], member)
        return means

    def tensors(self) -> Iterator[Tensor]:
        yield from self.groups
        yield from self.exemplars
        yield from self.ranges.values()
        for units, maps in zip(self.units, self.maps, strict=True):
            yield from units.values()
            for sums in maps.values():
                yield from (tensor for tensor in (sums.values, sums.coverage, sums.saliency) if tensor is not None)

    def _members(self, grouping: GroupingPlan, examples: Examples) -> Members:
        assignment = grouping.grouping.assign(examples)
        if not isinstance(assignment, Members):
            assignment = torch.as_tensor(assignment, device=self.device)
            _check(assignment, grouping, len(examples.places))
        members = Members.of(assignment)
        weights = members.weights * examples.weights[members.rows]
        return Members(members.rows, members.groups, weights, members.classes, members.one_each)

    def _landing(self, canvas: Canvas, activity: Activity) -> Tensor:
        values = activity.values
        if any(canvas.moving) and activity.saliency is not None:
            shifts = canvas.shifts(activity.saliency, activity.valid, self.plan.options.smoothing)
        else:
            shifts = values.new_zeros(len(values), values.ndim - 2, dtype=torch.long)
        return canvas.landing(values.shape[2:], shifts, activity.valid)

    def _map_sums(self, grouping: GroupingPlan, layer: LayerPlan) -> MapSums:
        rows = grouping.size * layer.canvas.cells + 1
        saliency = self._zeros(rows, layer.units) if layer.masked else None
        return MapSums(self._zeros(rows, layer.units), self._zeros(rows), saliency)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)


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


def _statistics(layer: LayerPlan, activity: Activity, halves: Tensor) -> Tensor:
    """[examples, 4, units], over the unshifted positions that are not padding."""
    values = activity.values
    positive = values if layer.layer.never_negative else values.clamp(min=0)
    mean = _over_positions(values, activity.valid)
    positive = mean if positive is values else _over_positions(positive, activity.valid)
    return torch.stack([mean, positive, positive > 0, mean * halves[:, None]], 1)


def _over_positions(values: Tensor, valid: Tensor | None) -> Tensor:
    if values.ndim == 2:
        return values
    if valid is None:
        return values.flatten(2).mean(2)
    inside = valid.flatten(1)[:, None]
    return values.flatten(2).masked_fill(~inside, 0).sum(2) / inside.sum(2).clamp(min=1)


def _in_chunks(members: Members, examples: int) -> Iterator[tuple[Tensor | slice, Tensor, Tensor]]:
    """Overlapping groups have more members than examples: a batch's worth at a time bounds the memory."""
    if members.one_each:
        yield slice(None), members.groups, members.weights
    else:
        yield from zip(*(part.split(examples) for part in (members.rows, members.groups, members.weights)), strict=True)


def _add_maps(sums: MapSums, cells: int, landing: Tensor, activity: Activity, members: Members) -> None:
    """Shifting, cropping, pooling and grouping are one scatter of unit vectors: nothing is padded or looped over."""
    for rows, groups, weights in _in_chunks(members, len(landing)):
        cell = landing[rows]
        target = (groups[:, None] * cells + cell).masked_fill(cell < 0, len(sums.values) - 1).flatten()
        sums.coverage.index_add_(0, target, weights[:, None].expand_as(cell).flatten())
        for total, maps in ((sums.values, activity.values), (sums.saliency, activity.saliency)):
            if total is not None and maps is not None:
                units_last = maps[rows].movedim(1, -1)
                vectors = torch.empty_like(units_last, memory_format=torch.contiguous_format).copy_(units_last)
                vectors.view(len(cell), -1 if len(cell) else 0).mul_(weights[:, None])
                total.index_add_(0, target, vectors.view(-1, maps.shape[1]))
