"""Rank 0's part of a snapshot: lay it out, store it, show it."""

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
from lightning_neurogram.monitor.announcer import Announcer
from lightning_neurogram.monitor.host import Moment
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
_FIRST_SNAPSHOTS_DRAWN, _FIRST_EPOCHS_DRAWN = 10, 50
_STEP_GROWTH, _LEAST_SECONDS, _TIME_GROWTH = 1.5, 60, 0.02


class Recorder:
    def __init__(
        self, store: Store, outputs: Sequence[Output], layout: LayoutMethod, seed: int, asked: list[str]
    ) -> None:
        self.store, self.outputs, self.layout, self.seed, self.asked = store, outputs, layout, seed, asked
        self.view, self.prefix = LiveView(store.manifest.views), live_prefix(store.folder, store.manifest)
        run = Run(store.folder)
        self.last = next(run.snapshots(reversed(run.steps), maps=True), None)
        self._final_prefix: list[str] = []
        self.change: float | None = None
        self.announcer = Announcer()
        self._trend: Sequence[Point] = ()
        self._info: RunInfo | None = None
        self._diverged_after: int | None = None
        self._drawn = self.last.step if self.last else -1
        self._started = self._drawn_at = time.monotonic()

    def record(self, profiles: Profiles, moment: Moment, trend: Sequence[Point], has_time: bool) -> float:
        """Without time, the layouts stay and nothing is drawn. Returns the seconds that those two took.

        A snapshot with a new problem is drawn in any case, since the log points at its pictures.
        """
        is_urgent, self._trend = bool(self.announcer.news(profiles)), trend
        before, was_thinned, start = self.last, self.store.thinned, time.perf_counter()
        layouts = self._layouts(profiles, renews=has_time or is_urgent)
        earlier = None if before is None or moment.is_last else before.profiles  # So that like runs end in one order.
        profiles = with_order(profiles, earlier, renews=has_time or is_urgent)
        seconds = time.perf_counter() - start
        snapshot, ends_epoch = (
            Snapshot(moment.step, moment.logged_step, moment.epoch, profiles, layouts),
            moment.ends_epoch,
        )
        self.change = None if before is None else _change(before.profiles, profiles)
        draws = is_urgent or (has_time and self._is_time_to_draw(snapshot, ends_epoch))
        # Confidence groups outweigh the rest, so a schedule of many steps keeps them only now and then.
        self.store.add(snapshot, None if draws or ends_epoch or profiles.findings is not None else self.asked)
        self.last = snapshot
        if INPUT in profiles and profiles[INPUT].maps is not None:
            self.store.add_maps(snapshot, only=INPUT)
        if self.store.thinned and not was_thinned:
            size = self.store.budget / MEGABYTE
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
        self.announcer.announce(self.last.profiles, self.last.logged_step, self.prefix)
        if sums is not None and (table := self.last.profiles.examples) is not None:
            self.store.add_examples(StoredExamples(self.last.step, table, vars(sums)))

    def record_divergence(self, layer: str | None, logged_step: int) -> None:
        """There is no snapshot of such a model, so the one before it carries the finding."""
        if self.last is None or self.last.step == self._diverged_after:
            return
        self._diverged_after, profiles = self.last.step, self.last.profiles
        earlier = [one for one in profiles.findings or () if one.kind != "collapse"]
        findings = ranked([divergence(layer, self.last.logged_step, logged_step), *earlier])
        self.last = replace(self.last, profiles=profiles.with_diagnosis(replace(profiles.diagnosis, findings=findings)))
        self.announcer.announce(self.last.profiles, logged_step, self.prefix)
        self.store.add(self.last)
        now = replace(self.last, logged_step=logged_step)
        publish([*findings_views(now, self.prefix), self._overview(now)], self.outputs, self.prefix)

    def log_time(self, logged_step: int, spent: float) -> None:
        publish([Record(("time", "seconds_spent"), logged_step, spent)], self.outputs, self.prefix)

    def complete(self, profiles: Profiles | None, trend: Sequence[Point]) -> None:
        """The last snapshot again, from the whole sample and with all that its diagnosis can have."""
        assert self.last is not None
        assert profiles is not None
        before, self._trend = self.last.profiles, trend
        self.last = replace(self.last, profiles=with_order(profiles), layouts=self._layouts(profiles))
        if np.isnan(next(iter(before.values())).effective_rank):
            publish(
                (one for one in layer_scalars(self.last) if "weight_change" not in one.path), self.outputs, self.prefix
            )
        has_news, has_other_problems = self.announcer.news(profiles), _problems(profiles) != _problems(before)
        if self._drawn == self.last.step:  # Only what its tags do not have at this step yet.
            records = [*(() if before.training else self.view.training(self.last))]
            records += findings_views(self.last, self.prefix, ("findings", "at_the_end")) if has_news else ()
            records += [self._overview(self.last)] * has_other_problems  # TensorBoard shows the later of the two.
            publish(records, self.outputs, self.prefix)

    def close(self, is_whole: bool, utterance: UtteranceActivity | None, is_brief: bool) -> None:
        """Keep the last feature maps, and draw the final view. `is_whole`: they are of the model as it ends."""
        if self.last is None:
            return
        if is_whole:
            self.store.add(self.last)
            self.store.add_maps(self.last)
        if (table := self.last.profiles.examples) is not None:
            self.store.add_examples_csv(table)
        if self._drawn != self.last.step and self._diverged_after != self.last.step:
            self._draw(self.last)
        if self.outputs:
            run = Run(self.store.folder)
            self._final_prefix = claim_final_prefix(run.folder)
            records = closing_records(
                History(run, self.last), run.manifest.views, utterance=utterance, is_brief=is_brief
            )
            publish(records, self.outputs, self._final_prefix)

    def record_pruning(self, measured: PruningCurves | str) -> None:
        """After `close`. `measured` is the curves, or why there are none."""
        assert self.last is not None
        if isinstance(measured, PruningCurves):
            measured = measured.named_as(self.last.profiles)
            write_pruning(self.store.folder, self.last.step, measured)
        log.info(f"Neurogram: {advice_in_a_line(measured, self._info, self.store.folder.url)}")
        publish(pruning_views(measured, self.last, self._info, self.view.views), self.outputs, self._final_prefix)

    def _layouts(self, profiles: Profiles, renews: bool = True) -> dict[str, np.ndarray]:
        earlier = self.last.layouts if self.last else {}
        layouts = {}
        placing = profiles.by(self.store.manifest.views.layout_from or profiles.grouping)
        for name, layer in with_progress(placing.items(), "placing units"):
            start = earlier.get(name) if len(earlier.get(name, ())) == layer.units else None
            if start is not None and not renews:
                layouts[name] = start
                continue
            layouts[name] = compute_layout(layer.nap, self.layout, self.seed, start, layer.values)
        return layouts

    def _is_time_to_draw(self, snapshot: Snapshot, ends_epoch: bool) -> bool:
        now = time.monotonic()
        return (
            len(self.store.sizes) < _FIRST_SNAPSHOTS_DRAWN
            or (ends_epoch and snapshot.epoch < _FIRST_EPOCHS_DRAWN)
            or snapshot.step >= _STEP_GROWTH * self._drawn
            or now - self._drawn_at > max(_LEAST_SECONDS, _TIME_GROWTH * (now - self._started))
        )

    def _draw(self, snapshot: Snapshot) -> None:
        self._drawn, self._drawn_at = snapshot.step, time.monotonic()
        records = chain([self._overview(snapshot)], self.view.pictures(snapshot, self.prefix), layers_view(self._trend))
        publish(records, self.outputs, self.prefix)

    def _overview(self, snapshot: Snapshot) -> Record:
        return overview_record(snapshot, self._trend, self._info, self.view.views)


def _problems(profiles: Profiles) -> list[str]:
    return [one.message for one in profiles.findings or () if one.is_problem]


def _change(before: Profiles, after: Profiles) -> float:
    """That of the layer that changed most."""
    pairs = [(before[name].values, layer.values) for name, layer in after.items() if name in before]
    return max((relative_change(old, new) for old, new in pairs if old.shape == new.shape), default=1.0)
