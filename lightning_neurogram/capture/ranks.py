"""Communication between the processes of a distributed run, such that a failure on one rank leaves none waiting."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_neurogram.errors import NeurogramError

T = TypeVar("T")


class Interrupted(Exception):
    """The process was told to stop. The snapshot is dropped, and no warning is given."""


class _FailedElsewhere(BaseException):
    """Another rank has failed. It is a `BaseException`, so that the user's `except Exception` does not catch it."""


class _BeforeCollectives(TorchFunctionMode):
    """Before each collective call in the user's code, checks whether a rank has failed: the call would then hang."""

    def __init__(self, ask: Callable[[], Exception | None]) -> None:
        super().__init__()
        self._ask = ask

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.distributed.distributed_c10d" and (failure := self._ask()):
            raise _FailedElsewhere(failure)
        return func(*args, **kwargs or {})


class Ranks:
    """The ranks of a run. This base class is for a single process; subclasses override `broadcast` and `sum`."""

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
        if self.size == 1:
            if self.is_interrupted():
                raise Interrupted
            return work()
        failure: Exception | None = None
        try:
            with _BeforeCollectives(partial(self._agree, None)):
                result = work()
            if self.is_interrupted():  # Checked after the work, whose collective calls need every rank.
                raise Interrupted
        except _FailedElsewhere as stop:
            raise stop.args[0] from None
        except Exception as error:
            failure = error
        if (agreed := self._agree(failure)) is not None:
            raise agreed
        return result

    def _agree(self, failure: Exception | None) -> Exception | None:
        """Tells all ranks whether any has failed. Returns the error that this rank should raise, or None."""
        failed = torch.zeros(self.size)
        failed[self.rank] = failure is not None
        if not (culprits := self.sum(failed).nonzero().flatten().tolist()):
            return None
        interrupted, cause = self.broadcast((isinstance(failure, Interrupted), repr(failure)), culprits[0])
        return failure or (Interrupted() if interrupted else NeurogramError(f"rank {culprits[0]} failed with {cause}"))

    def on_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone, and give every rank its result or its failure."""
        return self.broadcast(self.together(lambda: work() if self.rank == 0 else None))  # type: ignore[return-value]
