"""One fit, validation or test, from its first snapshot to its final view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

from threadpoolctl import ThreadpoolController

from lightning_neurogram.capture.averaging import NotFinite
from lightning_neurogram.capture.data.sizes import SnapshotSize
from lightning_neurogram.capture.groups.specs import resolve
from lightning_neurogram.capture.model.isolation import same_generators_afterwards
from lightning_neurogram.capture.ranks import Interrupted
from lightning_neurogram.diagnosis.diagnostician import Diagnostician
from lightning_neurogram.errors import NeurogramError, is_out_of_memory, log, warn
from lightning_neurogram.explaining.examples import KeptInputs
from lightning_neurogram.explaining.utterance import first_utterance
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.description import cause_in_general
from lightning_neurogram.monitor.examiner import Examiner
from lightning_neurogram.monitor.host import Host, Moment
from lightning_neurogram.monitor.recorder import Recorder
from lightning_neurogram.monitor.schedule import Due, Schedule
from lightning_neurogram.monitor.settings import Settings
from lightning_neurogram.monitor.sizing import Sizing
from lightning_neurogram.monitor.snapshots import Snapshots
from lightning_neurogram.monitor.training_data import TrainingData
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.profiling.watch import with_maps_of
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.storage.run import Run

T = TypeVar("T")

_WITHOUT_TRAINING = "No training examples were seen, so shortcuts, shifts, duplicates and overfitting were not checked."

# How a snapshot was made. A complete one has all that the last needs.
Kind = Literal["watched", "replayed", "complete"]


class RunMonitor:
    """The host tells it what the loop is doing, on all ranks together.

    `start` raises for whatever cannot work. After that, trouble is a warning unless the settings are strict.

    Attributes:
        state: What a checkpoint needs in order to go on; None before the start, and if nothing is stored.
    """

    def __init__(self, host: Host, settings: Settings, saved: dict | None) -> None:
        self.host, self.settings, self.ranks, self.clock = host, settings, host.ranks, Clock()
        self.snapshots = Snapshots(host, settings, self.clock, dict(saved["sample"]) if saved else {})
        self.state: dict[str, Any] | None = None
        self.recorder: Recorder | None = None
        self.has_started = self._has_ended = False
        self._saved, self._step = saved, -1
        self._due: tuple[Moment, Due] | None = None
        self._postponed: Moment | None = None  # The first snapshot, while there is no data.
        self._recorded: Kind | None = None  # The snapshot at `_step`.
        self._warned: set[type] = set()
        self._thread_pools = ThreadpoolController()
        options = settings.request.options
        self._training = TrainingData(options, self.ranks, self.clock, self.snapshots.say)
        self._examiner = Examiner(host, self._training, self.clock, self._on_rank_zero)
        self._inputs = KeptInputs() if options.example_inputs else None
        self._watched: Result | None = None  # Until it is known whether it was the last.

    def start(self, moment: Moment) -> None:
        settings, self.has_started = self.settings, True
        self._schedule = Schedule(settings.every_n_epochs, settings.every_n_steps, moment.step, self.clock, self.ranks)
        self._sizing = Sizing(self.clock, self._schedule.has_budget and self.host.trains)
        with self._working("the set-up", before_training=True):
            self.snapshots.prepare()
        if self.host.only_checks:
            return
        with self.clock.running():
            self.state, self._step = self.ranks.on_first(lambda: self._open_run(moment))
            self.ranks.together(lambda: self._examiner.start(moment.step, self._sizing.has_budget))
        self.state["sample"] = self.snapshots.sample_state
        if self._step < 0 and self.host.trains:
            if self.snapshots.waits_for_data:
                self._postpone(moment)
            elif self.snapshots.set_up is not None and self.snapshots.can_replay:
                self._take_first(moment, before_training=True)
        self.clock.exclude_setup_time()

    def before_step(self, batch: Any, epoch: int) -> None:
        if not self.host.only_checks:
            with self.clock.running():
                self._training.keep(batch, epoch, self.snapshots.set_up)

    def after_backward(self) -> None:
        if self._examiner.weights is not None:
            self._examiner.weights.note_gradients()

    def after_step(self, moment: Moment) -> None:
        """A snapshot that is due waits for `catch_up`, in case a validation comes that it can watch."""
        if self._is_behind(moment) and (due := self._schedule.after_step(moment.step, moment.epoch)):
            self._due = moment, due
        if self.snapshots.can_watch and (self._due or moment.ends_epoch or moment.is_last):
            self.snapshots.note_weights()

    def catch_up(self) -> None:
        self.snapshots.forget_weights()
        if self._due is not None:
            (moment, due), self._due = self._due, None
            self._replay(moment, due)

    def after_epoch(self, moment: Moment) -> None:
        if self._is_behind(moment):
            self._due = self._reason(moment)
        self.catch_up()

    def before_validation(self, moment: Moment | None) -> None:
        """`moment` is None for a check of the first few batches before training."""
        with self._working("a validation"):
            self.snapshots.start_keeping()
            if moment is None or not self._is_behind(moment):
                return
            self._due = self._reason(moment)
            if self._due is None and self.snapshots.can_watch and (due := self._schedule.at_validation()):
                self._due = moment, due
            ready = self._due and self.snapshots.can_watch and self.snapshots.prepare(for_replay=False)
            if self._due and ready and self.snapshots.can_watch and self._sizing.affords_watching(ready, self._due[1]):
                self.ranks.together(self.snapshots.start_watching)

    def before_batch(self, batch: Any, size: int | None = None) -> None:
        with self.clock.running():
            self.snapshots.before_batch(batch, size)

    def after_batch(self, whole_batch: Any = None) -> None:
        with self.clock.running():
            self.snapshots.after_batch(whole_batch)

    def abandon_validation(self) -> None:
        self._due = None
        self.snapshots.abandon_validation()

    def after_validation(self, moment: Moment | None) -> None:
        with self._working("a validation"):
            self.snapshots.stop_keeping(is_whole=moment is not None)
            if moment is not None and self.snapshots.set_up is None and self.snapshots.prepare() and self._postponed:
                self._take_first(self._postponed, before_training=False)
                self.snapshots.drop_initial_weights()
        # A snapshot that is still due is replayed later: validation may have other weights swapped in.
        if self._due is not None and self.snapshots.is_watching:
            (moment, due), self._due, result = self._due, None, None
            with self._working_on(moment):
                result = self.snapshots.stop_watching()
                self._due = None if result else (moment, due)
            if result:
                self._take(moment, lambda: self._with_maps_if_due(self._examined(result, moment), moment, due))
                self._watched = result
            elif self._due is None:
                self._step, self._recorded = moment.step, None

    def finish(self, moment: Moment, has_its_weights: bool = True) -> None:
        """`has_its_weights`: the model is still as it was at that moment."""
        if self.state is None or self._has_ended:
            return
        self._due = None
        if has_its_weights:
            self._replay(Moment(moment.step, moment.logged_step, moment.epoch, is_last=True), Due.ASKED)
        else:
            self._recorded = None
        if self._recorded in ("watched", "replayed"):
            with self._working("the last feature maps"):  # Training stopped sooner than could be foreseen.
                self._complete(replace(self._moment, is_last=True))
        ready = self.snapshots.set_up if self._recorded == "complete" else None
        with self._working("the final view"):
            wants_utterance = self.snapshots.can_replay and self.settings.request.options.example_inputs
            utterance = first_utterance(ready) if ready and wants_utterance else None
            self._with_recorder(lambda recorder: recorder.close(ready is not None, utterance, self._sizing.has_budget))
        measured: PruningCurves | str = self._reason_not_to_prune(ready) or "measuring it failed; see the log."
        if ready and not self._reason_not_to_prune(ready):
            with self._working("the cost of pruning"):
                measured = self._cost_of_pruning(ready)
                self._with_recorder(lambda recorder: recorder.record_pruning(measured))
        if self.snapshots.set_up is not None:
            with self._working("the description of the run"):
                info = replace(
                    self._info(), has_ended=True, why_no_pruning=measured if isinstance(measured, str) else ""
                )
                self._with_recorder(lambda recorder: recorder.record_info(info))
        self._has_ended = True
        self._sum_up(moment)

    def how_to_see(self, drawn: bool = True) -> str:
        assert self.recorder is not None
        run = self.recorder.store.folder
        render = "" if drawn and self.host.shows_pictures() else f'neurogram render "{run.url}" && '
        return f'To see them: {render}tensorboard --logdir "{run.parent.parent.url}"'

    def _is_behind(self, moment: Moment) -> bool:
        return self.state is not None and not self._has_ended and moment.step != self._step

    def _reason(self, moment: Moment) -> tuple[Moment, Due] | None:
        """The strongest reason for a snapshot now."""
        reasons = [
            Due.ASKED if moment.is_last else None,
            self._schedule.after_epoch(moment.epoch) if moment.ends_epoch else None,
            self._due and self._due[1],
        ]
        return next(((moment, due) for due in Due if due in reasons), None)

    def _postpone(self, moment: Moment) -> None:
        with self.clock.running():
            self._postponed = (
                moment if not self.host.runner().is_sharded and self.snapshots.keep_initial_weights() else None
            )
        if self.ranks.rank == 0:
            log.info(
                "Neurogram: the validation data cannot be read from a copy, so snapshots wait for the first "
                f"validation{'; the first is then made from the initial weights' if self._postponed else ''}."
            )

    def _take_first(self, moment: Moment, before_training: bool) -> None:
        def first() -> tuple[Profiles | None, Kind]:
            ready = self.snapshots.set_up
            assert ready is not None
            size = ready.sizes[-1 if self._sizing.has_budget else 0]
            result = self.snapshots.replay(size, initial=True)
            if self._sizing.has_budget and (larger := self._sizing.first(ready)) != size:
                result = self.snapshots.replay(larger, initial=True)
            return self._examined(result, moment), "replayed"

        self._take(moment, first, before_training)

    def _replay(self, moment: Moment, due: Due) -> None:
        if not self._is_behind(moment) or not self.snapshots.can_replay:
            return
        size: SnapshotSize | None = None
        with self._working(f"the snapshot at step {moment.step}"):
            ready = self.snapshots.set_up
            is_worth_setting_up = ready is None or moment.is_last or self._sizing.replayed(ready, due)
            if is_worth_setting_up and (ready := self.snapshots.prepare()):
                size = self._sizing.last(ready) if moment.is_last else self._sizing.replayed(ready, due)
        if size is not None:
            kind: Kind = "complete" if moment.is_last else "replayed"
            self._take(moment, lambda: (self._examined(self.snapshots.replay(size), moment), kind))

    def _examined(self, result: Result, moment: Moment) -> Profiles | None:
        """Trouble here costs the diagnosis, and not the maps."""
        ready, profiles = self.snapshots.set_up, result.profiles
        assert ready is not None
        with self._working(f"the findings at step {moment.step}"):
            profiles = self._examiner.examine(ready, result, moment, self.snapshots.can_replay)
        if (inputs := self._inputs) and (evidence := result.evidence) and (moment.step or not self.host.trains):
            with self._working("the examples' inputs"):
                return self._on_rank_zero(lambda: profiles and inputs.added_to(profiles, ready, evidence.outcomes))
        return profiles

    def _info(self) -> RunInfo:
        info = self.snapshots.info()
        is_alone = not self._training.has_seen_batches and (self._step > 0 or not self.host.trains)
        return replace(info, remarks=info.remarks + [_WITHOUT_TRAINING] * is_alone)

    def _with_maps_if_due(self, profiles: Profiles | None, moment: Moment, due: Due) -> tuple[Profiles | None, Kind]:
        with self._working(f"the feature maps at step {moment.step}"):
            if moment.is_last:
                return self._with_maps(profiles, self._sizing.last_maps), "complete"
            return self._with_maps(profiles, lambda ready: self._sizing.maps(ready, due)), "watched"
        return profiles, "watched"

    def _with_maps(self, watched: Profiles | None, size_for: Callable[[SetUp], SnapshotSize | None]) -> Profiles | None:
        assert self.snapshots.set_up is not None
        if not self.snapshots.can_replay:
            return watched
        if size_for(self.snapshots.set_up) and (ready := self.snapshots.prepare()) and (size := size_for(ready)):
            replayed = self.snapshots.replay(size, only_maps=True).profiles
            return watched and replayed and with_maps_of(replayed, watched)
        return watched

    def _complete(self, moment: Moment) -> None:
        if self._recorded == "watched" and self._watched is not None:
            profiles = self._with_maps(self._examined(self._watched, moment), self._sizing.last_maps)
        else:
            ready = self.snapshots.prepare()
            assert ready is not None
            profiles = self._examined(self.snapshots.replay(self._sizing.last(ready)), moment)
        diagnostician = self._examiner.diagnostician
        self._with_recorder(lambda recorder: recorder.complete(profiles, diagnostician.trend))
        self._with_recorder(lambda recorder: recorder.record_diagnosis(diagnostician.sums))
        self._recorded = "complete"

    def _take(
        self, moment: Moment, capture: Callable[[], tuple[Profiles | None, Kind]], before_training: bool = False
    ) -> None:
        self._step, self._moment, self._recorded, self._watched = moment.step, moment, None, None
        with self._working_on(moment, before_training):
            profiles, kind = capture()
            captured, drawn = self.clock.now(), self.clock.drawing

            def record(recorder: Recorder) -> None:
                assert profiles is not None
                diagnostician, has_time = self._examiner.diagnostician, moment.is_last or self._sizing.affords_drawing()
                recorder.record_info(self._info())
                seconds = recorder.record(profiles, moment, diagnostician.trend, has_time)
                self.clock.drawing += seconds
                self.clock.last_drawing = seconds if has_time else self.clock.last_drawing
                recorder.record_diagnosis(diagnostician.sums)
                recorder.log_time(moment.logged_step, self.clock.spent)

            self._with_recorder(record)
            self._recorded = kind
            self.clock.recording = max(self.clock.now() - captured - (self.clock.drawing - drawn), 0)
        self._schedule.taken(moment.step, self.recorder.change if self.recorder else None)

    def _reason_not_to_prune(self, ready: SetUp | None) -> str | None:
        reasons = {
            "Views(pruning=False) turns that off.": not self.settings.views.pruning,
            "only a fit measures it.": not self.host.trains,
            "there is no snapshot of the model as it ended.": ready is None,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _cost_of_pruning(self, ready: SetUp) -> PruningCurves | str:
        """A model that cannot be pruned or copied is no trouble: the table says why."""
        if reason := "the model is sharded" if ready.runner.is_sharded else ready.task.reason_not_to_score():
            return f"{reason}."
        from lightning_neurogram.pruning.advice import advice_in_time

        clock = self.clock
        spare = clock.granted(budget.FOR_PRUNING_CURVES)
        most = min(clock.granted(budget.FOR_PRUNING), max(clock.left_in_all(), spare))
        try:
            return advice_in_time(ready, most, spare, clock.per_pass)
        except NeurogramError as error:
            return str(error)

    def _open_run(self, moment: Moment) -> tuple[dict[str, Any], int]:
        """What a checkpoint needs in order to go on, and the step that needs no snapshot."""
        settings, options = self.settings, self.settings.request.options
        store = self.host.open_store(settings.views, options.storage_mb * MEGABYTE, self._saved, moment.step)
        asked = [grouping.name for grouping in resolve(settings.request.groups)]
        self.recorder = Recorder(store, self.host.outputs(), settings.layout, options.seed, asked)
        last = self.recorder.last
        self._examiner.diagnostician = Diagnostician.resumed(Run(store.folder)) if last else Diagnostician()
        return {"id": store.manifest.id, "folder": store.folder.url}, last.step if last else -1

    def _sum_up(self, moment: Moment) -> None:
        if self.recorder is None:
            return
        last, count = self.recorder.last, len(self.recorder.store.sizes)
        if last is None:
            advice = " Without a validation, pass the held-out data as data=." * (not self._warned)
            log.info(f"Neurogram: stored no snapshot.{advice}")
            return
        self.recorder.announcer.sum_up(last, moment.step, self._training.is_usable or not self.host.trains)
        stored, mapped = f"{count} snapshot{'s' * (count != 1)}", last.profiles.table.map_counts
        if mapped is not None:
            stored += (
                f" (the last of {last.profiles.counts.sum()} examples, its aligned feature maps of {mapped.sum()})"
            )
        log.info(f"Neurogram: stored {stored}; took {self.clock.spent:.1f} s. {self.how_to_see()}")

    def _with_recorder(self, work: Callable[[Recorder], None]) -> None:
        self._on_rank_zero(lambda: work(self.recorder) if self.recorder else None)

    def _on_rank_zero(self, work: Callable[[], T]) -> T | None:
        def alone() -> T:
            # On small arrays NumPy's threads gain nothing, and afterwards they spin on the cores that train.
            with self._thread_pools.limit(limits=1, user_api="blas"), same_generators_afterwards():
                return work()

        return self.ranks.together(lambda: alone() if self.ranks.rank == 0 else None)

    @contextmanager
    def _working_on(self, moment: Moment, before_training: bool = False) -> Iterator[None]:
        with self._working(f"the snapshot at step {moment.step}", before_training):
            try:
                yield
            except NotFinite as error:
                if self.recorder and (weights := self._examiner.weights) and weights.have_diverged():
                    with suppress(OSError):
                        self.recorder.record_divergence(error.layer, moment.logged_step)
                raise

    @contextmanager
    def _working(self, what: str, before_training: bool = False) -> Iterator[None]:
        """Counts the time, and turns trouble into a warning."""
        try:
            with self.clock.running():
                yield
        except Interrupted:
            pass
        except Exception as error:
            may_pass = isinstance(error, NotFinite | OSError) or is_out_of_memory(error)
            if self.settings.strict or (before_training and not may_pass):
                raise
            if type(error) not in self._warned and self.ranks.rank == 0:
                self.snapshots.remarks[f"left out: {what} ({cause_in_general(error)})"] = None
                cause = str(error) if isinstance(error, NeurogramError) else f"{type(error).__name__}: {error}"
                warn(
                    f"Neurogram left out {what}: {cause.rstrip('.')}. Training goes on, and this is not reported "
                    "again. Neurogram(strict=True) raises instead."
                )
            self._warned.add(type(error))
