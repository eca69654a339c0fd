"""Turns a batch's positions into rows for the sums. A row for every position would cost too much time and memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.groups.examples import Examples, Members
from lightning_neurogram.tasks.observed import Observation


@dataclass(frozen=True, eq=False)
class LayerOnGrid:
    """A layer's activations, and where they lie relative to the labels.

    Attributes:
        values: [examples, units, cells].
        size: The shape of the grid of cells.
        cells: [positions]: for each labelled position of an example, the cell that holds it.
    """

    values: Tensor
    size: tuple[int, ...]
    cells: Tensor
    never_negative: bool


def by_region(
    positions: Examples,
    members: Members,
    name: str,
    groups: int,
    layers: Mapping[str, LayerOnGrid],
    grid: tuple[int, ...],
) -> Observation:
    """A row for each region: the mean over the positions that one example has in one group.

    Args:
        positions: A row for each position of the batch.
        members: Their groups under the grouping `name`, of which there are so many `groups`.
        grid: The shape of an example's positions.
    """
    device, each = positions.indices.device, torch.Size(grid).numel()
    count = len(positions.indices) // each
    weights = members.weights * (positions.weights if members.one_each else positions.weights[members.rows])
    if members.one_each:
        regions = members.groups.view(count, each) + groups * torch.arange(count, device=device)[:, None]
    else:
        regions = members.groups + groups * (members.rows // each)

    def summed(values: Tensor, slots: Tensor = regions, cells: int = 1) -> Tensor:
        return weights.new_zeros(count * groups * cells).scatter_add_(0, slots.flatten(), values)

    totals = summed(weights)
    divisor, shares, activity = totals.clamp(min=1e-30), {}, {}
    present = _with_weight(torch.arange(count * groups, device=device), totals)
    scales = 1 / divisor[present, None]
    for layer, placed in layers.items():
        if placed.size not in shares:  # The weight that each region has in each cell, once for layers of one size.
            cells, over = placed.values.shape[2], placed.cells
            slots = torch.add(over if members.one_each else over[members.rows % each], regions, alpha=cells)
            shares[placed.size] = summed(weights, slots, cells).view(count, groups, cells)
        parts = [placed.values] if placed.never_negative else [placed.values, placed.values.clamp(min=0)]
        means = [shares[placed.size].bmm(part.mT).flatten(0, 1).index_select(0, present).mul_(scales) for part in parts]
        activity[layer] = Activity(means[0], positive=means[-1], is_pooled=True)
    confidence, right, _ = positions.score_predictions(members)
    outcomes = summed(weights * confidence) / divisor, summed(weights * right) / divisor
    numbers = torch.arange(count * groups, device=device)
    halves = positions.halves[numbers // groups * each]
    sizes, assigned = summed((weights > 0).float()), {name: Members.of(numbers % groups)}
    rows = Examples(numbers, totals, halves, None, numbers, None, False, {}, None, outcomes=outcomes, sizes=sizes)
    return replace(rows, assigned=assigned, batch_rows=numbers // groups), activity


def one_by_one(
    positions: Examples, picks: Tensor, layers: Mapping[str, LayerOnGrid], grid: tuple[int, ...], most_values: int
) -> Iterator[tuple[Examples, dict[str, Activity]]]:
    """A row for each of `picks`, which are indices into `positions`; in parts of about `most_values` activations."""
    each, units = torch.Size(grid).numel(), sum(placed.values.shape[1] for placed in layers.values())
    for part in picks.split(max(most_values // max(units, 1), 1)):
        chosen = replace(_select(positions, part), batch_rows=part // each)
        present = _with_weight(part, chosen.weights)
        examples, own = present // each, present % each
        cells = {size: over[own] for size, over in {one.size: one.cells for one in layers.values()}.items()}
        rows = {name: (one.values[examples, :, cells[one.size]], one.never_negative) for name, one in layers.items()}
        yield (
            chosen,
            {
                name: Activity(values, positive=values if never_negative else values.clamp(min=0), is_pooled=True)
                for name, (values, never_negative) in rows.items()
            },
        )


def _select(positions: Examples, rows: Tensor) -> Examples:
    own = {
        name: value[rows] for name, value in vars(positions).items() if isinstance(value, Tensor) and name != "batch"
    }
    own.pop("predicted", None)
    outcomes = positions.outcomes and (positions.outcomes[0][rows], positions.outcomes[1][rows])
    metadata = {name: codes[rows] for name, codes in positions.metadata.items()}
    return replace(positions, metadata=metadata, outcomes=outcomes, **own)  # type: ignore[arg-type]


def _with_weight(rows: Tensor, weights: Tensor) -> Tensor:
    """Replaces each row without weight by one that has some. Its zeros would make a constant unit seem to vary."""
    return torch.where(weights > 0, rows, rows[weights.argmax()[None]])
