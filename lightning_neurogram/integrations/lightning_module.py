"""Runs a LightningModule's hooks and steps on a copy of it, as a Trainer would.

It imports neither `pytorch_lightning` nor `lightning`, so it works with the classes of both.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from lightning_neurogram.capture.model.copying import Copier, StandIn, on_private_copies
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.runner import Harness
from lightning_neurogram.capture.model.tracing import StepFinished
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.torch_internals import eager, without_grad_decorators

_DISABLED_METHODS = ("log", "log_dict", "print", "toggle_optimizer", "untoggle_optimizer", "toggled_optimizer")
_WRITES_FILES = re.compile(r"open|write|save|dump|mkdir|makedirs|remove|unlink|rmtree|to_csv|print", re.I)
_LOSS_KEY = re.compile(r"((val|valid|validation|test|eval)[\W_]*)?(total_)?loss([\W_]+(val\w*|test))?", re.I)
_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_SHARED_WITH_TRAINER = ("strategy", "accelerator", "precision_plugin", "profiler", "fit_loop", "validate_loop")
_DEFAULTS_WITHOUT_A_TRAINER = {
    "current_epoch": 0, "global_step": 0, "max_epochs": 1, "max_steps": -1, "logger": None, "loggers": (),
    "callbacks": (), "optimizers": (), "fast_dev_run": False,
}  # fmt: skip
_ONE_PROCESS = {"world_size": 1, "global_rank": 0, "local_rank": 0, "num_devices": 1, "is_global_zero": True}


def is_a(instance: object, *class_names: str) -> bool:
    """`isinstance` by class name, since each of Lightning's two packages has classes of its own."""
    return any(cls.__name__ in class_names for cls in type(instance).__mro__)


def overrides(instance: object, hook: str) -> bool:
    """Whether the instance has this method, and it is not Lightning's default."""
    method = getattr(instance, hook, None)
    defined_in = getattr(inspect.unwrap(method), "__module__", None) or "" if callable(method) else None
    return defined_in is not None and not defined_in.startswith(("pytorch_lightning.core", "lightning.pytorch.core"))


def harness_and_data(model: nn.Module, data: Any) -> tuple[Harness, Any]:
    """Returns how to run the model outside a fit, and on what. A DataModule becomes its first validation loader."""
    model = eager(model)
    trainer = vars(model).get("_trainer")
    datamodule = getattr(trainer, "datamodule", None)
    if is_a(data, "LightningDataModule"):
        datamodule, data = on_private_copies(partial(_set_up_copy, data, trainer), keeps_connections=True)
    if not is_a(model, "LightningModule") and datamodule is None:
        return Harness(), data
    return LightningHarness.of(model, trainer, datamodule), data


def loaders_in(loaders: Any) -> list[Any]:
    """Flattens whatever `val_dataloader` may return into a list of loaders."""
    if hasattr(loaders, "flattened"):
        return loaders.flattened
    if isinstance(loaders, dict | list | tuple):
        return [
            one for part in (loaders.values() if isinstance(loaders, dict) else loaders) for one in loaders_in(part)
        ]
    return [] if loaders is None else [loaders]


@dataclass(frozen=True)
class LightningHarness(Harness):
    """Prepares batches and calls steps as a Trainer does.

    Attributes:
        trainer: The module's real Trainer, or None.
        datamodule: Its batch transfer hooks take the place of the module's. May be None.
        validation_step: The name of the step that evaluates a batch, if the module has one.
        training_step: The name of the training step, if the module has one.
        is_running: The Trainer is in a fit or an evaluation now, so its precision and its processes apply.
        loader_number: What hooks and steps get as `dataloader_idx`.
        runs_start_hooks: Also call the module's hooks for the start of an evaluation and of a batch.
    """

    trainer: Any
    datamodule: Any
    validation_step: str | None
    training_step: str | None
    is_running: bool = False
    loader_number: int = 0
    runs_start_hooks: bool = False

    @classmethod
    def of(cls, model: nn.Module, trainer: Any, datamodule: Any, stage: str = "validation") -> "LightningHarness":
        steps = [name for name in (f"{stage}_step", "validation_step", "test_step") if _has_step(model, name)]
        training = "training_step" if _has_step(model, "training_step") else None
        return cls(trainer, datamodule, next(iter(steps), None), training)

    def private_model(self, model: nn.Module, copier: Copier) -> nn.Module:
        trainer = _PrivateTrainer(self, copier)
        if self.trainer is not None:
            copier.replace(self.trainer, trainer)
        copy = trainer.model = trainer.lightning_module = copier.copy(model)
        for module in copy.modules():
            if is_a(module, "LightningModule") or module is copy:
                _disconnect(module, trainer)
        getattr(copy, f"on_{self._stage}_model_eval", copy.eval)()
        for hook in ("start", "epoch_start") if self.runs_start_hooks else ():
            getattr(copy, f"on_{self._stage}_{hook}")()
        return copy

    def prepare(self, model: nn.Module, batch: Any) -> Any:
        batch = self.trainer.precision_plugin.convert_input(batch) if self.is_running else self.cast(model, batch)
        for hook in _TRANSFER_HOOKS:
            in_datamodule = overrides(self.datamodule, hook) or not hasattr(model, hook)
            owner = vars(model)["_trainer"].datamodule if in_datamodule else model
            device = [device_of(model)] if hook == "transfer_batch_to_device" else []
            batch = getattr(owner, hook)(batch, *device, self.loader_number)
        return batch

    def precision(self) -> AbstractContextManager:
        return self.trainer.precision_plugin.forward_context() if self.is_running else nullcontext()

    def call_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        if self.runs_start_hooks and name == self.validation_step:
            self._call_with_batch(getattr(model, f"on_{self._stage}_batch_start"), batch)
        try:
            return self._call_with_batch(without_grad_decorators(getattr(model, name)), batch)
        except Exception:
            if vars(model)["_trainer"].has_skipped_backward:  # The rest of the step needed those gradients.
                raise StepFinished from None
            raise

    def loss_of_step(self, name: str, model: nn.Module, batch: Any) -> Any:
        """Returns the loss that the step returns or, for an evaluation step, logs under a key such as "val_loss"."""
        logged: list[Any] = []

        def log_dict(values: Any = (), *args: Any, **kwargs: Any) -> None:
            logged.extend(
                value for key, value in dict(kwargs.get("dictionary", values)).items() if _LOSS_KEY.fullmatch(key)
            )
            if logged:
                raise StepFinished

        if name != self.training_step:
            vars(model).update(log_dict=log_dict, log=lambda name, value, *args, **kwargs: log_dict({name: value}))
        with suppress(StepFinished):
            returned = self.call_step(name, model, batch)
            if isinstance(returned, Mapping) or name == self.training_step:
                return returned.get("loss") if isinstance(returned, Mapping) else returned
        return next(iter(logged), None)

    def companions(self) -> list[Any]:
        return [self.datamodule]

    def _call_with_batch(self, method: Callable, batch: Any) -> Any:
        """Calls a step or hook with as many of `batch`, `batch_idx` and `dataloader_idx` as it takes."""
        signature = inspect.signature(method)
        for arguments in ([batch, 0, self.loader_number], [batch, 0], [batch]):
            if _accepts(signature, arguments) and (len(arguments) < 3 or self._takes_loader_index(signature)):
                break
        return method(*arguments)

    def with_start_hooks(self, model: nn.Module, is_needed: bool) -> "LightningHarness | None":
        names = (f"on_{self._stage}_{hook}" for hook in ("start", "epoch_start", "batch_start"))
        hooks = [inspect.unwrap(getattr(model, name)) for name in names if overrides(model, name)]
        # Even on a copy, a hook that writes files would write the user's. Guess that from the names in its code.
        writes = any(_WRITES_FILES.search(name) for hook in hooks for name in hook.__code__.co_names)
        return replace(self, runs_start_hooks=True) if hooks and (is_needed or not writes) else None

    def remarks(self) -> list[str]:
        hooked = any(overrides(self.datamodule, hook) for hook in _TRANSFER_HOOKS) and not self.is_running
        return [f"batches go through the hooks of {type(self.datamodule).__name__}"] if hooked else []

    @property
    def _stage(self) -> str:
        return "test" if self.validation_step == "test_step" else "validation"

    def _takes_loader_index(self, signature: inspect.Signature) -> bool:
        return self.loader_number > 0 or "dataloader_idx" in signature.parameters or not _accepts(signature, [0, 0])


class _PrivateTrainer:
    """The `self.trainer` of a copied module. It says that an evaluation is running.

    Other attributes are copied from the real Trainer when they are first read, and its methods do nothing.
    """

    def __init__(self, harness: LightningHarness, copier: Copier) -> None:
        self._harness, self._copier = harness, copier
        self.model: Any = None
        self.lightning_module: Any = None
        self.testing = harness.validation_step == "test_step"
        self.validating, self.evaluating = not self.testing, True
        self.training = self.sanity_checking = self.predicting = self.has_skipped_backward = False
        if not harness.is_running:
            vars(self).update(_ONE_PROCESS, strategy=_OneProcess())

    def __getattr__(self, name: str) -> Any:
        trainer = self._harness.trainer
        if name == "datamodule":
            value = self._copier.copy(self._harness.datamodule)
        elif trainer is None and name not in _DEFAULTS_WITHOUT_A_TRAINER:
            raise AttributeError(f"The model reads trainer.{name}, and it is not attached to a Trainer")
        elif trainer is None:
            value = _DEFAULTS_WITHOUT_A_TRAINER[name]
        elif name == "state":
            value = replace(trainer.state, stage=_running_stage(trainer, self.testing))
        elif inspect.ismethod(value := getattr(trainer, name)):
            value = StandIn(name)
        elif name not in _SHARED_WITH_TRAINER:
            value = self._copier.copy(value)
        setattr(self, name, value)
        return value


class _OneProcess:
    """The strategy of a model that is profiled in one process, even if it was trained in many."""

    def all_gather(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor

    reduce = broadcast = all_gather

    def barrier(self, name: str | None = None) -> None:
        pass


def _running_stage(trainer: Any, testing: bool) -> Any:
    stages = inspect.getmodule(type(trainer.state)).RunningStage  # type: ignore[union-attr]
    return stages.TESTING if testing else stages.VALIDATING


def _disconnect(module: nn.Module, trainer: _PrivateTrainer) -> None:
    """Replaces a copied module's methods, so that its steps cannot reach the real loggers or optimizers."""

    def stand_ins(name: str, *args: Any, **kwargs: Any) -> Any:
        count = len(getattr(trainer._harness.trainer, name, ()))
        return [StandIn(name)] * count if count > 1 else StandIn(name)

    def skip_backward(*args: Any, **kwargs: Any) -> None:
        trainer.has_skipped_backward = True

    own = vars(module)
    own.update(dict.fromkeys(_DISABLED_METHODS, StandIn("log")), _trainer=trainer, manual_backward=skip_backward)
    own.update(optimizers=partial(stand_ins, "optimizers"), lr_schedulers=partial(stand_ins, "lr_scheduler_configs"))


def _set_up_copy(datamodule: Any, trainer: Any, copier: Copier) -> tuple[Any, Any]:
    """Returns a copy of the DataModule and its first validation loader. `setup` is called on the copy if needed."""
    if not overrides(datamodule, "val_dataloader"):
        raise NeurogramError(f"{type(datamodule).__name__} has no val_dataloader. Pass one of its loaders instead.")
    if trainer is not None:
        copier.replace(trainer, trainer)
    copy = copier.copy(datamodule)
    for stage in (None, "validate", "fit"):
        try:
            if stage is not None:
                copy.prepare_data()
                copy.setup(stage)
            loader = loaders_in(copy.val_dataloader())[0]
            if getattr(loader, "dataset", loader) is not None:
                copier.files.pop_all()  # Leave the copied files open, since the loader reads them later.
                return copy, loader
        except (AttributeError, TypeError, LookupError, OSError, AssertionError, RuntimeError):
            if stage == "fit":
                raise
    raise NeurogramError(f"The val_dataloader of {type(datamodule).__name__} has no dataset.")


def _has_step(model: nn.Module, name: str) -> bool:
    """Whether the module defines this step, and it takes a batch and not a `dataloader_iter`."""
    if not is_a(model, "LightningModule") or not overrides(model, name):
        return False
    return "dataloader_iter" not in inspect.signature(getattr(model, name)).parameters


def _accepts(signature: inspect.Signature, arguments: list[Any]) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True
