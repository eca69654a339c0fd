"""What a run needs from whoever drives the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch.optim import Optimizer

from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.options import Views
from lightning_neurogram.storage.store import Store
from lightning_neurogram.views.records import Output


@dataclass(frozen=True)
class Moment:
    """`logged_step` is the loggers' own count. `is_last`: training ends here, as far as can be foreseen."""

    step: int
    logged_step: int
    epoch: int
    ends_epoch: bool = True
    is_last: bool = False


@dataclass(frozen=True)
class HostData:
    """The held-out data as it is now.

    Attributes:
        identity: Changes when the data is replaced.
        is_validated: The host's validation reads it too.
        most_batches: How far validation reads it, if not to its end.
        is_recorded: It is known only from the batches of a validation. `loader`, if any, is for names and order.
    """

    loader: Any
    description: str
    identity: Any
    is_validated: bool
    most_batches: int | None = None
    is_recorded: bool = False


class Host(Protocol):
    """Attributes:
    obstacle: Why its validation does not show the weights that are trained, if it does not.
    only_checks: Set up, but store nothing.
    trains: It is a fit, and not one evaluation.
    """

    ranks: Ranks
    obstacle: str | None
    only_checks: bool
    trains: bool

    def runner(self) -> Runner: ...

    def optimizers(self) -> Sequence[Optimizer] | None:
        """None if they are not known."""

    def data(self) -> HostData: ...

    def data_identity(self) -> Any:
        """`data().identity`, without making a loader."""

    def open_store(self, views: Views, budget: float, saved: dict | None, step: int) -> Store:
        """On rank 0. `saved` is what a checkpoint holds of the run."""

    def outputs(self) -> Sequence[Output]: ...

    def shows_pictures(self) -> bool:
        """Whether its outputs include TensorBoard."""
