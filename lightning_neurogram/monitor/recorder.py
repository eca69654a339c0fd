"""The part of a snapshot that only rank 0 does: computing the layouts, storing it, and logging its pictures."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from lightning_neurogram.analysis.change import relative_change
from lightning_neurogram.analysis.history import History
from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.diagnosis.collapse import divergence
from lightning_neurogram.diagnosis.doubt import DoubtSums
from lightning_neurogram.diagnosis.findings import ranked
from lightning_neurogram.errors import log
from lightning_neurogram.layouts.methods import LayoutMethod, compute_layout
from lightning_neurogram.monitor.host import Moment
from lightning_neurogram.monitor.problem_log import ProblemLog
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.profiles import INPUT, Profiles, UtteranceActivity
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.results.trend import Point
from lightning_neurogram.storage.examples import StoredExamples
from lightning_neurogram.storage.pruning import write_pruning
from lightning_neurogram.storage.run import Run
from lightning_neurogram.storage.store import Store
from lightning_neurogram.views.entropy import entropy_scalars
from lightning_neurogram.views.findings import findings_views
from lightning_neurogram.views.layers import layer_scalars, layers_view
from lightning_neurogram.views.live import LiveView
from lightning_neurogram.views.overview import overview_record
from lightning_neurogram.views.pruning import pruning_views
from lightning_neurogram.views.pruning_advice import advice_in_a_line
from lightning_neurogram.views.publish import claim_final_prefix, closing_records, live_prefix, publish
from lightning_neurogram.views.records import Output, Record

# TensorBoard keeps ten pictures of a tag, so drawing each of thousands of snapshots would only fill the disk.
# `_is_time_to_draw` has the rule.
_FIRST_SNAPSHOTS_DRAWN, _FIRST_EPOCHS_DRAWN = 10, 50
_STEP_GROWTH, _LEAST_SECONDS, _TIME_GROWTH = 1.5, 60, 0.02


class Recorder:
    """Writes a run's snapshots to its store and its outputs.

    Attributes:
        asked: The names of the groupings that the user asked for.
        last: The latest snapshot. After resuming, it is read from the store.
        change: How far the profiles moved between the latest two snapshots.
    """

    def __init__(
        self, store: Store, outputs: Sequence[Output], layout: LayoutMethod, seed: int, asked: list[str]
    ) -> None:
        self.store, self.outputs, self.layout, self.seed, self.asked = store, outputs, layout, seed, asked
        self.view, self.prefix = LiveView(store.manifest.views), live_prefix(store.folder, store.manifest)
        run = Run(store.folder)
        self.last = next(run.snapshots(reversed(run.steps), maps=True), None)
        self._final_prefix: list[str] = []
        self.change: float | None = None
        self.problem_log = ProblemLog()
        self._trend: Sequence[Point] = ()
        self._info: RunInfo | None = None
        self._diverged_after: int | None = None
        self._drawn_step = self.last.step if self.last else -1
        self._started = self._drawn_at = time.monotonic()

    def record(self, profiles: Profiles, moment: Moment, trend: Sequence[Point], has_time: bool) -> float:
        """Stores a snapshot and logs it. Returns the seconds that its layouts and pictures took.

        Unless it `has_time`, it keeps the previous layouts and is not drawn. A snapshot with a new problem is always
        drawn, since the log refers to its pictures.
        """
        has_new_problem, self._trend = bool(self.problem_log.new_problems(profiles)), trend
        before, was_thinned, start = self.last, self.store.thinned, time.perf_counter()
        layouts = self._layouts(profiles, update=has_time or has_new_problem)
        # The groups' order stays close to the previous one. The last starts afresh, so that equal runs end alike.
        earlier = None if before is None or moment.is_last else before.profiles
        profiles = with_order(profiles, earlier, renews=has_time or has_new_problem)
        seconds = time.perf_counter() - start
        snapshot = Snapshot(moment.step, moment.logged_step, moment.epoch, profiles, layouts)
        self.change = None if before is None else _largest_change(before.profiles, profiles)
        draws = has_new_problem or (has_time and self._is_time_to_draw(snapshot, moment.ends_epoch))
        # The confidence grouping takes most of a file's space, so frequent snapshots store it only now and then.
        stores_all = draws or moment.ends_epoch or profiles.findings is not None
        self.store.add(snapshot, None if stores_all else self.asked)
        self.last = snapshot
        if INPUT in profiles and profiles[INPUT].maps is not None:
            self.store.add_maps(snapshot, only=INPUT)
        if self.store.thinned and not was_thinned:
            size = self.store.max_bytes / MEGABYTE
            log.info(
                f"Neurogram: the run has reached Options(storage_mb={size:g}); its history is thinned from here on."
            )
        publish([*entropy_scalars(snapshot), *layer_scalars(snapshot)], self.outputs, self.prefix)
        start = time.perf_counter()
        if draws:
            self._draw(snapshot)
        return seconds + time.perf_counter() - start

    def record_info(self, info: RunInfo) -> None:
        if info != self._info:
            self.store.add_info(info)
            self._info = info

    def record_diagnosis(self, sums: DoubtSums | None) -> None:
        """Logs the last snapshot's new problems, and stores its examples."""
        assert self.last is not None
        self.problem_log.log_new(self.last.profiles, self.last.logged_step, self.prefix)
        if sums is not None and (table := self.last.profiles.examples) is not None:
            self.store.add_examples(StoredExamples(self.last.step, table, vars(sums)))

    def record_divergence(self, layer: str | None, logged_step: int) -> None:
        """Reports that the model has NaN or infinite values. It has no snapshot, so the latest one gets the finding."""
        if self.last is None or self.last.step == self._diverged_after:
            return
        self._diverged_after, profiles = self.last.step, self.last.profiles
        earlier = [one for one in profiles.findings or () if one.kind != "collapse"]
        findings = ranked([divergence(layer, self.last.logged_step, logged_step), *earlier])
        self.last = replace(self.last, profiles=profiles.with_diagnosis(replace(profiles.diagnosis, findings=findings)))
        self.problem_log.log_new(self.last.profiles, logged_step, self.prefix)
        self.store.add(self.last)
        now = replace(self.last, logged_step=logged_step)
        publish([*findings_views(now, self.prefix), self._overview(now)], self.outputs, self.prefix)

    def log_time(self, logged_step: int, spent: float) -> None:
        publish([Record(("time", "seconds_spent"), logged_step, spent)], self.outputs, self.prefix)

    def complete(self, profiles: Profiles | None, trend: Sequence[Point]) -> None:
        """Replaces the latest snapshot with a full one of the same step, once that has turned out to be the last.

        Only what was not logged at this step before is logged now. `close` stores the snapshot.
        """
        assert self.last is not None
        assert profiles is not None
        before, self._trend = self.last.profiles, trend
        self.last = replace(self.last, profiles=with_order(profiles), layouts=self._layouts(profiles))
        if np.isnan(next(iter(before.values())).effective_rank):  # The layers were not measured the first time.
            publish(
                (one for one in layer_scalars(self.last) if "weight_change" not in one.path), self.outputs, self.prefix
            )
        has_new_problem, has_other_problems = (
            self.problem_log.new_problems(profiles),
            _problems(profiles) != _problems(before),
        )
        if self._drawn_step == self.last.step:
            records = [*(() if before.training else self.view.training(self.last))]
            records += findings_views(self.last, self.prefix, ("findings", "at_the_end")) if has_new_problem else ()
            records += [self._overview(self.last)] * has_other_problems  # TensorBoard shows the later of the two.
            publish(records, self.outputs, self.prefix)

    def close(self, is_whole: bool, utterance: UtteranceActivity | None, is_brief: bool) -> None:
        """Stores the last snapshot, and draws the final view, which shows the whole history on the last layouts.

        Args:
            is_whole: The last snapshot is complete and shows the final weights, so its feature maps are stored too.
            utterance: A speech model's activity on one utterance, to animate.
            is_brief: Draw fewer animations, to save time.
        """
        if self.last is None:
            return
        if is_whole:
            self.store.add(self.last)
            self.store.add_maps(self.last)
        if (table := self.last.profiles.examples) is not None:
            self.store.add_examples_csv(table)
        if self._drawn_step != self.last.step and self._diverged_after != self.last.step:
            self._draw(self.last)
        if self.outputs:
            run = Run(self.store.folder)
            self._final_prefix = claim_final_prefix(run.folder)
            records = closing_records(
                History(run, self.last), run.manifest.views, utterance=utterance, is_brief=is_brief
            )
            publish(records, self.outputs, self._final_prefix)

    def record_pruning(self, measured: PruningCurves | str) -> None:
        """Call it after `close`. `measured` is the curves, or the reason why there are none."""
        assert self.last is not None
        if isinstance(measured, PruningCurves):
            measured = measured.named_as(self.last.profiles)
            write_pruning(self.store.folder, self.last.step, measured)
        log.info(f"Neurogram: {advice_in_a_line(measured, self._info, self.store.folder.url)}")
        publish(pruning_views(measured, self.last, self._info, self.view.views), self.outputs, self._final_prefix)

    def _layouts(self, profiles: Profiles, update: bool = True) -> dict[str, np.ndarray]:
        """Each layout starts from the previous one. Without `update`, that is kept as it is wherever it fits."""
        earlier = self.last.layouts if self.last else {}
        layouts = {}
        placing = profiles.by(self.store.manifest.views.layout_from or profiles.grouping)
        for name, layer in with_progress(placing.items(), "placing units"):
            start = earlier.get(name) if len(earlier.get(name, ())) == layer.units else None
            if start is not None and not update:
                layouts[name] = start
                continue
            layouts[name] = compute_layout(layer.nap, self.layout, self.seed, start, layer.values)
        return layouts

    def _is_time_to_draw(self, snapshot: Snapshot, ends_epoch: bool) -> bool:
        now = time.monotonic()
        return (
            len(self.store.sizes) < _FIRST_SNAPSHOTS_DRAWN
            or (ends_epoch and snapshot.epoch < _FIRST_EPOCHS_DRAWN)
            or snapshot.step >= _STEP_GROWTH * self._drawn_step
            or now - self._drawn_at > max(_LEAST_SECONDS, _TIME_GROWTH * (now - self._started))
        )

    def _draw(self, snapshot: Snapshot) -> None:
        self._drawn_step, self._drawn_at = snapshot.step, time.monotonic()
        records = chain([self._overview(snapshot)], self.view.pictures(snapshot, self.prefix), layers_view(self._trend))
        publish(records, self.outputs, self.prefix)

    def _overview(self, snapshot: Snapshot) -> Record:
        return overview_record(snapshot, self._trend, self._info, self.view.views)


def _problems(profiles: Profiles) -> list[str]:
    return [one.message for one in profiles.findings or () if one.is_problem]


def _largest_change(before: Profiles, after: Profiles) -> float:
    """Returns the relative change of the layer that changed most."""
    pairs = [(before[name].values, layer.values) for name, layer in after.items() if name in before]
    return max((relative_change(old, new) for old, new in pairs if old.shape == new.shape), default=1.0)
