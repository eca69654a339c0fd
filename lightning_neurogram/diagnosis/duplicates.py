"""Held-out examples that are training examples."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.wording import score_of
from lightning_neurogram.results.finding import Finding

_GRAVE_SHARE = 0.01
_TIMES_CHANCE = 3


def duplicates(case: Case) -> Iterator[Finding]:
    outcomes, training = case.held_out.outcomes, case.training_fingerprints
    if outcomes.fingerprints is None or training is None or not len(training):
        return
    marks = outcomes.fingerprints
    is_copy = training[np.searchsorted(training, marks).clip(max=len(training) - 1)] == marks
    _, first, repeats = np.unique(marks, return_index=True, return_counts=True)
    singles = first[repeats == 1]
    # Where few inputs are possible, many coincide. Good and Turing's estimate, from the held-out set's own pairs.
    by_chance = 2 * max((repeats == 2).sum() - 2, 0) * len(training) / len(outcomes)
    if is_copy[singles].sum() <= _TIMES_CHANCE * by_chance or len(singles) < len(first) / 2:
        return
    is_first_epoch = not case.is_last and not case.points[-1].epoch
    share = outcomes.mean(is_copy.astype(float))
    own, rest = (outcomes.mean(outcomes.error, among) for among in (is_copy, ~is_copy))
    evidence, figures = (
        "Their inputs are the same, bit for bit." + " More may follow." * is_first_epoch,
        {"count": int(is_copy.sum()), "share": share},
    )
    if np.isfinite(own) and np.isfinite(rest):
        evidence += f" On them the model has {score_of(case, own)}, and without them {score_of(case, rest)}."
        figures |= {"error_without": rest} if case.held_out.targets == "number" else {"accuracy_without": 1 - rest}
    yield Finding(
        "duplicates",
        f"{is_copy.sum()} of {len(outcomes)} held-out examples ({share:.1%}) are also training examples.",
        evidence,
        "Remove duplicates before you split the data, and draw the split only once.",
        case.deepest,
        figures=figures,
        severity="problem" if share >= _GRAVE_SHARE else "note",
        examples=case.examples(is_copy, by=-outcomes.indices),
    )
