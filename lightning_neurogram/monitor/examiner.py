"""Adds the diagnosis to a snapshot: gathers what the checks need, and runs them within the time budget."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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

# Inside an epoch, a snapshot is examined if it is one of the first, or the step count has grown by 50%, or a minute
# has passed.
_FIRST_SNAPSHOTS, _STEP_GROWTH, _LONGEST_WAIT_SECONDS = 10, 1.5, 60
_STEPS_BEFORE_COMPARING = 256  # Before this step, training examples are compared only at the end of an epoch.
_FEWEST_TRAINING_EXAMPLES, _USEFUL_TRAINING_EXAMPLES = 200, 400
_ROWS_TO_MEASURE_BEFORE_THE_END = 2000


class Examiner:
    """All ranks call its methods together. `on_rank_zero` runs a function on rank 0, and returns None on the others.

    Attributes:
        diagnostician: Runs the checks, and remembers earlier snapshots.
        weights: Tracks how the weights change. It exists only on rank 0 of a fit.
    """

    def __init__(
        self, host: Host, training: TrainingData, clock: Clock, on_rank_zero: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self._host, self._training, self._clock, self._on_rank_zero = host, training, clock, on_rank_zero
        self.diagnostician = Diagnostician()
        self.weights: WeightHistory | None = None
        self.has_budget = True
        self._weight_changes: dict[str, float] = {}
        self._with_gradients: set[str] | None = None
        self._step = self._examined_step = self._first_step = -1
        self._examined_count, self._examined_at = 0, clock.now()
        self._measuring_seconds = self._last_measuring_seconds = self._comparing_seconds = 0.0
        self._most_compared = 0.0

    def start(self, step: int, has_budget: bool) -> None:
        self.has_budget, self._first_step = has_budget, step
        if self._host.is_fit and self._host.ranks.rank == 0:
            self.weights = WeightHistory(self._host.runner().model, step)

    def examine(self, ready: SetUp, result: Result, moment: Moment, can_replay: bool) -> Profiles | None:
        """Returns the profiles with their diagnosis on rank 0, and None on the others.

        Every snapshot gets its scores; findings are added only when they are due. A second call at the same step
        replaces the first in the history.
        """
        ranks, is_repeated, self._step = self._host.ranks, moment.step == self._step, moment.step
        if result.evidence is None:
            return result.profiles
        case = self._on_rank_zero(lambda: self._case_with_scores(ready, result, moment, is_repeated))
        if not ranks.broadcast(self._is_due(moment)):
            return case and case.profiles
        self._examined_count, self._examined_step, self._examined_at = (
            self._examined_count + 1,
            moment.step,
            self._clock.now(),
        )
        self._training.gather_fingerprints()
        still = self._still_modules(ready, moment)
        case = case and replace(case, still=still, training_fingerprints=self._training.fingerprints_on_rank_zero)
        # A required examination is done in full, even if the time budget is used up.
        is_required = moment.is_last or (moment.ends_epoch and not self.has_budget)
        is_required = ranks.broadcast(self._on_rank_zero(lambda: is_required or self.diagnostician.has_news(case)))
        training = self._replay_training(ready, moment, is_required) if can_replay else None
        return self._on_rank_zero(lambda: self._with_findings(case, training, moment, is_required))

    def _is_due(self, moment: Moment) -> bool:
        """A schedule may take a snapshot at every step, and examining each would take too long."""
        return (
            moment.ends_epoch
            or moment.is_last
            or self._examined_count < _FIRST_SNAPSHOTS
            or moment.step >= _STEP_GROWTH * self._examined_step
            or self._clock.now() - self._examined_at > _LONGEST_WAIT_SECONDS
        )

    def _case_with_scores(self, ready: SetUp, result: Result, moment: Moment, is_repeated: bool) -> Case:
        """The cheap part, done for every snapshot: the scores, the change of the weights, and each example's doubt."""
        assert result.profiles is not None and result.evidence is not None  # noqa: PT018
        if self.weights is not None and not is_repeated and moment.step > self._first_step:
            self._weight_changes = self.weights.update(moment.step, ready.evidence.modules)
        rates = [group["lr"] for one in self._host.optimizers() or () for group in one.param_groups if "lr" in group]
        scores = replace(scores_of(result.evidence), learning_rate=float(max(rates, default=np.nan)))
        if not self.diagnostician.trend:
            scores = replace(scores, explained=explained_shares(result.evidence))
        profiles = result.profiles.with_measures(
            {name: {"weight_change": one} for name, one in self._weight_changes.items()}
        )
        profiles = profiles.with_diagnosis(Diagnosis(scores=scores))
        doubt = self.diagnostician.doubt(result.evidence, ready.sample.source is None, is_repeated, moment.is_last)
        seed, trend = ready.request.options.seed, self._trend(profiles, moment)
        return Case(profiles, result.evidence, doubt, result.is_whole, seed, trend, moment.is_last)

    def _with_findings(self, case: Case, training: Result | None, moment: Moment, is_required: bool) -> Profiles:
        """The costly part: the layers' separation and rank, the table of examples, and the findings."""
        start, profiles, evidence = self._clock.now(), case.profiles, training.evidence if training else None
        has_time = is_required or self._measuring_seconds + self._last_measuring_seconds < self._clock.granted(
            budget.FOR_MEASURING
        )
        if has_time or evidence:
            rows = ROWS_TO_MEASURE if moment.is_last else _ROWS_TO_MEASURE_BEFORE_THE_END
            profiles = profiles.with_measures(measures(case.held_out.activations, rows))
            self._last_measuring_seconds = self._clock.now() - start
        diagnosis = Diagnosis(
            examples=example_table(case.held_out, case.doubt),
            training=self._comparable_profiles(training.profiles, profiles) if training and training.profiles else None,
            scores=with_training(profiles.diagnosis.scores, evidence),
        )
        profiles = profiles.with_diagnosis(diagnosis)
        case = replace(case, profiles=profiles, training=evidence, trend=self._trend(profiles, moment))
        is_thorough = bool(evidence) or (has_time and not self._training.is_usable)
        findings = self.diagnostician.findings(case, is_thorough)
        self._measuring_seconds += self._clock.now() - start
        return profiles.with_diagnosis(replace(diagnosis, findings=findings))

    def _comparable_profiles(self, training: Profiles, held_out: Profiles) -> Profiles | None:
        return beside(training, held_out) if self._training.is_comparable else None

    def _trend(self, profiles: Profiles, moment: Moment) -> list[Point]:
        point = Point.of(moment.step, moment.logged_step, moment.epoch, profiles)
        trend = self.diagnostician.follow(point)
        return trend if self._host.is_fit else []

    def _still_modules(self, ready: SetUp, moment: Moment) -> list[StillModule]:
        """Returns the modules whose weights do not change, except those that the user runs under `no_grad`."""
        if not self._host.is_fit or not moment.step:
            return []
        optimizers = self._host.optimizers()
        still = self._on_rank_zero(lambda: still_modules(ready, self.weights, optimizers, moment.step))  # type: ignore[arg-type]
        if self._host.ranks.broadcast(bool(still)) and self._with_gradients is None:
            self._with_gradients = modules_run_with_gradients(ready)
        return [one for one in still or () if one.path in (self._with_gradients or ())]

    def _replay_training(self, ready: SetUp, moment: Moment, is_required: bool) -> Result | None:
        """Runs as many of the kept training examples as there is time for."""
        is_too_soon = not (moment.ends_epoch or moment.is_last) and moment.step < _STEPS_BEFORE_COMPARING
        if not self._training.is_usable or not moment.step or (is_too_soon and not is_required):
            return None
        examples, start = self._host.ranks.broadcast(self._affordable_examples(is_required)), self._clock.now()
        result = self._training.replay(ready, examples) if examples else None
        self._most_compared = max(self._most_compared, examples)
        self._comparing_seconds += self._clock.now() - start
        self._clock.exclude((self._clock.now() - start) * is_required)
        return result

    def _affordable_examples(self, is_required: bool) -> float:
        """Returns 0 or at least as many as before. With fewer, a problem could vanish for lack of evidence."""
        if is_required and not self.has_budget:
            return np.inf
        seconds_each = max(self._training.seconds_per_example or self._clock.per_pass, 1e-9)
        wanted = max(self._clock.granted(budget.FOR_ONE_COMPARISON) / seconds_each, self._most_compared)
        if is_required:
            return max(wanted, _FEWEST_TRAINING_EXAMPLES)
        wanted = min(max(wanted, _USEFUL_TRAINING_EXAMPLES), self._training.kept or 1)
        return (
            wanted
            if self._comparing_seconds + wanted * seconds_each <= self._clock.granted(budget.FOR_COMPARISONS)
            else 0
        )
