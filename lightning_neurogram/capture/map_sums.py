"""The running sums of one snapshot's aligned feature maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.groups.membership import Membership
from lightning_neurogram.capture.plan import GroupingPlan, LayerPlan, Plan
from lightning_neurogram.results.profiles import INPUT

_LEAST_VALUES_TO_SLIDE = 10_000  # From this many values per example, one call per example is faster than a scatter.


@dataclass(frozen=True)
class LayerMaps:
    """One layer's sums under one grouping. The extra last cell collects padding, and positions shifted out of the grid.

    Attributes:
        values: [groups, units, cells + 1].
        coverage: The weight that was added to each cell, [groups, 1, cells + 1]; or [groups, 1, 1] if aligned.
        saliency: Like `values`; only if the layer is masked.
        squares: Like `values`; only for the input, to estimate the error of its mean pictures.
    """

    values: Tensor
    coverage: Tensor
    saliency: Tensor | None
    squares: Tensor | None


class MapSums:
    """The weighted sums of feature maps. Each attribute is a list with one entry per grouping.

    Attributes:
        layers: By name, the sums of each layer that needs feature maps or a mask.
        counts: [groups], the number of examples that were added.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.layers = [
            {layer.name: self._layer_maps(grouping, layer) for layer in plan.layers if grouping.has_maps(layer)}
            for grouping in plan.groupings
        ]
        self.counts = [self._zeros(grouping.size) for grouping in plan.groupings]
        self._scratch = self._zeros(0)

    def add(self, memberships: Sequence[Membership], activity: Mapping[str, Activity]) -> None:
        for counts, membership in zip(self.counts, memberships, strict=True):
            counts.index_add_(0, membership.members.groups, (membership.weights > 0).float())
        for layer in self.plan.layers:
            pairs = zip(self.layers, memberships, strict=True)
            mapped = [(maps[layer.name], membership) for maps, membership in pairs if layer.name in maps]
            if mapped and layer.name in activity:
                self._add_maps(layer, activity[layer.name], mapped)

    def of_grouping(self, number: int) -> list[Tensor]:
        """All of one grouping's tensors. Each has the groups on its first axis."""
        parts = (part for sums in self.layers[number].values() for part in vars(sums).values())
        return [self.counts[number], *(part for part in parts if part is not None)]

    def _add_maps(self, layer: LayerPlan, activity: Activity, mapped: list[tuple[LayerMaps, Membership]]) -> None:
        """Shifts one layer's feature maps, pools them to its canvas, and adds them to each grouping's sums."""
        canvas, values, saliency = layer.canvas, activity.values, activity.saliency
        if any(canvas.moving) and saliency is not None:
            shifts = canvas.shifts(saliency.sum(1), activity.valid, self.plan.options.smoothing)
        else:
            shifts = values.new_zeros(len(values), values.ndim - 2, dtype=torch.long)
        landing = canvas.landing(values.shape[2:], shifts, activity.valid)[:, None]
        parts = {"values": values} | ({"squares": values.square()} if layer.name == INPUT else {})
        # With alignment, a cell that an example does not reach counts as zero. Without, it is left out of the mean.
        if any(canvas.moving):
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
            if slides and flat[0].numel() >= _LEAST_VALUES_TO_SLIDE:
                _slide_into(
                    getattr(mapped[0][0], name), flat, canvas.offsets(shifts), landing < canvas.cells, mapped[0][1]
                )
                continue
            placed = self._temporary(*flat.shape[:2], canvas.cells + 1).zero_()
            placed.scatter_add_(2, landing.expand_as(flat), flat)
            for sums, membership in mapped:
                membership.add(getattr(sums, name), placed)

    def _temporary(self, *shape: int) -> Tensor:
        """A view of a reused buffer. On a CPU, allocating a new one would take longer than the arithmetic."""
        size = torch.Size(shape).numel()
        if size > len(self._scratch):
            self._scratch = self._scratch.new_empty(size)
        return self._scratch[:size].view(shape)

    def _layer_maps(self, grouping: GroupingPlan, layer: LayerPlan) -> LayerMaps:
        shape = grouping.size, layer.units, layer.canvas.cells + 1
        coverage = self._zeros(grouping.size, 1, 1 if any(layer.canvas.moving) else shape[2])
        saliency, squares = (self._zeros(*shape) if has else None for has in (layer.masked, layer.name == INPUT))
        return LayerMaps(self._zeros(*shape), coverage, saliency, squares)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)


def _slide_into(sums: Tensor, maps: Tensor, offsets: Tensor, inside: Tensor, membership: Membership) -> None:
    """Adds shifted maps to the sums, twice as fast on a CPU as `scatter_add_`.

    Along the flattened positions a shift is just an offset. `inside` zeroes the positions that would wrap around.
    """
    maps, factors = maps.contiguous(), inside * membership.weights[:, None, None]
    (_, units, positions), row = maps.shape, sums.shape[2]
    for example, (group, offset) in enumerate(zip(membership.members.groups.tolist(), offsets.tolist(), strict=True)):
        start, shape = max(-offset, 0), (units, positions - abs(offset))
        sums.as_strided(shape, (row, 1), group * units * row + start + offset).addcmul_(
            maps.as_strided(shape, (positions, 1), maps.storage_offset() + example * units * positions + start),
            factors.as_strided(shape, (0, 1), example * positions + start),
        )
