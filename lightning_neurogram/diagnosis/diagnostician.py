"""Keeps the diagnosis's state from one snapshot to the next, and turns evidence into scores and example tables."""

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
from lightning_neurogram.storage.examples import read_examples
from lightning_neurogram.storage.run import Run

ROWS_TO_MEASURE = 4000  # The most examples on which a layer's separation and rank are measured.
_MAY_HAVE_A_DEEPER_CAUSE = {"collapse", "not_learning", "weak_group"}
_MOST_POINTS, _POINTS_TO_RESUME = 256, 32


class Diagnostician:
    """Diagnoses the snapshots of one run.

    Attributes:
        trend: The scores of each snapshot so far. In a very long run, those from the middle are thinned out.
        sums: The running sums from which each example's doubt is computed.
    """

    def __init__(self, trend: Sequence[Point] = (), sums: DoubtSums | None = None) -> None:
        self.trend, self.sums = list(trend), sums
        self._sums_before = sums
        self._thorough: list[Finding] = []
        self._kinds_examined: set[str] = set()

    @classmethod
    def resumed(cls, run: Run) -> "Diagnostician":
        """Continues from a stored run."""
        stored = read_examples(run.folder)
        return cls(trend_of(run, _POINTS_TO_RESUME), DoubtSums(**stored.sums) if stored else None)

    def doubt(self, evidence: Evidence, is_stream: bool, is_repeated: bool, is_last: bool) -> np.ndarray:
        """Adds a snapshot to the running sums, and returns the doubt of each of its examples.

        Args:
            is_stream: The data has no stable indices.
            is_repeated: This snapshot replaces the previous one, whose share of the sums is dropped.
        """
        self._sums_before = self._sums_before if is_repeated else self.sums
        before, sums = self._sums_before, DoubtSums.of(evidence, is_stream, self._sums_before)
        self.sums = before if before and sums.is_a_part_of(before) else sums
        return sums.doubt(evidence, uses_neighbours=is_last)

    def follow(self, point: Point) -> list[Point]:
        """Adds a snapshot to the trend, in place of any at the same or a later step, and returns the trend."""
        earlier = [one for one in self.trend if one.step < point.step]
        if len(earlier) >= _MOST_POINTS:
            earlier[16:-16] = earlier[16:-16:2]
        self.trend = [*earlier, point]
        return self.trend

    def has_news(self, case: Case) -> bool:
        """Whether the quick checks show a new problem whose cause the thorough checks might find."""
        kinds = _MAY_HAVE_A_DEEPER_CAUSE - self._kinds_examined
        return any(one.is_problem and one.kind in kinds for one in quick_findings(case))

    def findings(self, case: Case, is_thorough: bool) -> list[Finding]:
        """The ranked findings. Unless `is_thorough`, the thorough checks' last findings are reused."""
        quick = quick_findings(case)
        if is_thorough:
            self._thorough = thorough_findings(case)
            self._kinds_examined |= {one.kind for one in quick if one.is_problem}
        return ranked([*quick, *self._thorough])


def trend_of(run: Run, most: int) -> list[Point]:
    """The scores of up to `most` evenly spaced snapshots of a stored run."""
    places = np.unique(np.linspace(0, len(run) - 1, most).round().astype(int)) if run.steps else ()
    snapshots = run.snapshots([run.steps[place] for place in places])
    return [Point.of(one.step, one.logged_step, one.epoch, one.profiles) for one in snapshots]


def diagnosed(profiles: Profiles, evidence: Evidence | None, seed: int) -> Profiles:
    """Adds a diagnosis to profiles that were taken outside a fit. The findings are computed on first use."""
    if evidence is None:
        return profiles
    profiles = profiles.with_measures(measures(evidence.activations, ROWS_TO_MEASURE))
    doubt = DoubtSums.of(evidence).doubt(evidence, uses_neighbours=True)
    profiles = profiles.with_diagnosis(Diagnosis(examples=example_table(evidence, doubt), scores=scores_of(evidence)))
    case = Case(profiles, evidence, doubt, is_whole=True, seed=seed)
    findings = partial(Diagnostician().findings, case, is_thorough=True)
    return profiles.with_diagnosis(replace(profiles.diagnosis, findings=findings))


def scores_of(held_out: Evidence) -> Scores:
    outcomes = held_out.outcomes
    return Scores(outcomes.mean(outcomes.loss), outcomes.mean(outcomes.error), rows=len(held_out.activations))


def with_training(scores: Scores, training: Evidence | None) -> Scores:
    """Adds the loss and the error on training examples; NaN without any."""
    own = Scores() if training is None else scores_of(training)
    return replace(scores, training_loss=own.loss, training_error=own.error)


def example_table(evidence: Evidence, doubt: np.ndarray) -> ExampleTable:
    """The outcomes as the user sees them: sorted by dataset index, with the metadata fields as text."""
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
