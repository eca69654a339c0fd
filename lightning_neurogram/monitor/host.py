"""The interface between a run and the training loop that drives it: a Trainer, or the user's own loop."""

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
    """A point in training.

    Attributes:
        step: The number of optimizer steps so far. Snapshots are stored under it.
        logged_step: The step on the loggers' axis. It is lower if the model has several optimizers.
        epoch: Counted from 0.
        ends_epoch: No further batch of this epoch follows.
        is_last: Training is known to end here. Early stopping is not known in advance.
    """

    step: int
    logged_step: int
    epoch: int
    ends_epoch: bool = True
    is_last: bool = False


@dataclass(frozen=True)
class HostData:
    """The held-out data, as the host has it now.

    Attributes:
        loader: A loader or a dataset.
        description: What the log calls it.
        identity: A value that changes when the data is replaced.
        is_validated: The host's validation reads this data, so snapshots can watch that.
        most_batches: How many batches validation reads, or None for all.
        is_recorded: The data is known only from the batches that a validation gives to the model. `loader`, if there is
            one, is only asked for class names and for the order of its examples.
    """

    loader: Any
    description: str
    identity: Any
    is_validated: bool
    most_batches: int | None = None
    is_recorded: bool = False


class Host(Protocol):
    """Gives a run the model, the data and the log folder.

    Attributes:
        ranks: The processes that train together.
        obstacle: Why the host's validation cannot be watched, or None if it can.
        is_dry_run: Only check the set-up and store nothing, as for `fast_dev_run`.
        is_fit: The model is being trained. Otherwise the run is a single validation or test.
    """

    ranks: Ranks
    obstacle: str | None
    is_dry_run: bool
    is_fit: bool

    def runner(self) -> Runner:
        """Returns what runs copies of the model as it is now."""

    def optimizers(self) -> Sequence[Optimizer] | None:
        """Returns None if they are not known."""

    def data(self) -> HostData:
        """Returns the held-out data, or raises a NeurogramError if there is none."""

    def data_identity(self) -> Any:
        """Returns `data().identity`, without the cost of making a loader."""

    def open_store(self, views: Views, max_bytes: float, saved: dict | None, step: int) -> Store:
        """Starts or resumes the stored run, on rank 0. `saved` is the run's state from a checkpoint, if any."""

    def outputs(self) -> Sequence[Output]:
        """Returns where pictures and scalars go. Called on rank 0 only."""

    def has_tensorboard(self) -> bool:
        """Whether one of the outputs is TensorBoard."""
