"""`Neurogram`, the Lightning callback. It passes the Trainer's events on to a `RunMonitor`."""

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
    """Shows what each layer of a network responds to while it trains, and reports what is wrong with the run.

    It hooks into your own `validation_step`, and averages each unit's activation over the held-out examples of each
    class. Such a snapshot is taken before the first step, after each epoch and at the end, within a budget of a few
    percent of the training time. Where there is no validation to watch, it runs a copy of the model on a sample of the
    held-out data, which is called a replay. Training itself is not changed.

    What is logged:
        - To the console: which layers and labels it found, each problem as it appears (such as a frozen layer, a
          shortcut or wrong labels), and a summary at the end.
        - To TensorBoard, MLflow or W&B: an overview, under the tag "neurogram/0_overview"; a map of each layer for each
          class, in which similar units are neighbours and red means more active than for the average class; maps by
          confidence; how well each layer separates the classes; and at the end, how many units could be pruned.
        - To `neurogram/fit/` in the logger's `log_dir`: the numbers of every snapshot.

    How to see it:
        - Run `tensorboard --logdir lightning_logs`, and open the Neurogram tab or Images.
        - Run `neurogram report LOG_DIR` to get that tab as one HTML file.
        - Call `load_run(trainer.log_dir)` for the findings, the numbers and matplotlib figures.

    Args:
        data: The held-out data: a Dataset, a DataLoader, or the index of one of the Trainer's validation loaders. By
            default, the first validation loader.
        layers: One or a list of: a module's path ("encoder.layer3"), an activation function after a module
            ("fc1.relu"), a glob ("blocks.*.mlp"), a module type (`nn.GELU`), "input" for the model's input, and "auto"
            for the default, which is up to eight layers spread over the depth.
        groups: How examples are split into groups, each of which gets a map. One or a list of: "label", "predicted",
            "soft_label", "label_outcome", "predicted_outcome", "confusion", "confidence", "subgroups", "random", the
            name of a field of the batch, a function from a batch to one value per example, or a `Grouping`.
        examples_per_group: "auto" uses all examples of a validation, and 200 of each label for a replay. With a number,
            every snapshot is a replay of so many of each label, or of each value if `groups` begins with a field of
            the batch. With None, it is a replay of up to `Options.max_examples` in all.
        layout: How units are placed on a map: "disc", another method of `compute_layout` such as "umap_pso", or a
            function from an array of [units, features] to one of [units, 2].
        task: What the model predicts, and where the labels are: `Classification`, `Frames`, `Positions`, `Regression`,
            `Features` or a `Task` of your own. By default it is inferred from the loss that your step computes.
        class_names: The classes' names, in label order. By default the dataset's or the model's, if they have any.
        align: Before feature maps are averaged, shift each example's so that its most salient position is at the
            centre. Saliency is the gradient of the predicted logit. True shifts images and signals, "time" only their
            time axis, and "tokens" token sequences as well.
        mask: Multiply each group's profile by its mean saliency, which leaves what the prediction depends on.
        every_n_epochs: Take a snapshot after every so many epochs. This replaces the default schedule and lifts its
            time budget.
        every_n_steps: Take a snapshot after every so many optimizer steps, also without a time budget. Or "adaptive",
            which keeps the budget and takes more snapshots while the profiles change fast.
        options: How profiles are computed, and the limits on memory and disk space.
        views: Which pictures are drawn, and how.
        name: Added to the run's folder and tags, to tell two Neurograms of one Trainer apart. Up to 64 letters, digits,
            "_" and "-".
        strict: Raise if a snapshot fails during training. By default it is skipped, with one `NeurogramWarning` for
            each kind of failure.

    Raises:
        NeurogramError: Here, if an argument is invalid. Before the first training step, if there is no held-out data, a
            layer or grouping does not exist, the log folder cannot be written, or the strategy is `FSDPStrategy`,
            DeepSpeed or XLA.

    Example:
        >>> import tempfile
        >>> from pytorch_lightning import Trainer
        >>> from torch.utils.data import DataLoader
        >>> from lightning_neurogram import Neurogram, demo, load_run
        >>> train_loader, validation_loader = (DataLoader(part, 64) for part in demo.digits())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     trainer = Trainer(
        ...         max_epochs=1, devices=1, callbacks=[Neurogram()], default_root_dir=folder,
        ...         enable_progress_bar=False, enable_model_summary=False,
        ...     )
        ...     trainer.fit(demo.DigitClassifier(), train_loader, validation_loader)
        ...     profiles = load_run(trainer.log_dir).snapshot().profiles
        >>> list(profiles)
        ['conv.relu', 'dense.relu']
        >>> profiles["dense.relu"].values.shape  # [classes, units]
        (10, 128)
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
        align: bool | Literal["time", "tokens"] = True,
        mask: bool = False,
        every_n_epochs: int | None = None,
        every_n_steps: int | Literal["adaptive"] | None = None,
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
        self._step_wrapper: ExitStack | None = None
        self._run_state: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        lightning.check_strategy(trainer)
        lightning.run_before_weight_averaging(trainer, self)
        names = [callback._run_name(trainer, stage) for callback in _neurograms(trainer)]
        if len(set(names)) < len(names):
            raise NeurogramError(f"Each Neurogram needs a name of its own, and theirs are {names}.")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = None

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The sanity check comes before training starts, and the run may need to keep its batches.
        self._monitor = self._new_monitor(trainer, pl_module, "fit")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = self._monitor or self._new_monitor(trainer, pl_module, "fit")
        self._moment = None
        if _has_lazy_weights(pl_module):
            log.info("Neurogram: the model has lazy modules, so the first snapshot waits for the first batch.")
        else:
            self._start(self._monitor, lightning.moment_of(trainer, ends_epoch=True))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if monitor := self._started_monitor:
            monitor.replay_if_due()
            monitor.before_step(batch, trainer.current_epoch)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if monitor := self._started_monitor:
            monitor.after_backward()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._moment = moment = lightning.moment_of(trainer, trainer.is_last_batch, in_a_batch=True)
        if monitor := self._started_monitor:
            monitor.after_step(moment)
        elif self._monitor is not None:  # The start was put off until the lazy modules had weights.
            self._start(self._monitor, moment if moment.step else replace(moment, logged_step=0))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if monitor := self._started_monitor:
            monitor.after_epoch(lightning.moment_of(trainer, ends_epoch=True))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if lightning.is_batch_norm_epoch(trainer):
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        monitor, self._monitor = self._started_monitor, None
        if monitor is not None:
            monitor.finish(lightning.moment_of(trainer, ends_epoch=True))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._start_evaluation(trainer, pl_module, "validate")
        elif self._monitor is not None:
            self._monitor.before_validation(None if trainer.sanity_checking else self._moment)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        try:
            self._start_evaluation(trainer, pl_module, "test")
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
        if self._monitor is not None and dataloader_idx == host.loader_index:
            self._monitor.before_batch(batch)
            if self._monitor.snapshots.is_watching:
                around = partial(self._monitor.snapshots.observe, batch)
                self._step_wrapper = ExitStack()
                self._step_wrapper.enter_context(lightning.step_wrapped(pl_module, host.step_name, around))

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        if self._monitor is not None and self._step_wrapper is not None:
            self._unwrap_step()
            self._monitor.after_batch()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (monitor := self._monitor) is None:
            return
        monitor.after_validation(None if trainer.sanity_checking else self._moment)
        if not monitor.host.is_fit and self._moment is not None:
            self._monitor = None
            monitor.finish(self._moment)

    on_test_batch_start, on_test_batch_end = on_validation_batch_start, on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        monitor, self._monitor = self._monitor, None
        self._unwrap_step()
        if monitor is not None and monitor.recorder is not None:
            log.info(f"Neurogram: the snapshots so far are stored. {monitor.how_to_see(drawn=False)}")

    # These two hooks stand in for `state_dict`. Lightning stores that under `state_key`, which is read before this
    # callback can know whether the Trainer has another Neurogram with the same arguments.
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._run_state is not None:
            checkpoint.setdefault(_CHECKPOINT_KEY, {})[self._run_name(trainer, "fit")] = self._run_state

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._run_state = checkpoint.get(_CHECKPOINT_KEY, {}).get(self._run_name(trainer, "fit"))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled or copied callback has the settings, but not the run in progress."""
        return vars(self) | {"_monitor": None, "_step_wrapper": None}

    @property
    def _started_monitor(self) -> RunMonitor | None:
        return self._monitor if self._monitor is not None and self._monitor.has_started else None

    def _new_monitor(self, trainer: Trainer, module: LightningModule, stage: str) -> RunMonitor:
        host = TrainerHost(trainer, module, self.settings.data, stage, self._run_name(trainer, stage))
        is_resumed = stage == "fit" and lightning.moment_of(trainer, ends_epoch=True).step > 0
        return RunMonitor(host, self.settings, self._run_state if is_resumed else None)

    def _start(self, monitor: RunMonitor, moment: Moment) -> None:
        monitor.start(replace(moment, is_last=False))
        self._run_state = monitor.state

    def _start_evaluation(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Starts the run of `trainer.validate` or `trainer.test`, which has a single snapshot."""
        if _has_lazy_weights(module):
            raise NeurogramError("The model has lazy modules without weights. Fit it, or load a checkpoint, first.")
        self._moment = replace(lightning.moment_of(trainer, ends_epoch=True), is_last=True)
        self._monitor = self._new_monitor(trainer, module, stage)
        self._monitor.start(self._moment)
        self._monitor.before_validation(self._moment)

    def _unwrap_step(self) -> None:
        wrapper, self._step_wrapper = self._step_wrapper, None
        if wrapper is not None:
            wrapper.close()

    def _run_name(self, trainer: Trainer, stage: str) -> str:
        """Returns "fit" for the first unnamed Neurogram, "fit-2" for the second, and "fit-NAME" for a named one."""
        position = [callback for callback in _neurograms(trainer) if callback.name is None or callback is self].index(
            self
        )
        suffix = self.name or (str(position + 1) if position else "")
        return f"{stage}-{suffix}" if suffix else stage


def _neurograms(trainer: Trainer) -> list[Neurogram]:
    return [callback for callback in lightning.callbacks_of(trainer) if isinstance(callback, Neurogram)]


def _has_lazy_weights(module: nn.Module) -> bool:
    """Running such a model would initialise its weights, from other random numbers than training would use."""
    return any(map(is_lazy, (*module.parameters(), *module.buffers())))
