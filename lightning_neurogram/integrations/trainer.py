"""What the callback needs of Lightning, under either of its two package names. All use of its internals is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.classification import Task

T = TypeVar("T")

# Each package's Trainer and CLI accept only subclasses of that package's own Callback.
if not TYPE_CHECKING and find_spec("lightning") and find_spec("lightning.pytorch"):

    class EitherCallback(Callback, import_module("lightning.pytorch").Callback):
        pass

else:
    EitherCallback = Callback

_SHARDING_STRATEGIES = ("FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy", "XLAStrategy")
_WEIGHT_AVERAGERS = ("WeightAveraging", "StochasticWeightAveraging")


def is_a(instance: object, *class_names: str) -> bool:
    return any(cls.__name__ in class_names for cls in type(instance).__mro__)


class TrainerRanks(Ranks):
    def __init__(self, trainer: Trainer) -> None:
        self.strategy, self.rank, self.size = trainer.strategy, trainer.global_rank, trainer.world_size

    def broadcast(self, value: T, source: int = 0) -> T:
        return self.strategy.broadcast(value, source)

    def sum(self, tensor: Tensor) -> Tensor:
        return self.strategy.reduce(tensor.to(self.strategy.root_device), reduce_op="sum").to(tensor.device)


def check_strategy(trainer: Trainer) -> None:
    if is_a(trainer.strategy, *_SHARDING_STRATEGIES):
        raise NeurogramError(
            f"Neurogram cannot run under {type(trainer.strategy).__name__}: it needs the whole model on each device. "
            'Use strategy="ddp", or call compute_profiles on a checkpoint.'
        )


def averages_weights(trainer: Trainer) -> bool:
    return any(is_a(callback, *_WEIGHT_AVERAGERS) for callback in callbacks_of(trainer))


def is_batch_norm_epoch(trainer: Trainer) -> bool:
    """The extra epoch in which SWA runs its averaged weights over the data, to renew their statistics."""
    averagers: list[Any] = [one for one in callbacks_of(trainer) if is_a(one, "StochasticWeightAveraging")]
    return any(trainer.current_epoch == averager.swa_end + 1 for averager in averagers)


def run_before_weight_averaging(trainer: Trainer, callback: Callback) -> None:
    """An averaging callback overwrites the weights when training ends, so the last snapshot has to come first."""
    callbacks = list(callbacks_of(trainer))
    first = next(n for n, other in enumerate(callbacks) if other is callback or is_a(other, *_WEIGHT_AVERAGERS))
    callbacks.insert(first, callbacks.pop(callbacks.index(callback)))
    trainer.callbacks = callbacks  # type: ignore[attr-defined]


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def logged_step(trainer: Trainer) -> int:
    """The loggers' step. With several optimizers, `global_step` runs ahead of it."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def is_ending(trainer: Trainer, ends_epoch: bool) -> bool:
    """Whether this is the last step, as far as the limits tell; every rank gets the same answer."""
    last_epoch = ends_epoch and trainer.current_epoch + 1 == trainer.max_epochs
    return trainer.global_step > 0 and (last_epoch or trainer.global_step == trainer.max_steps)


def held_out_loader(trainer: Trainer, module: LightningModule, number: int) -> Any:
    loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    if loaders is None and source.is_defined():  # The Trainer asks for them only when it first validates.
        with isolated(module, None, Ranks()):
            loaders = source.dataloader()
    flat = [] if loaders is None else getattr(loaders, "flattened", None) or CombinedLoader(loaders).flattened
    flat = [loader for loader in flat if loader is not None and not (isinstance(loader, list) and not loader)]
    if not flat:
        raise NeurogramError(
            "Neurogram needs held-out data, and there is no validation loader. Give the Trainer one, or pass "
            "Neurogram(data=a_loader_or_dataset)."
        )
    if not 0 <= number < len(flat):
        raise NeurogramError(f"data={number} names a loader, and they are numbered 0 to {len(flat) - 1}.")
    return flat[number]


def validation_runner(trainer: Trainer, module: LightningModule, task: Task, loader_number: int) -> Runner:
    """Prepares batches, and runs the model, as Lightning's evaluation loop does."""

    def transfer(batch: Any) -> Any:
        batch = trainer.precision_plugin.convert_input(batch)
        batch = module._on_before_batch_transfer(batch, dataloader_idx=loader_number)
        return trainer.strategy.batch_to_device(batch, dataloader_idx=loader_number)

    return Runner(module, task, transfer, trainer.precision_plugin.forward_context)


@contextmanager
def as_in_validation(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """Hooks that augment only `if self.trainer.training` see a validation, and `self.log` records nothing."""
    stage, own_log = trainer.state.stage, vars(module).get("log")
    if trainer.training:
        trainer.validating = True
    vars(module)["log"] = lambda *args, **kwargs: None
    try:
        yield
    finally:
        trainer.state.stage = stage
        del vars(module)["log"]
        if own_log is not None:
            vars(module)["log"] = own_log
