"""Groups positions by a field of the batch that has a whole number at each, such as a part of speech."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.readout import Reader
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.trial import Trial


@dataclass(frozen=True)
class Tags:
    """One such field. A position whose number is negative is in no group.

    Attributes:
        names: What the numbers stand for; empty if they are their own names.
        known: The groups that are known at the start: all `names`, or else the numbers that occur in the sample.
    """

    field: str
    read: Reader
    names: Sequence[str]
    known: Sequence[str] = ()

    def with_values_of(self, trial: Trial, sample: Sample) -> "Tags":
        """A copy with `known` filled in. All ranks call it together."""
        own = sample.map(lambda batch: self.present_in(trial.prepared(batch)))
        found = {number: name for parts in sample.ranks.gather(own) for part in parts for number, name in part.items()}
        return replace(self, known=list(dict.fromkeys(self.names or [found[number] for number in sorted(found)])))

    def present_in(self, batch: Any) -> dict[int, str]:
        """The numbers that occur in a prepared batch, with their names."""
        numbers = [number for number in self._numbers(batch).unique().tolist() if number >= 0]
        if self.names and numbers and numbers[-1] >= len(self.names):
            raise NeurogramError(f"{self.field!r} has the number {numbers[-1]}, and only {len(self.names)} names.")
        return {number: str(self.names[number] if self.names else number) for number in numbers}

    def codes(self, batch: Any, groups: list[str], grid: tuple[int, ...], margins: tuple[int, int]) -> Tensor:
        """[examples * positions]: the index in `groups` of each labelled position's tag, or -1.

        A tag belongs to the token that the model reads at a position, and not to the one that it predicts there.
        """
        numbers, present = self._numbers(batch), self.present_in(batch)
        if len(grid) == 1 and numbers.ndim == 2 and numbers.shape[1] in (grid[0] + sum(margins), grid[0] + 1):
            numbers = numbers[:, margins[0] :][:, : grid[0]]
        if numbers[0].numel() != torch.Size(grid).numel():
            raise NeurogramError(
                f"To group by {self.field!r} it needs one value for each example or for each position, {list(grid)}, "
                f"but its shape is {list(numbers.shape)}."
            )
        group_of = torch.full((max(present, default=0) + 2,), -1)  # The extra last entry is what -1 looks up.
        group_of[list(present)] = torch.tensor([groups.index(name) for name in present.values()], dtype=torch.long)
        return group_of.to(numbers.device)[numbers.flatten().clamp(min=-1)]

    def _numbers(self, batch: Any) -> Tensor:
        numbers = torch.as_tensor(self.read(batch))
        if numbers.is_floating_point():
            raise NeurogramError(f"To group positions by {self.field!r} it needs whole numbers, not {numbers.dtype}.")
        return numbers.long()
