"""The callback."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset

from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.model.copying import NeverCopied
from lightning_neurogram.errors import NeurogramError, log, warn
from lightning_neurogram.integrations import trainer as lightning
from lightning_neurogram.integrations.host import TrainerHost
from lightning_neurogram.monitor.host import Moment
from lightning_neurogram.monitor.run import RunMonitor
from lightning_neurogram.monitor.settings import Settings
from lightning_neurogram.options import Options, Views
from lightning_neurogram.tasks.classification.task import Classification, Task
from lightning_neurogram.tasks.frames.task import Frames

_CHECKPOINT_KEY = "neurogram"


class Neurogram(lightning.EitherCallback, NeverCopied):
    """Logs topographic maps of a network's layers while it trains, and stores the numbers behind them.

    Args:
        data: Held-out data, or the number of the validation loader to take it from. By default the first.
        layers: Names, globs or module types. "input" is the model's input; "auto" the layers picked by default.
        groups: One or more of "label", "predicted" and the other built-in groupings, fields of the batch,
            functions of the batch, and grouping objects.
        examples_per_group: Replay so many examples of each label, or of each group of a leading metadata field. By
            default all examples of a validation are watched, and 200 a group replayed at other steps.
        layout: How units are placed: "disc", one of the thesis's methods such as "umap_pso", or a function.
        task: By default it is worked out from the validation step; or `Classification`, `Frames`, `Positions`,
            `Regression`, `Features` or your own.
        class_names: In label order. By default the dataset's, if it has any.
        align: Move each feature map until its saliency peak is at the centre. "time" moves the time axis only;
            "tokens" moves token sequences too.
        mask: Weigh profiles by their saliency.
        every_n_epochs: Replaces the default schedule and its time budget.
        every_n_steps: Likewise; or "adaptive", for more snapshots while profiles change fast.
        options: How profiles are computed, and the budgets for memory and storage.
        views: How profiles are drawn.
        name: Tells this callback's run and tags from another Neurogram's.
        strict: Raise on trouble during training, instead of warning once.
    """

    def __init__(
        self,
        data: int | Dataset | DataLoader | None = None,
        layers: str | list[str] | type[nn.Module] | list[str | type[nn.Module]] | None = None,
        groups: str | list[str | Grouping | Callable] | Grouping | Callable = "label",
        examples_per_group: int | Literal["auto"] | None = "auto",
        layout: str | Callable = "disc",
        task: Classification | Frames | Task | None = None,
        class_names: list[str] | None = None,
        *,
        align: bool | str = True,
        mask: bool = False,
        every_n_epochs: int | None = None,
        every_n_steps: int | str | None = None,
        options: Options | None = None,
        views: Views | None = None,
        name: str | None = None,
        strict: bool = False,
    ) -> None:
        self.name = name
        self.settings = Settings.of(
            data, layers, groups, examples_per_group, layout, task, class_names, align=align, mask=mask,
            every_n_epochs=every_n_epochs, every_n_steps=every_n_steps, options=options, views=views, name=name,
            strict=strict,
        )  # fmt: skip
        self._monitor: RunMonitor | None = None
        self._moment: Moment | None = None
        self._wrapping: ExitStack | None = None
        self._saved: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        lightning.check_strategy(trainer)
        lightning.run_before_weight_averaging(trainer, self)
        names = [callback._run_name(trainer, stage) for callback in _neurograms(trainer)]
        if len(set(names)) < len(names):
            raise NeurogramError(f"Each Neurogram needs a name of its own, and theirs are {names}.")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = None

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = self._new_monitor(trainer, pl_module, "fit")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = self._monitor or self._new_monitor(trainer, pl_module, "fit")
        self._moment = None
        if _has_lazy_weights(pl_module):
            log.info("Neurogram: the model has lazy modules, so the first snapshot waits for the first batch.")
        else:
            self._start(self._monitor, lightning.moment_of(trainer, ends_epoch=True))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if monitor := self._started:
            monitor.catch_up()
            monitor.before_step(batch, trainer.current_epoch)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if monitor := self._started:
            monitor.after_backward()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._moment = moment = lightning.moment_of(trainer, trainer.is_last_batch, in_a_batch=True)
        if monitor := self._started:
            monitor.after_step(moment)
        elif self._monitor is not None:
            self._start(self._monitor, moment if moment.step else replace(moment, logged_step=0))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if monitor := self._started:
            monitor.after_epoch(lightning.moment_of(trainer, ends_epoch=True))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if lightning.is_batch_norm_epoch(trainer):
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        monitor, self._monitor = self._started, None
        if monitor is not None:
            monitor.finish(lightning.moment_of(trainer, ends_epoch=True))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._evaluate(trainer, pl_module, "validate")
        elif self._monitor is not None:
            self._monitor.before_validation(None if trainer.sanity_checking else self._moment)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        try:
            self._evaluate(trainer, pl_module, "test")
        except NeurogramError as error:  # A test set may well lack the labels that validation had.
            self._monitor = None
            if self.settings.strict:
                raise
            if trainer.is_global_zero:
                warn(f"Neurogram takes no snapshot of this test: {error}")

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        host: Any = self._monitor and self._monitor.host
        if self._monitor is not None and dataloader_idx == host.number:
            self._monitor.before_batch(batch)
            if self._monitor.snapshots.is_watching:
                around = partial(self._monitor.snapshots.observe, batch)
                self._wrapping = ExitStack()
                self._wrapping.enter_context(lightning.step_wrapped(pl_module, host.step_name, around))

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        if self._monitor is not None and self._wrapping is not None:
            self._unwrap()
            self._monitor.after_batch()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (monitor := self._monitor) is None:
            return
        monitor.after_validation(None if trainer.sanity_checking else self._moment)
        if not monitor.host.trains and self._moment is not None:
            self._monitor = None
            monitor.finish(self._moment)

    on_test_batch_start, on_test_batch_end = on_validation_batch_start, on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        monitor, self._monitor = self._monitor, None
        self._unwrap()
        if monitor is not None and monitor.recorder is not None:
            log.info(f"Neurogram: the snapshots so far are stored. {monitor.how_to_see(drawn=False)}")

    # Not `state_dict`: its key is fixed before a callback can know whether it has a twin with the same arguments.
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._saved is not None:
            checkpoint.setdefault(_CHECKPOINT_KEY, {})[self._run_name(trainer, "fit")] = self._saved

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._saved = checkpoint.get(_CHECKPOINT_KEY, {}).get(self._run_name(trainer, "fit"))

    def __getstate__(self) -> dict[str, Any]:
        """A run in progress stays behind."""
        return vars(self) | {"_monitor": None, "_wrapping": None}

    @property
    def _started(self) -> RunMonitor | None:
        return self._monitor if self._monitor is not None and self._monitor.has_started else None

    def _new_monitor(self, trainer: Trainer, module: LightningModule, stage: str) -> RunMonitor:
        host = TrainerHost(trainer, module, self.settings.data, stage, self._run_name(trainer, stage))
        is_resumed = stage == "fit" and lightning.moment_of(trainer, ends_epoch=True).step > 0
        return RunMonitor(host, self.settings, self._saved if is_resumed else None)

    def _start(self, monitor: RunMonitor, moment: Moment) -> None:
        monitor.start(replace(moment, is_last=False))
        self._saved = monitor.state

    def _evaluate(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if _has_lazy_weights(module):
            raise NeurogramError("The model has lazy modules without weights. Fit it, or load a checkpoint, first.")
        self._moment = replace(lightning.moment_of(trainer, ends_epoch=True), is_last=True)
        self._monitor = self._new_monitor(trainer, module, stage)
        self._monitor.start(self._moment)
        self._monitor.before_validation(self._moment)

    def _unwrap(self) -> None:
        wrapping, self._wrapping = self._wrapping, None
        if wrapping is not None:
            wrapping.close()

    def _run_name(self, trainer: Trainer, stage: str) -> str:
        place = [callback for callback in _neurograms(trainer) if callback.name is None or callback is self].index(self)
        suffix = self.name or (str(place + 1) if place else "")
        return f"{stage}-{suffix}" if suffix else stage


def _neurograms(trainer: Trainer) -> list[Neurogram]:
    return [callback for callback in lightning.callbacks_of(trainer) if isinstance(callback, Neurogram)]


def _has_lazy_weights(module: nn.Module) -> bool:
    """Running such a model would make its weights, from other random numbers than training would use."""
    return any(map(is_lazy, (*module.parameters(), *module.buffers())))
