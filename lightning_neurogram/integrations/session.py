"""One fit, validation or test, from its first snapshot to its final view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from threadpoolctl import ThreadpoolController

from lightning_neurogram.capture.averaging import NotFinite
from lightning_neurogram.capture.data.sizes import WHOLE, Effort
from lightning_neurogram.capture.plan import Plan
from lightning_neurogram.capture.ranks import Interrupted
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_choice, log, require, shortlist, warn
from lightning_neurogram.explaining.utterance import first_utterance
from lightning_neurogram.integrations import loggers
from lightning_neurogram.integrations import trainer as lightning
from lightning_neurogram.integrations.resuming import open_store
from lightning_neurogram.layouts.methods import LayoutMethod, check_layout
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.recorder import Recorder
from lightning_neurogram.monitor.schedule import Schedule
from lightning_neurogram.options import MEGABYTE, Views
from lightning_neurogram.profiling.profiler import Profiler
from lightning_neurogram.results.profiles import Profiles, UtteranceActivity
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.storage.run import load_run
from lightning_neurogram.tasks.classification import Task
from lightning_neurogram.tasks.frames.task import Frames
from lightning_neurogram.views.side_by_side import shared_layers

_SNAPSHOTS_FOR_ONE_AMOUNT = 4  # What measuring the cost of pruning at one amount takes, at most.
_PASSING_TROUBLE = (NotFinite, OSError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class Settings:
    request: Request
    data: Any
    task: Task
    layout: LayoutMethod
    views: Views
    every_n_epochs: int | None
    every_n_steps: int | str | None
    strict: bool


class Session:
    """Making one raises for whatever cannot work. After that, trouble is a warning unless the settings are strict."""

    def __init__(
        self, trainer: Trainer, module: LightningModule, settings: Settings, name: str, saved: dict | None
    ) -> None:
        self.trainer, self.module, self.settings, self.name = trainer, module, settings, name
        self.ranks, self.clock = lightning.TrainerRanks(trainer), Clock()
        self.step = trainer.global_step
        self.schedule = Schedule(settings.every_n_epochs, settings.every_n_steps, self.step, self.clock, self.ranks)
        self.recorder: Recorder | None = None
        self.state: dict[str, Any] | None = None
        self._warned: set[type] = set()
        self._recorded: Effort | None = None  # That of the snapshot at `step`, if it was recorded.
        self._thread_pools = ThreadpoolController()
        with self.clock.running():
            self.profiler = self._make_profiler(saved)
            if trainer.fast_dev_run:  # type: ignore[attr-defined]
                return
            self.state, self.step = self.ranks.on_first(lambda: self._open_run(saved))

    @property
    def is_behind(self) -> bool:
        return self.trainer.global_step != self.step

    def snapshot(
        self, logged_step: int, ends_epoch: bool = True, before_training: bool = False, effort: Effort | None = None
    ) -> None:
        """Unless there is one of this step already. The last is always whole; by default others are as usual."""
        if not self.is_behind:
            return
        self.step = step = self.trainer.global_step
        self._recorded = None
        effort = WHOLE if lightning.is_ending(self.trainer, ends_epoch) else effort or self.profiler.efforts[0]
        with self.clock.running(), self._guarded(f"the snapshot at step {step}", before_training):
            profiles, captured = self._profiles(effort), self.clock.now()

            def record(recorder: Recorder) -> None:
                assert profiles is not None
                recorder.record(profiles, step, logged_step, self.trainer.current_epoch, ends_epoch)
                recorder.log_time(logged_step, self.clock.spent + self.clock.now() - self.clock.resumed)

            self._with_recorder(record)
            self._recorded, self.clock.recording = effort, self.clock.now() - captured
        if before_training:
            self.clock.forgive_the_start()
        self.schedule.taken(step, self.recorder.change if self.recorder else None)

    def snapshot_after_epoch(self, logged_step: int) -> None:
        """If one is due, with as much effort as there is time for."""
        efforts = self.profiler.efforts
        if lightning.is_ending(self.trainer, ends_epoch=True):
            self.snapshot(logged_step)
        elif self.is_behind:
            chosen = self.schedule.due_after_epoch(self.trainer.current_epoch, list(map(self.profiler.share, efforts)))
            if chosen is not None:
                self.snapshot(logged_step, effort=efforts[chosen])

    def finish(self) -> None:
        with self.clock.running():
            if self._recorded not in (None, WHOLE):
                with self._guarded("the last feature maps"):  # Training stopped sooner than could be foreseen.
                    profiles = self._profiles(WHOLE)
                    self._with_recorder(lambda recorder: recorder.complete(profiles))
                    self._recorded = WHOLE
            is_whole = self._recorded == WHOLE
            with self._guarded("the final view"):
                self._with_recorder(lambda recorder: recorder.close(is_whole, self._utterance() if is_whole else None))
        if is_whole and self.settings.views.pruning and self.trainer.state.fn == "fit":
            seconds = self.clock.for_pruning()
            with self.clock.running(), self._guarded("the cost of pruning"):
                self._with_recorder(lambda recorder: recorder.record_pruning(self._cost_of_pruning(seconds)))
        if self.recorder is not None:
            for finding in (self.recorder.last and self.recorder.last.profiles.findings) or ():
                log.info(f"Neurogram: {finding.message}")
            count = len(self.recorder.store.sizes)
            spent, stored = self.clock.spent, f"{count} snapshot{'s' * (count != 1)}"
            log.info(f"Neurogram: stored {stored}; took {spent:.1f} s. {self.how_to_see()}")

    def how_to_see(self, drawn: bool = True) -> str:
        assert self.recorder is not None
        run = self.recorder.store.folder
        render = "" if drawn and loggers.has_tensorboard(self.trainer) else f'neurogram render "{run.url}" && '
        return f'To see them: {render}tensorboard --logdir "{run.parent.parent.url}"'

    def _profiles(self, effort: Effort) -> Profiles | None:
        start = self.clock.now()
        try:
            with lightning.as_in_validation(self.trainer, self.module):
                return self.profiler.snapshot(self._stop_on_sigterm, effort)
        finally:  # One that fails, as on NaNs, has cost its time too.
            self.clock.capturing = (self.clock.now() - start) / self.profiler.share(effort)

    def _utterance(self) -> UtteranceActivity | None:
        if not (self.settings.request.options.example_inputs and isinstance(self.settings.task, Frames)):
            return None
        with lightning.as_in_validation(self.trainer, self.module):
            return first_utterance(self.profiler)

    def _cost_of_pruning(self, seconds: float) -> PruningCurves | str:
        """On rank 0 alone. A model that cannot be pruned or copied is no trouble: the table says why."""
        if seconds < _SNAPSHOTS_FOR_ONE_AMOUNT * self.clock.capturing * self.profiler.share(WHOLE):
            return "the callback's time budget does not allow it."
        from lightning_neurogram.pruning.comparison import quick_curves

        try:
            with lightning.as_in_validation(self.trainer, self.module):
                return quick_curves(self.profiler.sample, seconds, self._stop_on_sigterm)
        except NeurogramError as error:
            return str(error)

    def _make_profiler(self, saved: dict | None) -> Profiler:
        trainer, module, settings = self.trainer, self.module, self.settings
        data, number = settings.data, 0
        with lightning.as_in_validation(trainer, module):
            if data is None or isinstance(data, int):
                number = data or 0
                data = self.ranks.together(lambda: lightning.held_out_loader(trainer, module, number))
            runner = lightning.validation_runner(trainer, module, settings.task, number)
            profiler = Profiler(runner, data, settings.request, self.ranks, saved and saved["sample"])
        self.ranks.on_first(lambda: _check_views(settings, profiler.plan))
        return profiler

    def _open_run(self, saved: dict | None) -> tuple[dict[str, Any], int]:
        """What a checkpoint needs in order to go on, and the step that needs no snapshot."""
        settings, options = self.settings, self.settings.request.options
        store = open_store(self.trainer, self.name, settings.views, options.storage_mb * MEGABYTE, saved)
        outputs = loggers.outputs_of(self.trainer)
        self.recorder = Recorder(store, outputs, settings.layout, options.seed, self.profiler.asked)
        log.info(f"Neurogram: {'; '.join(self._choices())}.")
        state = {"id": store.manifest.id, "folder": store.folder.url, "sample": self.profiler.sample.state()}
        return state, max(store.sizes, default=-1)

    def _choices(self) -> list[str]:
        plan, data = self.profiler.plan, self.settings.data
        number = 0 if data is None else data
        loader = f"{'test' if self.trainer.testing else 'validation'} loader {number}"
        choices = [
            f"layers {shortlist(layer.name for layer in plan.layers)}",
            f"grouped by {', '.join(self.profiler.asked)}",
            f"{len(self.profiler.sample)} examples from {loader if isinstance(number, int) else 'data'}",
        ]
        if lightning.averages_weights(self.trainer):
            choices.append("of the weights as trained or loaded, not of the average that validation swaps in")
        return choices + self.profiler.remarks()

    def _with_recorder(self, work: Callable[[Recorder], None]) -> None:
        def on_rank_zero() -> None:
            self._stop_on_sigterm()
            if self.recorder is not None:
                # On small arrays NumPy's threads gain nothing, and afterwards they spin on the cores that train.
                with self._thread_pools.limit(limits=1, user_api="blas"):
                    work(self.recorder)

        self.ranks.together(on_rank_zero)

    def _stop_on_sigterm(self) -> None:
        if self.trainer.received_sigterm:
            raise Interrupted

    @contextmanager
    def _guarded(self, what: str, before_training: bool = False) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            pass
        except Exception as error:
            if self.settings.strict or (before_training and not isinstance(error, _PASSING_TROUBLE)):
                raise
            if type(error) not in self._warned and self.ranks.rank == 0:
                cause = str(error) if isinstance(error, NeurogramError) else f"{type(error).__name__}: {error}"
                warn(
                    f"Neurogram left out {what}: {cause.rstrip('.')}. Training goes on, and this is not reported "
                    "again. Neurogram(strict=True) raises instead."
                )
            self._warned.add(type(error))


def _check_views(settings: Settings, plan: Plan) -> None:
    views = settings.views
    check_layout(settings.layout, max(layer.units for layer in plan.layers))
    if views.layout_from is not None:
        check_choice("layout_from", views.layout_from, [grouping.name for grouping in plan.groupings])
    if views.quality:
        require("cv2", "layouts")
    if views.beside is not None:
        other = load_run(views.beside).snapshot(maps=False)
        shared_layers(other, [layer.name for layer in plan.layers], plan.groupings[0].axes)
