"""Judges a fit's findings against what was planted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.planted import datalab
from benchmarks.planted.catalogue import Case
from benchmarks.planted.fitting import Fit

LABEL_KINDS = ("held_out_labels", "training_labels", "suspect_examples")


@dataclass(frozen=True)
class Verdict:
    """`problems` and `accusations` are the first of each kind at any snapshot, in words."""

    case: Case
    accuracy: float
    planted_groups: tuple[str, ...]
    first_finding: str
    named: bool
    problems: list[str]
    accusations: list[str]
    signals: datalab.Signals | None


def judge(fit: Fit, with_datalab: bool = False) -> Verdict:
    history = [(step, finding) for step, findings in fit.snapshots.items() for finding in findings]
    return Verdict(
        fit.case,
        fit.held_out.accuracy,
        fit.planted.groups,
        _described(fit.findings[0]) if fit.findings else "nothing",
        is_named(fit),
        problems=_first_of_each_kind([(step, each) for step, each in history if each.severity == "problem"]),
        accusations=_first_of_each_kind([(step, each) for step, each in history if each.kind in LABEL_KINDS]),
        signals=datalab.signals(fit) if with_datalab else None,
    )


def is_named(fit: Fit) -> bool:
    """The first finding is a problem of the planted kind, about the planted classes or group if there are any."""
    if not fit.findings:
        return False
    first = fit.findings[0]
    has_groups = set(fit.planted.groups) <= set(map(str, first.groups))
    return first.kind == fit.case.fault and first.severity == "problem" and has_groups


def ranking_error(fit: Fit, doubt: np.ndarray) -> float:
    """One less the average precision with which `doubt` finds the wrong held-out labels."""
    wrong = np.isin(np.arange(len(doubt)), fit.planted.examples)
    # Ranks, with ties kept, since scikit-learn takes no infinities.
    ranks = np.unique(np.where(np.isnan(doubt), -np.inf, doubt), return_inverse=True)[1]
    return 1 - float(average_precision_score(wrong, ranks))


def _described(finding: Any) -> str:
    groups = f" of {', '.join(map(str, finding.groups))}" if finding.groups else ""
    return f"{finding.kind}{groups} ({finding.severity})"


def _first_of_each_kind(history: list[tuple[int, Any]]) -> list[str]:
    first: dict[str, str] = {}
    for step, finding in history:
        first.setdefault(finding.kind, f"{_described(finding)} at step {step}")
    return list(first.values())
