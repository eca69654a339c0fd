"""Lists the examples that contribute most to each group.

This is for groups of pixels, tokens or frames, and for multi-label targets, where one example is in many groups.
"""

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
    """One rank's lists, on the CPU.

    Attributes:
        names: The groups that were known at the time.
        keys: [groups, listed examples], which identify the examples.
        amounts: [groups, listed examples], each example's weight in the group.
    """

    names: list[str]
    keys: np.ndarray
    amounts: np.ndarray


class MemberLists:
    """Collects the top examples of each group of one grouping. It works on the model's device, in bounded memory."""

    def __init__(self) -> None:
        self._grouping: GroupingPlan | None = None
        self._batch: Tensor | None = None
        self._blocks: list[tuple[Tensor, Tensor]] = []
        self._listed: list[Listed] = []

    def add(self, grouping: GroupingPlan, examples: Examples, membership: Membership, batch_size: int) -> None:
        """Adds some of the rows of the current batch, which has `batch_size` examples."""
        if self._grouping is not None and self._grouping.axes != grouping.axes:
            self.on_host()
        self._grouping, members = grouping, membership.members
        rows = members.rows if examples.batch_rows is None else examples.batch_rows[members.rows]
        if self._batch is None:
            self._batch = membership.weights.new_zeros(grouping.size, batch_size)
        amounts = membership.weights
        if examples.batch_rows is None and examples.multilabel and examples.probabilities is not None:
            # The members of a multi-label group all weigh about the same, so the wrong predictions are listed first.
            _, right, _ = examples.score_predictions(members)
            amounts = amounts * (1 + ~right)
        self._batch.view(-1).index_add_(0, members.groups * batch_size + rows, amounts)

    def end_batch(self, keys: np.ndarray) -> None:
        """Finishes the current batch, whose examples `keys` identifies."""
        if (amounts := self._batch) is None:
            return
        self._blocks.append((torch.from_numpy(keys).to(amounts.device, non_blocking=True).expand_as(amounts), amounts))
        self._batch = None
        if sum(block.shape[1] for block, _ in self._blocks) > 3 * MOST_LISTED:
            self._blocks = [self._largest()]

    def on_host(self) -> list[Listed]:
        """Moves the lists to the CPU. There is one `Listed` for each set of groups that the grouping has had."""
        if self._blocks and self._grouping is not None:
            self._listed.append(Listed(self._grouping.names, *(part.cpu().numpy() for part in self._largest())))
            self._blocks = []
        return self._listed

    def _largest(self) -> tuple[Tensor, Tensor]:
        keys, amounts = (torch.cat(parts, 1) for parts in zip(*self._blocks, strict=True))
        amounts, places = amounts.topk(min(MOST_LISTED, amounts.shape[1]))
        return keys.gather(1, places), amounts


def joined_members(parts: Sequence[Listed], grouping: GroupingPlan, keys: np.ndarray) -> GroupMembers:
    """Merges all ranks' lists. The result refers to examples by their position in `keys`, which is sorted."""
    groups = np.concatenate([encoded(one.names, grouping.names).repeat(one.keys.shape[1]) for one in parts])
    listed, amounts = (np.concatenate([getattr(one, name).ravel() for one in parts]) for name in ("keys", "amounts"))
    rows = np.searchsorted(keys, listed).clip(max=len(keys) - 1)
    known = np.flatnonzero((amounts > 0) & (keys[rows] == listed))
    order = known[np.lexsort((rows[known], -amounts[known], groups[known]))]
    order = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < MOST_LISTED]
    return GroupMembers(grouping.axes, groups[order], rows[order], is_whole=False)
