"""The words and numbers of the overview, which the TensorBoard tab and the overview picture share."""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.groups import RANDOM, GroupTable, in_digits
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.views.arrangement import evenly_spaced

_MOST_SMALL_MAPS = 10
_OF_FORMAT_1 = "The first release stored this run. It checked for fewer faults, and kept no table of examples."


@dataclass(frozen=True, eq=False)
class Ranking:
    """A bar chart of one grouping's scores, with the worst group first. Each list has an entry for each bar.

    Attributes:
        groups: The groups' indices.
        lengths: The lengths of the bars, from 0 to 1.
        texts: The scores, formatted.
    """

    grouping: str
    heading: str
    groups: list[int]
    names: list[str]
    counts: list[int]
    lengths: list[float]
    texts: list[str]

    @classmethod
    def of(cls, table: GroupTable, most: int) -> "Ranking | None":
        """Ranks up to `most` groups. None for a matrix, for random groups, and if no group has a score."""
        scores = table.accuracy if table.mean_error is None else table.mean_error
        known = np.flatnonzero(np.isfinite(scores) & table.filled)
        if len(table.axes) > 1 or table.grouping == RANDOM or not len(known):
            return None
        is_error = table.mean_error is not None
        groups = known[np.argsort(-scores[known] if is_error else scores[known], kind="stable")][:most]
        which = f"worst {most} of {len(known)}" if len(known) > most else "worst first"
        return cls(
            table.grouping,
            f"{'Mean error' if is_error else 'Accuracy'} by {table.grouping}, {which}",
            groups.tolist(),
            [table.names[group] for group in groups],
            table.counts[groups].tolist(),
            (scores[groups] / ((scores[known].max() or 1) if is_error else 1)).tolist(),
            [table.score_of(group, brief=True) for group in groups],
        )


def rankings(profiles: Profiles, most: int) -> list[Ranking]:
    return [one for name in profiles.groupings if (one := Ranking.of(profiles.by(name).table, most))]


def verdict(findings: list[Finding] | None) -> str:
    if findings is None:
        return "Not checked for problems at this step"
    problems = sum(one.is_problem for one in findings)
    return f"{problems} problem{'s' * (problems > 1)}" if problems else "No problem found"


def scores_in_words(profiles: Profiles, info: RunInfo | None) -> str:
    scores, is_error = profiles.diagnosis.scores, profiles.table.mean_error is not None
    if np.isnan(scores.error):
        whole = profiles.table.score_of(np.arange(len(profiles.counts)))
        return f"Held out: {whole}." if whole else "There are no predictions to score, so go by the layers' separation."
    held_out, training = (
        in_digits(error, 3) if is_error else f"{1 - error:.1%}" for error in (scores.error, scores.training_error)
    )
    in_training = f", {training} on a sample of the training data" if np.isfinite(scores.training_error) else ""
    meaning = info.meaning_of_scores if info else ""
    return f"{'Mean absolute error' if is_error else 'Accuracy'}: {held_out} held out{in_training}. {meaning}".strip()


def how_it_was_read(info: RunInfo | None) -> list[str]:
    return [_OF_FORMAT_1] if info is None else [*info.reading, *(info.remarks or ["Nothing was left out."])]


def groups_for_small_maps(profiles: Profiles) -> list[int]:
    """The groups that the overview shows: those that a problem names, and others spaced evenly along the order."""
    order = [group for group in order_of(list(profiles.values())[-1]).tolist() if profiles.counts[group]]
    named = {name for one in profiles.findings or () if one.is_problem for name in one.groups}
    first = [group for group in order if profiles.groups[group] in named][: _MOST_SMALL_MAPS // 2]
    chosen = {*first, *evenly_spaced([group for group in order if group not in first], _MOST_SMALL_MAPS - len(first))}
    return [group for group in order if group in chosen]
