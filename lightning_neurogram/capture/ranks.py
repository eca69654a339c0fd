"""The processes that share a snapshot, and whether they were told to stop."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from lightning_neurogram.errors import NeurogramError

T = TypeVar("T")


class Interrupted(Exception):
    """The process was told to stop, so the snapshot is dropped without a word."""


class Ranks:
    """One process. A subclass that overrides `broadcast` and `sum` makes it many."""

    rank = 0
    size = 1

    def broadcast(self, value: T, source: int = 0) -> T:
        return value

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks; may work in place."""
        return tensor

    def is_interrupted(self) -> bool:
        return False

    def gather(self, value: T) -> list[T]:
        return [self.broadcast(value, source) for source in range(self.size)]

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. If one fails or was told to stop, all raise, so none is left waiting."""
        failure: Exception | None = None
        try:
            if self.size == 1 and self.is_interrupted():
                raise Interrupted
            result = work()
            if self.size > 1 and self.is_interrupted():  # Only now: the others' work may have waited for this rank's.
                raise Interrupted
        except Exception as error:
            if self.size == 1:
                raise
            failure = error
        if self.size == 1:
            return result
        failed = torch.zeros(self.size)
        failed[self.rank] = failure is not None
        culprits = self.sum(failed).nonzero().flatten().tolist()
        if not culprits:
            return result
        interrupted, cause = self.broadcast((isinstance(failure, Interrupted), repr(failure)), culprits[0])
        raise failure or (Interrupted() if interrupted else NeurogramError(f"rank {culprits[0]} failed with {cause}"))

    def on_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone, and give every rank its result or its failure."""
        return self.broadcast(self.together(lambda: work() if self.rank == 0 else None))  # type: ignore[return-value]
