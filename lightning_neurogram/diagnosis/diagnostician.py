"""Follows a run from snapshot to snapshot, and gives each its diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.doubt import DoubtSums
from lightning_neurogram.diagnosis.findings import quick_findings, ranked, thorough_findings
from lightning_neurogram.diagnosis.read_out import measures
from lightning_neurogram.results.example_table import COLUMNS, ExampleTable
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Diagnosis, Profiles
from lightning_neurogram.results.scores import Scores
from lightning_neurogram.results.trend import Point
from lightning_neurogram.storage.run import Run

ROWS_TO_MEASURE = 4000
_SYMPTOMS = {"collapse", "not_learning", "weak_group"}
_MOST_POINTS, _POINTS_TO_RESUME = 256, 32


class Diagnostician:
    """Attributes:
    trend: A point for each snapshot so far; of very many, fewer from the middle.
    sums: Behind each example's doubt.
    """

    def __init__(self, trend: Sequence[Point] = (), sums: DoubtSums | None = None) -> None:
        self.trend, self.sums = list(trend), sums
        self._sums_before = sums
        self._thorough: list[Finding] = []
        self._explained: set[str] = set()

    @classmethod
    def resumed(cls, run: Run) -> "Diagnostician":
        stored = run.stored_examples()
        return cls(trend_of(run, _POINTS_TO_RESUME), DoubtSums(**stored.sums) if stored else None)

    def doubt(self, evidence: Evidence, is_stream: bool, is_repeated: bool, is_last: bool) -> np.ndarray:
        """`is_repeated`: this snapshot takes the place of the one before."""
        self._sums_before = self._sums_before if is_repeated else self.sums
        before, sums = self._sums_before, DoubtSums.of(evidence, is_stream, self._sums_before)
        self.sums = before if before and sums.is_a_part_of(before) else sums
        return sums.doubt(evidence, asks_neighbours=is_last)

    def follow(self, point: Point) -> list[Point]:
        """The trend, up to this point."""
        earlier = [one for one in self.trend if one.step < point.step]
        if len(earlier) >= _MOST_POINTS:
            earlier[16:-16] = earlier[16:-16:2]
        self.trend = [*earlier, point]
        return self.trend

    def has_news(self, case: Case) -> bool:
        """Whether the quick checks show a problem that may have a deeper cause, and no thorough look has met it yet."""
        return any(one.is_problem and one.kind in _SYMPTOMS - self._explained for one in quick_findings(case))

    def findings(self, case: Case, is_thorough: bool) -> list[Finding]:
        """Without a thorough look, what the last one found stands."""
        quick = quick_findings(case)
        if is_thorough:
            self._thorough = thorough_findings(case)
            self._explained |= {one.kind for one in quick if one.is_problem}
        return ranked([*quick, *self._thorough])


def trend_of(run: Run, most: int) -> list[Point]:
    """From so many stored snapshots, evenly spread."""
    places = np.unique(np.linspace(0, len(run) - 1, most).round().astype(int)) if run.steps else ()
    snapshots = run.snapshots([run.steps[place] for place in places])
    return [Point.of(one.step, one.logged_step, one.epoch, one.profiles) for one in snapshots]


def diagnosed(profiles: Profiles, evidence: Evidence | None, seed: int) -> Profiles:
    """For one model at one moment. The findings are drawn when they are first asked for."""
    if evidence is None:
        return profiles
    profiles = profiles.with_measures(measures(evidence.activations, ROWS_TO_MEASURE))
    doubt = DoubtSums.of(evidence).doubt(evidence, asks_neighbours=True)
    profiles = profiles.with_diagnosis(Diagnosis(examples=example_table(evidence, doubt), scores=scores_of(evidence)))
    case = Case(profiles, evidence, doubt, is_whole=True, seed=seed)
    findings = partial(Diagnostician().findings, case, is_thorough=True)
    return profiles.with_diagnosis(replace(profiles.diagnosis, findings=findings))


def scores_of(held_out: Evidence) -> Scores:
    outcomes = held_out.outcomes
    return Scores(outcomes.mean(outcomes.loss), outcomes.mean(outcomes.error), rows=len(held_out.activations))


def with_training(scores: Scores, training: Evidence | None) -> Scores:
    own = Scores() if training is None else scores_of(training)
    return replace(scores, training_loss=own.loss, training_error=own.error)


def example_table(evidence: Evidence, doubt: np.ndarray) -> ExampleTable:
    own, order = evidence.outcomes, np.argsort(evidence.outcomes.indices, kind="stable")
    parts = own.indices, own.labels, own.predicted, own.confidence, own.loss, own.error, doubt.astype(np.float32)
    columns = dict(zip(COLUMNS, parts, strict=True))
    for name, codes in own.attributes.items():
        is_taken = name.removesuffix("_name") in COLUMNS
        columns[f"metadata_{name}" if is_taken else name] = np.array([*evidence.attribute_names[name], ""])[codes]
    are_classes = own.labels.dtype.kind == "i" and (own.labels >= 0).any()
    names = evidence.class_names if are_classes or evidence.targets == "class" else ()
    members = {name: replace(one, rows=np.argsort(order)[one.rows]) for name, one in evidence.members.items()}
    return ExampleTable({name: column[order] for name, column in columns.items()}, names, members)
