"""The running sums of one snapshot. They stay on the model's device, and ranks simply add theirs up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.membership import Membership
from lightning_neurogram.capture.observer import Activity
from lightning_neurogram.capture.plan import GroupingPlan, LayerPlan, Plan
from lightning_neurogram.capture.ranks import Ranks

_WORTH_A_CALL = 10_000  # Values per example.


@dataclass(frozen=True)
class MapSums:
    """[groups, units, cells + 1]; the last cell takes whatever falls off the canvas.

    `coverage` has one unit, and for a layer that moves one cell.
    """

    values: Tensor
    coverage: Tensor
    saliency: Tensor | None


class Sums:
    """Weighted sums, in lists by grouping.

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
        self._scratch = self._zeros(0)

    def add(self, examples: Examples, activity: Mapping[str, Activity]) -> dict[str, Tensor]:
        """Add a batch. Returns each layer's mean over positions, [examples, units]."""
        memberships = [Membership(grouping, examples) for grouping in self.plan.groupings]
        for number, membership in enumerate(memberships):
            self._add_outcomes(number, membership, examples)
        means = {}
        for layer in self.plan.layers:
            statistics = self._statistics(layer, activity[layer.name], examples.halves)
            means[layer.name] = statistics[:, 0]
            own = self.ranges[layer.name][self.ranks.rank]
            torch.maximum(own, torch.stack([statistics[:, :2].amax(0), -statistics[:, :2].amin(0)]), out=own)
            for units, membership in zip(self.units, memberships, strict=True):
                membership.add(units[layer.name], statistics[:, : units[layer.name].shape[1]])
            mapped = [
                (maps[layer.name], m) for maps, m in zip(self.maps, memberships, strict=True) if layer.name in maps
            ]
            if mapped and activity[layer.name].adds_to_maps:
                self._add_maps(layer, activity[layer.name], mapped)
        return means

    def tensors(self) -> Iterator[Tensor]:
        yield from (*self.groups, *self.exemplars, *self.ranges.values())
        for units, maps in zip(self.units, self.maps, strict=True):
            yield from units.values()
            for sums in maps.values():
                yield from (tensor for tensor in (sums.values, sums.coverage, sums.saliency) if tensor is not None)

    def _add_outcomes(self, number: int, membership: Membership, examples: Examples) -> None:
        members, weights = membership.members, membership.weights
        facts = torch.stack([weights, examples.halves[members.rows], *examples.judge(members)], 1)
        self.groups[number].index_add_(
            0, members.groups, torch.column_stack([weights > 0, weights, facts * weights[:, None]])
        )
        if self.plan.options.example_inputs:
            places = (examples.places[members.rows] + 1) * (weights > 0)
            self.exemplars[number][self.ranks.rank].scatter_reduce_(0, members.groups, places.float(), "amax")

    def _statistics(self, layer: LayerPlan, activity: Activity, halves: Tensor) -> Tensor:
        """[examples, 4, units], over the unshifted positions that are not padding."""
        values, valid = activity.values, activity.valid
        mean = positive = _over_positions(values, valid)
        if activity.at_frame is not None:
            positive = _over_positions(activity.at_frame.clamp(min=0), None)
        elif not layer.layer.never_negative:
            positive = _over_positions(torch.clamp(values, min=0, out=self._temporary(*values.shape)), valid)
        return torch.stack([mean, positive, positive > 0, mean * halves[:, None]], 1)

    def _add_maps(self, layer: LayerPlan, activity: Activity, mapped: list[tuple[MapSums, Membership]]) -> None:
        canvas, values, saliency = layer.canvas, activity.values, activity.saliency
        if any(canvas.moving) and saliency is not None:
            shifts = canvas.shifts(saliency.sum(1), activity.valid, self.plan.options.smoothing)
        else:
            shifts = values.new_zeros(len(values), values.ndim - 2, dtype=torch.long)
        landing = canvas.landing(values.shape[2:], shifts, activity.valid)[:, None]
        parts = {"values": values}
        if any(canvas.moving):  # What a shift uncovers counts as zero; padding that stayed put does not count at all.
            for sums, membership in mapped:
                membership.add(sums.coverage, values.new_ones(()).expand(len(values), 1, 1))
        else:
            parts["coverage"] = values.new_ones(()).expand(landing.shape)
        if layer.masked and saliency is not None:
            parts["saliency"] = saliency
        slides = values.is_cpu and values.shape[2:] == canvas.shape == canvas.size and activity.valid is None
        slides &= len(mapped) == 1 and mapped[0][1].members.one_each and values.is_contiguous()
        for name, maps in parts.items():
            flat = maps.reshape(*maps.shape[:2], -1)
            if slides and flat[0].numel() >= _WORTH_A_CALL:
                _slide_into(
                    getattr(mapped[0][0], name), flat, canvas.offsets(shifts), landing < canvas.cells, mapped[0][1]
                )
                continue
            placed = self._temporary(*flat.shape[:2], canvas.cells + 1).zero_()
            placed.scatter_add_(2, landing.expand_as(flat), flat)
            for sums, membership in mapped:
                membership.add(getattr(sums, name), placed)

    def _temporary(self, *shape: int) -> Tensor:
        """The same memory every time: fresh memory costs a CPU more than the arithmetic that is done in it."""
        size = torch.Size(shape).numel()
        if size > len(self._scratch):
            self._scratch = self._scratch.new_empty(size)
        return self._scratch[:size].view(shape)

    def _map_sums(self, grouping: GroupingPlan, layer: LayerPlan) -> MapSums:
        shape = grouping.size, layer.units, layer.canvas.cells + 1
        coverage = self._zeros(grouping.size, 1, 1 if any(layer.canvas.moving) else shape[2])
        return MapSums(self._zeros(*shape), coverage, self._zeros(*shape) if layer.masked else None)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)


def _slide_into(sums: Tensor, maps: Tensor, offsets: Tensor, inside: Tensor, membership: Membership) -> None:
    """What the scatter does, twice as fast on a CPU: along the flattened positions, a shift is an offset."""
    maps, factors = maps.contiguous(), inside * membership.weights[:, None, None]
    (_, units, positions), row = maps.shape, sums.shape[2]
    for example, (group, offset) in enumerate(zip(membership.members.groups.tolist(), offsets.tolist(), strict=True)):
        start, shape = max(-offset, 0), (units, positions - abs(offset))
        sums.as_strided(shape, (row, 1), group * units * row + start + offset).addcmul_(
            maps.as_strided(shape, (positions, 1), maps.storage_offset() + example * units * positions + start),
            factors.as_strided(shape, (0, 1), example * positions + start),
        )


def _over_positions(values: Tensor, valid: Tensor | None) -> Tensor:
    if values.ndim == 2:
        return values
    if valid is None:
        return values.flatten(2).mean(2)
    inside = valid.flatten(1)[:, None]
    return values.flatten(2).masked_fill(~inside, 0).sum(2) / inside.sum(2).clamp(min=1)
