"""What the callback needs to know about a Trainer, some of it private, under either of Lightning's package names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_neurogram.capture.data.datasets import is_indexed
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.lightning_module import is_a
from lightning_neurogram.monitor.host import Moment

T = TypeVar("T")

# Each package's Trainer and CLI accept only subclasses of that package's own Callback.
if not TYPE_CHECKING and find_spec("lightning") and find_spec("lightning.pytorch"):

    class EitherCallback(Callback, import_module("lightning.pytorch").Callback):
        pass

else:
    EitherCallback = Callback

_UNSUPPORTED_STRATEGIES = ("FSDPStrategy", "DeepSpeedStrategy", "XLAStrategy")
_WEIGHT_AVERAGERS = ("WeightAveraging", "StochasticWeightAveraging")


class TrainerRanks(Ranks):
    """Communicates through the Trainer's strategy."""

    def __init__(self, trainer: Trainer) -> None:
        self.strategy, self.rank, self.size = trainer.strategy, trainer.global_rank, trainer.world_size
        self._trainer = trainer

    def is_interrupted(self) -> bool:
        return self._trainer.received_sigterm

    def broadcast(self, value: T, source: int = 0) -> T:
        return self.strategy.broadcast(value, source)

    def sum(self, tensor: Tensor) -> Tensor:
        return self.strategy.reduce(tensor.to(self.strategy.root_device), reduce_op="sum").to(tensor.device)


def check_strategy(trainer: Trainer) -> None:
    if is_a(trainer.strategy, *_UNSUPPORTED_STRATEGIES):
        raise NeurogramError(
            f"Neurogram cannot run under {type(trainer.strategy).__name__}, on which it has never been tested. "
            'Use strategy="ddp" or ModelParallelStrategy, or call compute_profiles on a checkpoint.'
        )


def averages_weights(trainer: Trainer) -> bool:
    return any(is_a(callback, *_WEIGHT_AVERAGERS) for callback in callbacks_of(trainer))


def is_batch_norm_epoch(trainer: Trainer) -> bool:
    """Whether this is the extra epoch in which SWA updates the batch-norm statistics of its averaged weights."""
    averagers: list[Any] = [one for one in callbacks_of(trainer) if is_a(one, "StochasticWeightAveraging")]
    return any(trainer.current_epoch == averager.swa_end + 1 for averager in averagers)


def run_before_weight_averaging(trainer: Trainer, callback: Callback) -> None:
    """Moves the callback ahead of any that averages weights, since those overwrite the weights when training ends."""
    callbacks = list(callbacks_of(trainer))
    first = next(n for n, other in enumerate(callbacks) if other is callback or is_a(other, *_WEIGHT_AVERAGERS))
    callbacks.insert(first, callbacks.pop(callbacks.index(callback)))
    trainer.callbacks = callbacks  # type: ignore[attr-defined]


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def logged_step(trainer: Trainer) -> int:
    """Returns the loggers' step. With several optimizers, `global_step` is higher."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def moment_of(trainer: Trainer, ends_epoch: bool, in_a_batch: bool = False) -> Moment:
    """Pass `in_a_batch` from a batch's hooks: the loggers count a batch only after those, and after its validation."""
    logged = logged_step(trainer) + in_a_batch
    is_past_an_epoch = trainer.current_epoch > 0 or (ends_epoch and logged > 0)
    # `global_step` stays 0 if the module steps a raw optimizer. If it still is after an epoch, count batches instead.
    step = trainer.global_step or logged * is_past_an_epoch
    is_last = (ends_epoch and trainer.current_epoch + 1 == trainer.max_epochs) or step == trainer.max_steps
    return Moment(step, logged, trainer.current_epoch, ends_epoch, is_last=step > 0 and is_last)


def owner_of_validation_loaders(trainer: Trainer) -> Any:
    """Returns the module or DataModule that has `val_dataloader`, or the loaders given to `fit`, or None."""
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    return source.instance if source.is_defined() else None


def length_of(loader: Any) -> int | None:
    """Returns None for a stream. Its `len` may be a guess, and once that is read, torch warns if it was too low."""
    return len(loader) if is_indexed(loader) and hasattr(loader.batch_sampler, "__len__") else None


def most_batches(limit: int | float, loader: Any) -> int | None:
    """Turns `limit_val_batches`, a count or a fraction, into a count. None means all batches."""
    if isinstance(limit, int):
        return limit
    return None if limit == 1 or (length := length_of(loader)) is None else max(int(length * limit), 1)


def batches_in_a_dev_run(trainer: Trainer) -> int | None:
    return int(getattr(trainer, "fast_dev_run", 0)) or None


@contextmanager
def step_wrapped(module: LightningModule, name: str, around: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
    """Within the block, the next call of the module's method `name` goes through `around`.

    The wrapper removes itself before the step runs, so the user's code never sees it on the module.
    """
    own = vars(module)
    before, step = own.get(name), getattr(module, name)

    def restore() -> None:
        if own.get(name) is wrapper:
            own.pop(name)
            own.update({name: before} if before else {})

    @wraps(step)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        restore()
        return around(lambda: step(*args, **kwargs))

    own[name] = wrapper
    try:
        yield
    finally:
        restore()
