"""Checks for held-out examples that are also training examples."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.wording import score_text
from lightning_neurogram.results.finding import Finding

_PROBLEM_SHARE = 0.01
_TIMES_CHANCE = 3


def duplicates(case: Case) -> Iterator[Finding]:
    """Reports held-out inputs whose checksum was seen in training, if that is more often than chance explains."""
    outcomes, training = case.held_out.outcomes, case.training_fingerprints
    if outcomes.fingerprints is None or training is None or not len(training):
        return
    fingerprints = outcomes.fingerprints
    is_copy = training[np.searchsorted(training, fingerprints).clip(max=len(training) - 1)] == fingerprints
    _, first, repeats = np.unique(fingerprints, return_index=True, return_counts=True)
    singles = first[repeats == 1]
    # If few distinct inputs exist, many match by chance. The Good-Turing estimate takes that from the held-out repeats.
    by_chance = 2 * max((repeats == 2).sum() - 2, 0) * len(training) / len(outcomes)
    if is_copy[singles].sum() <= _TIMES_CHANCE * by_chance or len(singles) < len(first) / 2:
        return
    is_first_epoch = not case.is_last and not case.points[-1].epoch
    share = outcomes.mean(is_copy.astype(float))
    copies, others = (outcomes.mean(outcomes.error, among) for among in (is_copy, ~is_copy))
    evidence = "Their inputs are the same, bit for bit." + " More may follow." * is_first_epoch
    figures = {"count": int(is_copy.sum()), "share": share}
    if np.isfinite(copies) and np.isfinite(others):
        evidence += f" On them the model has {score_text(case, copies)}, and without them {score_text(case, others)}."
        figures |= {"error_without": others} if case.held_out.targets == "number" else {"accuracy_without": 1 - others}
    yield Finding(
        "duplicates",
        f"{is_copy.sum()} of {len(outcomes)} held-out examples ({share:.1%}) are also training examples.",
        evidence,
        "Remove duplicates before you split the data, and draw the split only once.",
        case.deepest,
        figures=figures,
        severity="problem" if share >= _PROBLEM_SHARE else "note",
        examples=case.examples(is_copy, by=-outcomes.indices),
    )
