"""For groups that share their examples, as those of pixels, tokens and frames do: which have most of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.labels import encoded
from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.membership import Membership
from lightning_neurogram.capture.plan import GroupingPlan
from lightning_neurogram.results.members import MOST_LISTED, GroupMembers


@dataclass(frozen=True)
class Listed:
    """`keys` and `amounts` are [groups, examples], for the groups that were known at the time."""

    names: list[str]
    keys: np.ndarray
    amounts: np.ndarray


class MemberLists:
    """Of one grouping. It stays on the model's device, and holds a bounded number of examples for each group."""

    def __init__(self) -> None:
        self._grouping: GroupingPlan | None = None
        self._batch: Tensor | None = None
        self._blocks: list[tuple[Tensor, Tensor]] = []
        self._listed: list[Listed] = []

    def add(self, grouping: GroupingPlan, examples: Examples, membership: Membership, batch_size: int) -> None:
        """A part of a batch."""
        if self._grouping is not None and self._grouping.axes != grouping.axes:
            self.on_host()
        self._grouping, members = grouping, membership.members
        rows = members.rows if examples.batch_rows is None else examples.batch_rows[members.rows]
        if self._batch is None:
            self._batch = membership.weights.new_zeros(grouping.size, batch_size)
        amounts = membership.weights
        if examples.batch_rows is None and examples.multilabel and examples.probabilities is not None:
            amounts = amounts * (
                1 + ~examples.score_predictions(members)[1]
            )  # All have as much, so mistakes come first.
        self._batch.view(-1).index_add_(0, members.groups * batch_size + rows, amounts)

    def end_batch(self, keys: np.ndarray) -> None:
        if (amounts := self._batch) is None:
            return
        self._blocks.append((torch.from_numpy(keys).to(amounts.device, non_blocking=True).expand_as(amounts), amounts))
        self._batch = None
        if sum(block.shape[1] for block, _ in self._blocks) > 3 * MOST_LISTED:
            self._blocks = [self._largest()]

    def on_host(self) -> list[Listed]:
        if self._blocks and self._grouping is not None:
            self._listed.append(Listed(self._grouping.names, *(part.cpu().numpy() for part in self._largest())))
            self._blocks = []
        return self._listed

    def _largest(self) -> tuple[Tensor, Tensor]:
        keys, amounts = (torch.cat(parts, 1) for parts in zip(*self._blocks, strict=True))
        amounts, places = amounts.topk(min(MOST_LISTED, amounts.shape[1]))
        return keys.gather(1, places), amounts


def joined_members(parts: Sequence[Listed], grouping: GroupingPlan, keys: np.ndarray) -> GroupMembers:
    """From all ranks' lists. The rows are places in `keys`, which rise."""
    groups = np.concatenate([encoded(one.names, grouping.names).repeat(one.keys.shape[1]) for one in parts])
    listed, amounts = (np.concatenate([getattr(one, name).ravel() for one in parts]) for name in ("keys", "amounts"))
    rows = np.searchsorted(keys, listed).clip(max=len(keys) - 1)
    known = np.flatnonzero((amounts > 0) & (keys[rows] == listed))
    order = known[np.lexsort((rows[known], -amounts[known], groups[known]))]
    order = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < MOST_LISTED]
    return GroupMembers(grouping.axes, groups[order], rows[order], is_whole=False)
