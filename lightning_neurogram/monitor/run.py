"""`RunMonitor` turns the events of a training loop into snapshots, from the first step to the final view."""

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
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.description import general_cause
from lightning_neurogram.monitor.examiner import Examiner
from lightning_neurogram.monitor.host import Host, Moment
from lightning_neurogram.monitor.pruning_cost import measure_pruning_cost, reason_to_skip_pruning
from lightning_neurogram.monitor.recorder import Recorder
from lightning_neurogram.monitor.remarks import Remarks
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

# How a snapshot was made. A "complete" one has the feature maps and the full diagnosis that the last snapshot needs.
Kind = Literal["watched", "replayed", "complete"]


class RunMonitor:
    """Receives the loop's events from its host. All ranks call its methods together.

    `start` raises if the run cannot work. After that, a failure costs one snapshot and gives a warning, unless the
    settings are strict.

    Attributes:
        state: What a checkpoint needs in order to resume the run. None before `start`, and in a dry run.
        recorder: It exists only on rank 0, once the run has started.
    """

    def __init__(self, host: Host, settings: Settings, saved: dict | None) -> None:
        """`saved` is the `state` from a checkpoint, to resume that run."""
        self.host, self.settings, self.ranks, self.clock = host, settings, host.ranks, Clock()
        self._remarks = Remarks(self.ranks)
        self.snapshots = Snapshots(host, settings, self.clock, self._remarks, dict(saved["sample"]) if saved else {})
        self.state: dict[str, Any] | None = None
        self.recorder: Recorder | None = None
        self.has_started = self._has_ended = False
        self._saved = saved
        self._due: tuple[Moment, Due] | None = None  # A snapshot that is due and has not been taken yet.
        self._postponed: Moment | None = None  # That of the first snapshot, if it has to wait for data.
        self._latest_step = -1  # Of the latest snapshot, even if that failed.
        self._latest_kind: Kind | None = None  # None if it failed.
        self._latest_watched: Result | None = None  # Kept in case that snapshot turns out to be the last.
        self._failure_types: set[type] = set()
        self._thread_pools = ThreadpoolController()  # Kept, since making one scans all loaded libraries.
        options = settings.request.options
        self._training = TrainingData(options, self.ranks, self.clock, self._remarks.report)
        self._examiner = Examiner(host, self._training, self.clock, self._on_rank_zero)
        self._inputs = KeptInputs() if options.example_inputs else None

    def start(self, moment: Moment) -> None:
        """Sets up, opens the stored run and, in a fit that is not resumed, takes the first snapshot."""
        settings, self.has_started = self.settings, True
        self._schedule = Schedule(settings.every_n_epochs, settings.every_n_steps, moment.step, self.clock, self.ranks)
        self._sizing = Sizing(self.clock, self._schedule.has_budget and self.host.is_fit)
        with self._guarded("the set-up", before_training=True):
            self.snapshots.prepare()
        if self.host.is_dry_run:
            return
        with self.clock.running():
            self.state, self._latest_step = self.ranks.on_first(lambda: self._open_run(moment))
            self.ranks.together(lambda: self._examiner.start(moment.step, self._sizing.has_budget))
        self.state["sample"] = self.snapshots.sample_state
        if self._latest_step < 0 and self.host.is_fit:
            if self.snapshots.waits_for_data:
                self._postpone_first_snapshot(moment)
            elif self.snapshots.set_up is not None and self.snapshots.can_replay:
                self._take_first_snapshot(moment, before_training=True)
        self.clock.exclude_setup_time()

    def before_step(self, batch: Any, epoch: int) -> None:
        if not self.host.is_dry_run:
            with self.clock.running():
                self._training.keep(batch, epoch, self.snapshots.set_up)

    def after_backward(self) -> None:
        if self._examiner.weights is not None:
            self._examiner.weights.note_gradients()

    def after_step(self, moment: Moment) -> None:
        """Only notes whether a snapshot is due. If a validation follows, watching it is cheaper than a replay."""
        if self._lacks_snapshot(moment) and (due := self._schedule.after_step(moment.step, moment.epoch)):
            self._due = moment, due
        if self.snapshots.can_watch and (self._due or moment.ends_epoch or moment.is_last):
            self.snapshots.note_weights()

    def replay_if_due(self) -> None:
        """Takes the snapshot that is due, now that no validation is coming for it."""
        self.snapshots.forget_weights()
        if self._due is not None:
            (moment, due), self._due = self._due, None
            self._replay(moment, due)

    def after_epoch(self, moment: Moment) -> None:
        if self._lacks_snapshot(moment):
            self._due = self._strongest_due(moment)
        self.replay_if_due()

    def before_validation(self, moment: Moment | None) -> None:
        """Starts watching if a snapshot is due. `moment` is None before `start`, as in a sanity check."""
        with self._guarded("a validation"):
            self.snapshots.start_keeping()
            if moment is None or not self._lacks_snapshot(moment):
                return
            self._due = self._strongest_due(moment)
            if self._due is None and self.snapshots.can_watch and (due := self._schedule.at_validation()):
                self._due = moment, due
            ready = self._due and self.snapshots.can_watch and self.snapshots.prepare(for_replay=False)
            if self._due and ready and self.snapshots.can_watch and self._sizing.affords_watching(ready, self._due[1]):
                self.ranks.together(self.snapshots.start_watching)

    def before_batch(self, batch: Any, size: int | None = None) -> None:
        """Call it for each batch of a validation."""
        with self.clock.running():
            self.snapshots.before_batch(batch, size)

    def after_batch(self, whole_batch: Any = None) -> None:
        with self.clock.running():
            self.snapshots.after_batch(whole_batch)

    def abandon_validation(self) -> None:
        self._due = None
        self.snapshots.abandon_validation()

    def after_validation(self, moment: Moment | None) -> None:
        with self._guarded("a validation"):
            self.snapshots.stop_keeping(is_whole=moment is not None)
            if moment is not None and self.snapshots.set_up is None and self.snapshots.prepare() and self._postponed:
                self._take_first_snapshot(self._postponed, before_training=False)
                self.snapshots.drop_initial_weights()
        # If watching failed, the snapshot stays due. It is not replayed now, since other weights may be swapped in.
        if self._due is not None and self.snapshots.is_watching:
            (moment, due), self._due, result = self._due, None, None
            with self._guarded_snapshot(moment):
                result = self.snapshots.stop_watching()
                self._due = None if result else (moment, due)
            if result:
                self._take_snapshot(
                    moment, lambda: self._with_maps_if_due(self._diagnosed(result, moment), moment, due)
                )
                self._latest_watched = result
            elif self._due is None:
                self._latest_step, self._latest_kind = moment.step, None

    def finish(self, moment: Moment, is_model_unchanged: bool = True) -> None:
        """Takes or completes the last snapshot, draws the final view, measures pruning and logs a summary.

        If the model has changed since `moment`, nothing more is measured on it.
        """
        if self.state is None or self._has_ended:
            return
        self._due = None
        if is_model_unchanged:
            self._replay(Moment(moment.step, moment.logged_step, moment.epoch, is_last=True), Due.ASKED)
        else:
            self._latest_kind = None
        if self._latest_kind in ("watched", "replayed"):
            # The latest snapshot was not known to be the last, as with early stopping.
            with self._guarded("the last feature maps"):
                self._complete(replace(self._latest_moment, is_last=True))
        ready = self.snapshots.set_up if self._latest_kind == "complete" else None
        with self._guarded("the final view"):
            wants_utterance = self.snapshots.can_replay and self.settings.request.options.example_inputs
            utterance = first_utterance(ready) if ready and wants_utterance else None
            self._with_recorder(lambda recorder: recorder.close(ready is not None, utterance, self._sizing.has_budget))
        why_no_pruning = self._record_pruning(ready)
        if self.snapshots.set_up is not None:
            with self._guarded("the description of the run"):
                info = replace(self._info(), has_ended=True, why_no_pruning=why_no_pruning)
                self._with_recorder(lambda recorder: recorder.record_info(info))
        self._has_ended = True
        self._log_summary(moment)

    def how_to_see(self, drawn: bool = True) -> str:
        """Returns a sentence with the commands that show the run. `drawn`: its final view has been drawn."""
        assert self.recorder is not None
        run = self.recorder.store.folder
        render = "" if drawn and self.host.has_tensorboard() else f'neurogram render "{run.url}" && '
        return f'To see them: {render}tensorboard --logdir "{run.parent.parent.url}"'

    def _lacks_snapshot(self, moment: Moment) -> bool:
        """Whether the run is being stored, and no snapshot has been tried at this step."""
        return self.state is not None and not self._has_ended and moment.step != self._latest_step

    def _strongest_due(self, moment: Moment) -> tuple[Moment, Due] | None:
        """Returns the strongest reason for a snapshot at this moment, if there is any."""
        reasons = [
            Due.ASKED if moment.is_last else None,
            self._schedule.after_epoch(moment.epoch) if moment.ends_epoch else None,
            self._due and self._due[1],
        ]
        return next(((moment, due) for due in Due if due in reasons), None)

    def _postpone_first_snapshot(self, moment: Moment) -> None:
        with self.clock.running():
            self._postponed = (
                moment if not self.host.runner().is_sharded and self.snapshots.keep_initial_weights() else None
            )
        if self.ranks.rank == 0:
            log.info(
                "Neurogram: the validation data cannot be read from a copy, so snapshots wait for the first "
                f"validation{'; the first is then made from the initial weights' if self._postponed else ''}."
            )

    def _take_first_snapshot(self, moment: Moment, before_training: bool) -> None:
        def first() -> tuple[Profiles | None, Kind]:
            ready = self.snapshots.set_up
            assert ready is not None
            # With a budget, the smallest replay comes first. Its timing tells how large a one fits.
            size = ready.sizes[-1 if self._sizing.has_budget else 0]
            result = self.snapshots.replay(size, initial=True)
            if self._sizing.has_budget and (larger := self._sizing.first(ready)) != size:
                result = self.snapshots.replay(larger, initial=True)
            return self._diagnosed(result, moment), "replayed"

        self._take_snapshot(moment, first, before_training)

    def _replay(self, moment: Moment, due: Due) -> None:
        if not self._lacks_snapshot(moment) or not self.snapshots.can_replay:
            return
        size: SnapshotSize | None = None
        with self._guarded(f"the snapshot at step {moment.step}"):
            ready = self.snapshots.set_up
            is_worth_setting_up = ready is None or moment.is_last or self._sizing.replayed(ready, due)
            if is_worth_setting_up and (ready := self.snapshots.prepare()):
                size = self._sizing.last(ready) if moment.is_last else self._sizing.replayed(ready, due)
        if size is not None:
            kind: Kind = "complete" if moment.is_last else "replayed"
            self._take_snapshot(moment, lambda: (self._diagnosed(self.snapshots.replay(size), moment), kind))

    def _diagnosed(self, result: Result, moment: Moment) -> Profiles | None:
        """Returns the profiles with their diagnosis, on rank 0. If that fails, they are returned without it."""
        ready, profiles = self.snapshots.set_up, result.profiles
        assert ready is not None
        with self._guarded(f"the findings at step {moment.step}"):
            profiles = self._examiner.examine(ready, result, moment, self.snapshots.can_replay)
        if (inputs := self._inputs) and (evidence := result.evidence) and (moment.step or not self.host.is_fit):
            with self._guarded("the examples' inputs"):
                return self._on_rank_zero(lambda: profiles and inputs.added_to(profiles, ready, evidence.outcomes))
        return profiles

    def _info(self) -> RunInfo:
        assert self.snapshots.set_up is not None
        info = self._remarks.info(self.snapshots.set_up, self.settings.task)
        lacks_training = not self._training.has_seen_batches and (self._latest_step > 0 or not self.host.is_fit)
        return replace(info, remarks=info.remarks + [_WITHOUT_TRAINING] * lacks_training)

    def _with_maps_if_due(self, profiles: Profiles | None, moment: Moment, due: Due) -> tuple[Profiles | None, Kind]:
        with self._guarded(f"the feature maps at step {moment.step}"):
            if moment.is_last:
                return self._with_maps(profiles, self._sizing.last_maps), "complete"
            return self._with_maps(profiles, lambda ready: self._sizing.maps(ready, due)), "watched"
        return profiles, "watched"

    def _with_maps(self, watched: Profiles | None, size_for: Callable[[SetUp], SnapshotSize | None]) -> Profiles | None:
        """Adds feature maps from a replay. Aligning them needs a backward pass, which a validation does not have."""
        assert self.snapshots.set_up is not None
        if not self.snapshots.can_replay:
            return watched
        if size_for(self.snapshots.set_up) and (ready := self.snapshots.prepare()) and (size := size_for(ready)):
            replayed = self.snapshots.replay(size, only_maps=True).profiles
            return watched and replayed and with_maps_of(replayed, watched)
        return watched

    def _complete(self, moment: Moment) -> None:
        """Takes the latest snapshot again, with all that the last one needs."""
        if self._latest_kind == "watched" and self._latest_watched is not None:
            profiles = self._with_maps(self._diagnosed(self._latest_watched, moment), self._sizing.last_maps)
        else:
            ready = self.snapshots.prepare()
            assert ready is not None
            profiles = self._diagnosed(self.snapshots.replay(self._sizing.last(ready)), moment)
        diagnostician = self._examiner.diagnostician
        self._with_recorder(lambda recorder: recorder.complete(profiles, diagnostician.trend))
        self._with_recorder(lambda recorder: recorder.record_diagnosis(diagnostician.sums))
        self._latest_kind = "complete"

    def _take_snapshot(
        self, moment: Moment, capture: Callable[[], tuple[Profiles | None, Kind]], before_training: bool = False
    ) -> None:
        """Records the profiles that `capture` returns, and notes what that took for the time budget."""
        self._latest_step, self._latest_moment, self._latest_kind, self._latest_watched = (
            moment.step,
            moment,
            None,
            None,
        )
        with self._guarded_snapshot(moment, before_training):
            profiles, kind = capture()
            captured, drawn = self.clock.now(), self.clock.drawing_seconds

            def record(recorder: Recorder) -> None:
                assert profiles is not None
                diagnostician, has_time = self._examiner.diagnostician, moment.is_last or self._sizing.affords_drawing()
                recorder.record_info(self._info())
                seconds = recorder.record(profiles, moment, diagnostician.trend, has_time)
                self.clock.drawing_seconds += seconds
                self.clock.last_drawing_seconds = seconds if has_time else self.clock.last_drawing_seconds
                recorder.record_diagnosis(diagnostician.sums)
                recorder.log_time(moment.logged_step, self.clock.spent)

            self._with_recorder(record)
            self._latest_kind = kind
            self.clock.storing_seconds = max(self.clock.now() - captured - (self.clock.drawing_seconds - drawn), 0)
        self._schedule.taken(moment.step, self.recorder.change if self.recorder else None)

    def _record_pruning(self, ready: SetUp | None) -> str:
        """Measures and records the cost of pruning. Returns why it was not measured, or "" if it was."""
        reason = reason_to_skip_pruning(self.settings.views, self.host.is_fit, has_final_snapshot=ready is not None)
        measured: PruningCurves | str = reason or "measuring it failed; see the log."
        if ready and not reason:
            with self._guarded("the cost of pruning"):
                findings = self.recorder.last.profiles.findings if self.recorder and self.recorder.last else None
                problems = self.ranks.broadcast([one.kind for one in findings or () if one.is_problem])
                measured = measure_pruning_cost(ready, self.clock, problems)
                self._with_recorder(lambda recorder: recorder.record_pruning(measured))
        return measured if isinstance(measured, str) else ""

    def _open_run(self, moment: Moment) -> tuple[dict[str, Any], int]:
        """On rank 0. Returns the run's `state`, and the step of its latest stored snapshot or -1."""
        settings, options = self.settings, self.settings.request.options
        store = self.host.open_store(settings.views, options.storage_mb * MEGABYTE, self._saved, moment.step)
        asked = [grouping.name for grouping in resolve(settings.request.groups)]
        self.recorder = Recorder(store, self.host.outputs(), settings.layout, options.seed, asked)
        last = self.recorder.last
        self._examiner.diagnostician = Diagnostician.resumed(Run(store.folder)) if last else Diagnostician()
        return {"id": store.manifest.id, "folder": store.folder.url}, last.step if last else -1

    def _log_summary(self, moment: Moment) -> None:
        if self.recorder is None:
            return
        last, count = self.recorder.last, len(self.recorder.store.sizes)
        if last is None:
            advice = " Without a validation, pass the held-out data as data=." * (not self._failure_types)
            log.info(f"Neurogram: stored no snapshot.{advice}")
            return
        self.recorder.problem_log.log_summary(last, moment.step, self._training.is_usable or not self.host.is_fit)
        stored, mapped = f"{count} snapshot{'s' * (count != 1)}", last.profiles.table.map_counts
        if mapped is not None:
            stored += f" (the last used {last.profiles.counts.sum():,} examples, and {mapped.sum():,} for alignment)"
        log.info(f"Neurogram: stored {stored}; took {self.clock.spent:.1f} s. {self.how_to_see()}")

    def _with_recorder(self, work: Callable[[Recorder], None]) -> None:
        self._on_rank_zero(lambda: work(self.recorder) if self.recorder else None)

    def _on_rank_zero(self, work: Callable[[], T]) -> T | None:
        """Returns the result of `work` on rank 0, and None on the others. If it fails, all ranks raise."""

        def limited() -> T:
            # BLAS threads gain nothing on small arrays, and afterwards they busy-wait on the cores that train.
            with self._thread_pools.limit(limits=1, user_api="blas"), same_generators_afterwards():
                return work()

        return self.ranks.together(lambda: limited() if self.ranks.rank == 0 else None)

    @contextmanager
    def _guarded_snapshot(self, moment: Moment, before_training: bool = False) -> Iterator[None]:
        """As `_guarded`, and reports divergence if the snapshot fails because the weights are not finite."""
        with self._guarded(f"the snapshot at step {moment.step}", before_training):
            try:
                yield
            except NotFinite as error:
                if self.recorder and (weights := self._examiner.weights) and weights.have_diverged():
                    with suppress(OSError):
                        self.recorder.record_divergence(error.layer, moment.logged_step)
                raise

    @contextmanager
    def _guarded(self, what: str, before_training: bool = False) -> Iterator[None]:
        """Counts the block's time, and turns an exception into a warning, once for each type of exception.

        Args:
            what: What the warning says was left out.
            before_training: Raise instead, unless the cause may be temporary: NaNs, an I/O error or lack of memory.
        """
        try:
            with self.clock.running():
                yield
        except Interrupted:
            pass
        except Exception as error:
            may_be_temporary = isinstance(error, NotFinite | OSError) or is_out_of_memory(error)
            if self.settings.strict or (before_training and not may_be_temporary):
                raise
            if type(error) not in self._failure_types and self.ranks.rank == 0:
                self._remarks.add(f"left out: {what} ({general_cause(error)})")
                cause = str(error) if isinstance(error, NeurogramError) else f"{type(error).__name__}: {error}"
                warn(
                    f"Neurogram left out {what}: {cause.rstrip('.')}. Training goes on, and this is not reported "
                    "again. Neurogram(strict=True) raises instead."
                )
            self._failure_types.add(type(error))
