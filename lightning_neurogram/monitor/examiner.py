"""Gathers what a snapshot's diagnosis needs from the model and the training data, within the time budget."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lightning_neurogram.capture.model.weights import WeightHistory
from lightning_neurogram.diagnosis.attributes import explained_shares
from lightning_neurogram.diagnosis.case import Case, StillModule
from lightning_neurogram.diagnosis.diagnostician import (
    ROWS_TO_MEASURE,
    Diagnostician,
    example_table,
    scores_of,
    with_training,
)
from lightning_neurogram.diagnosis.read_out import measures
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.budget import Clock
from lightning_neurogram.monitor.host import Host, Moment
from lightning_neurogram.monitor.training_data import TrainingData
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.profiling.still_modules import modules_run_with_gradients, still_modules
from lightning_neurogram.profiling.training import beside
from lightning_neurogram.results.profiles import Diagnosis, Profiles
from lightning_neurogram.results.trend import Point

T = TypeVar("T")

_FIRST_SNAPSHOTS, _STEP_GROWTH, _LONGEST_WAIT_SECONDS = 10, 1.5, 60
_STEPS_BEFORE_COMPARING = 256  # Or an epoch.
_FEWEST_TRAINING_EXAMPLES, _USEFUL_TRAINING_EXAMPLES = 200, 400
_ROWS_TO_MEASURE_ON_THE_WAY = 2000


class Examiner:
    """All ranks call it together. `on_rank_zero` runs work there, and gives the other ranks None."""

    def __init__(
        self, host: Host, training: TrainingData, clock: Clock, on_rank_zero: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self._host, self._training, self._clock, self._on_rank_zero = host, training, clock, on_rank_zero
        self.diagnostician = Diagnostician()
        self.weights: WeightHistory | None = None
        self.has_budget = True
        self._changes: dict[str, float] = {}
        self._with_gradients: set[str] | None = None
        self._step = self._examined_step = self._first_step = -1
        self._examined, self._examined_at = 0, clock.now()
        self._measuring = self._last_measuring = self._comparing = 0.0  # In seconds.
        self._most_compared = 0.0

    def start(self, step: int, has_budget: bool) -> None:
        self.has_budget, self._first_step = has_budget, step
        if self._host.trains and self._host.ranks.rank == 0:
            self.weights = WeightHistory(self._host.runner().model, step)

    def examine(self, ready: SetUp, result: Result, moment: Moment, can_replay: bool) -> Profiles | None:
        """The profiles with their diagnosis, on rank 0. A snapshot at the same step replaces the one before."""
        ranks, is_repeated, self._step = self._host.ranks, moment.step == self._step, moment.step
        if result.evidence is None:
            return result.profiles
        case = self._on_rank_zero(lambda: self._open_case(ready, result, moment, is_repeated))
        if not ranks.broadcast(self._is_due(moment)):
            return case and case.profiles
        self._examined, self._examined_step, self._examined_at = self._examined + 1, moment.step, self._clock.now()
        still = self._still_modules(ready, moment)
        case = case and replace(case, still=still, training_fingerprints=self._training.fingerprints_on_rank_zero)
        is_needed = moment.is_last or (moment.ends_epoch and not self.has_budget)
        is_needed = ranks.broadcast(self._on_rank_zero(lambda: is_needed or self.diagnostician.has_news(case)))
        training = self._compare(ready, moment, is_needed) if can_replay else None
        return self._on_rank_zero(lambda: self._close_case(case, training, moment, is_needed))

    def _is_due(self, moment: Moment) -> bool:
        """A schedule of many steps is examined only now and then."""
        return (
            moment.ends_epoch
            or moment.is_last
            or self._examined < _FIRST_SNAPSHOTS
            or moment.step >= _STEP_GROWTH * self._examined_step
            or self._clock.now() - self._examined_at > _LONGEST_WAIT_SECONDS
        )

    def _open_case(self, ready: SetUp, result: Result, moment: Moment, is_repeated: bool) -> Case:
        """What every snapshot gets: its scores, the change of its weights, and its part in each example's doubt."""
        assert result.profiles is not None and result.evidence is not None  # noqa: PT018
        if self.weights is not None and not is_repeated and moment.step > self._first_step:
            self._changes = self.weights.update(moment.step, ready.evidence.modules)
        rates = [group["lr"] for one in self._host.optimizers() or () for group in one.param_groups if "lr" in group]
        scores = replace(scores_of(result.evidence), learning_rate=float(max(rates, default=np.nan)))
        if not self.diagnostician.trend:
            scores = replace(scores, explained=explained_shares(result.evidence))
        profiles = result.profiles.with_measures({name: {"weight_change": one} for name, one in self._changes.items()})
        profiles = profiles.with_diagnosis(Diagnosis(scores=scores))
        doubt = self.diagnostician.doubt(result.evidence, ready.sample.source is None, is_repeated, moment.is_last)
        seed, trend = ready.request.options.seed, self._trend(profiles, moment)
        return Case(profiles, result.evidence, doubt, result.is_whole, seed, trend, moment.is_last)

    def _close_case(self, case: Case, training: Result | None, moment: Moment, is_needed: bool) -> Profiles:
        start, profiles, evidence = self._clock.now(), case.profiles, training.evidence if training else None
        has_time = is_needed or self._measuring + self._last_measuring < self._clock.granted(budget.FOR_MEASURING)
        if has_time or evidence:
            rows = ROWS_TO_MEASURE if moment.is_last else _ROWS_TO_MEASURE_ON_THE_WAY
            profiles = profiles.with_measures(measures(case.held_out.activations, rows))
            self._last_measuring = self._clock.now() - start
        diagnosis = Diagnosis(
            examples=example_table(case.held_out, case.doubt),
            training=self._beside(training.profiles, profiles) if training and training.profiles else None,
            scores=with_training(profiles.diagnosis.scores, evidence),
        )
        profiles = profiles.with_diagnosis(diagnosis)
        case = replace(case, profiles=profiles, training=evidence, trend=self._trend(profiles, moment))
        findings = self.diagnostician.findings(case, bool(evidence) or (has_time and not self._training.is_usable))
        self._measuring += self._clock.now() - start
        return profiles.with_diagnosis(replace(diagnosis, findings=findings))

    def _beside(self, training: Profiles, held_out: Profiles) -> Profiles | None:
        return beside(training, held_out) if self._training.has_like_values else None

    def _trend(self, profiles: Profiles, moment: Moment) -> list[Point]:
        point = Point.of(moment.step, moment.logged_step, moment.epoch, profiles)
        trend = self.diagnostician.follow(point)
        return trend if self._host.trains else []

    def _still_modules(self, ready: SetUp, moment: Moment) -> list[StillModule]:
        self._training.gather_fingerprints()
        if not self._host.trains or not moment.step:
            return []
        optimizers = self._host.optimizers()
        still = self._on_rank_zero(lambda: still_modules(ready, self.weights, optimizers, moment.step))  # type: ignore[arg-type]
        if self._host.ranks.broadcast(bool(still)) and self._with_gradients is None:
            self._with_gradients = modules_run_with_gradients(ready)
        return [one for one in still or () if one.path in (self._with_gradients or ())]

    def _compare(self, ready: SetUp, moment: Moment, is_needed: bool) -> Result | None:
        """Runs as many of the kept training examples as there is time for."""
        is_too_soon = not (moment.ends_epoch or moment.is_last) and moment.step < _STEPS_BEFORE_COMPARING
        if not self._training.is_usable or not moment.step or (is_too_soon and not is_needed):
            return None
        examples, start = self._host.ranks.broadcast(self._affordable_examples(is_needed)), self._clock.now()
        result = self._training.replay(ready, examples) if examples else None
        self._most_compared = max(self._most_compared, examples)
        self._comparing += self._clock.now() - start
        self._clock.exclude((self._clock.now() - start) * is_needed)
        return result

    def _affordable_examples(self, is_needed: bool) -> float:
        """Never fewer than before, or a problem would seem to go away for want of evidence."""
        if is_needed and not self.has_budget:
            return np.inf
        each = max(self._training.per_example or self._clock.per_pass, 1e-9)
        wanted = max(self._clock.granted(budget.FOR_ONE_COMPARISON) / each, self._most_compared)
        if is_needed:
            return max(wanted, _FEWEST_TRAINING_EXAMPLES)
        wanted = min(max(wanted, _USEFUL_TRAINING_EXAMPLES), self._training.kept or 1)
        return wanted if self._comparing + wanted * each <= self._clock.granted(budget.FOR_COMPARISONS) else 0
