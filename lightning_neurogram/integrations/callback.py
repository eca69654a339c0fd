"""The callback."""

import re
from collections.abc import Callable
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset

from lightning_neurogram.capture.data.sizes import WHOLE
from lightning_neurogram.capture.groups.groupings import Grouping
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_count, log, warn
from lightning_neurogram.integrations import trainer as lightning
from lightning_neurogram.integrations.session import Session, Settings
from lightning_neurogram.layouts.methods import check_layout
from lightning_neurogram.monitor.schedule import ADAPTIVE
from lightning_neurogram.options import Options, Views
from lightning_neurogram.tasks.classification import Classification, Task
from lightning_neurogram.tasks.frames.task import Frames

_CHECKPOINT_KEY = "neurogram"


class Neurogram(lightning.EitherCallback):
    """Logs topographic maps of a network's layers while it trains, and stores the numbers behind them.

    Args:
        data: Held-out data, or the number of the validation loader to take it from. By default the first.
        layers: Names, globs or module types. "input" is the model's input; "auto" the layers picked by default.
        groups: One or more of "label", "predicted" and the other built-in groupings, fields of the batch,
            functions of the batch, and grouping objects.
        examples_per_group: The most examples sampled for each label, or for each group of a leading metadata field.
        layout: How units are placed: "disc", one of the thesis's methods such as "umap_pso", or a function.
        task: How to run the model on a batch. By default it is worked out; `Frames()` for one prediction per frame.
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
        examples_per_group: int | None = 200,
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
        check_layout(layout)
        if every_n_epochs is not None:
            check_count("every_n_epochs", every_n_epochs)
        if every_n_steps not in (None, ADAPTIVE):
            check_count(f"every_n_steps, unless it is {ADAPTIVE!r},", every_n_steps)
        if name is not None and not re.fullmatch(r"[\w-]{1,64}", name):
            raise NeurogramError(f"name becomes a folder's name: use letters, digits, '_' and '-', not {name!r}.")
        if not isinstance(views, Views | None):
            raise NeurogramError(f"views must be a Views(...), not {views!r}.")
        request = Request(layers, groups, examples_per_group, align, mask, class_names, options or Options(), True)
        self.settings = Settings(
            request, data, task or Classification(), layout, views or Views(), every_n_epochs, every_n_steps, strict
        )
        self.name = name
        self._session: Session | None = None
        self._saved: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        lightning.check_strategy(trainer)
        lightning.run_before_weight_averaging(trainer, self)
        names = [callback._run_name(trainer, stage) for callback in _neurograms(trainer)]
        if len(set(names)) < len(names):
            raise NeurogramError(f"Each Neurogram needs a name of its own, and theirs are {names}.")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._session = None
        if _has_lazy_weights(pl_module):
            log.info("Neurogram: the model has lazy modules, so the first snapshot waits for the first batch.")
        else:
            self._begin(trainer, pl_module, lightning.logged_step(trainer))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        step = lightning.logged_step(trainer) + 1  # Lightning counts this batch only after its hooks.
        if self._session is None:
            self._begin(trainer, pl_module, step if trainer.global_step else 0)
        elif (session := self._active) and session.schedule.due_after_step(trainer.global_step, trainer.current_epoch):
            session.snapshot(step, ends_epoch=trainer.is_last_batch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if session := self._active:
            session.snapshot_after_epoch(lightning.logged_step(trainer))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if lightning.is_batch_norm_epoch(trainer):
            self._end(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end(trainer)
        self._session = None

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._evaluate(trainer, pl_module, "validate")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        try:
            self._evaluate(trainer, pl_module, "test")
        except NeurogramError as error:  # A test set may well lack the labels that validation had.
            if self.settings.strict:
                raise
            if trainer.is_global_zero:
                warn(f"Neurogram takes no snapshot of this test: {error}")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._session is not None and self._session.recorder is not None:
            log.info(f"Neurogram: the snapshots so far are stored. {self._session.how_to_see(drawn=False)}")
        self._session = None

    # Not `state_dict`: its key is fixed before a callback can know whether it has a twin with the same arguments.
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._saved is not None:
            checkpoint.setdefault(_CHECKPOINT_KEY, {})[self._run_name(trainer, "fit")] = self._saved

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._saved = checkpoint.get(_CHECKPOINT_KEY, {}).get(self._run_name(trainer, "fit"))

    @property
    def _active(self) -> Session | None:
        """The session, unless it was only checked, as under `fast_dev_run`, or has ended."""
        return self._session if self._session is not None and self._session.state is not None else None

    def _begin(self, trainer: Trainer, module: LightningModule, logged_step: int) -> None:
        saved = self._saved if trainer.global_step else None
        self._session = Session(trainer, module, self.settings, self._run_name(trainer, "fit"), saved)
        self._saved = self._session.state
        if (session := self._active) and session.step < 0:
            session.snapshot(logged_step, before_training=True)

    def _end(self, trainer: Trainer) -> None:
        if session := self._active:
            session.snapshot(lightning.logged_step(trainer), effort=WHOLE)
            session.finish()
            session.state = None

    def _evaluate(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if _has_lazy_weights(module):
            raise NeurogramError("The model has lazy modules without weights. Fit it, or load a checkpoint, first.")
        session = Session(trainer, module, self.settings, self._run_name(trainer, stage), None)
        if session.state is not None:
            session.snapshot(lightning.logged_step(trainer), effort=WHOLE)
            session.finish()

    def _run_name(self, trainer: Trainer, stage: str) -> str:
        place = [callback for callback in _neurograms(trainer) if callback.name is None or callback is self].index(self)
        suffix = self.name or (str(place + 1) if place else "")
        return f"{stage}-{suffix}" if suffix else stage


def _neurograms(trainer: Trainer) -> list[Neurogram]:
    return [callback for callback in lightning.callbacks_of(trainer) if isinstance(callback, Neurogram)]


def _has_lazy_weights(module: nn.Module) -> bool:
    """Running such a model would make its weights, from other random numbers than training would use."""
    return any(map(is_lazy, (*module.parameters(), *module.buffers())))
