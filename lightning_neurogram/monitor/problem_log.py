"""Logs each problem when it is first found, and a summary when the run ends."""

from collections.abc import Sequence

from lightning_neurogram.errors import log, shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.findings import tag_of

_EXAMPLES_TO_NAME = 5
# By kind of finding. More classes may join a finding as training goes on, which does not make it a new problem.
_IDENTIFYING_GROUPS = {"held_out_labels": 2, "training_labels": 2, "weak_group": 1}


class ProblemLog:
    def __init__(self) -> None:
        self._logged: set[tuple[str, ...]] = set()

    def new_problems(self, profiles: Profiles) -> list[Finding]:
        return [one for one in profiles.findings or () if one.is_problem and _identity(one) not in self._logged]

    def log_new(self, profiles: Profiles, step: int, prefix: Sequence[str]) -> None:
        """Logs the problems that are new, each with the tag of its picture. The run's tags contain `prefix`."""
        for finding in self.new_problems(profiles):
            self._logged.add(_identity(finding))
            examples = f" Examples: {shortlist(finding.examples, _EXAMPLES_TO_NAME)}." * bool(finding.examples)
            text = f"{finding.message} {finding.evidence} {finding.advice}{examples}"
            log.warning(f"Neurogram: problem at step {step}: {text} See {tag_of(finding, profiles, prefix)}")

    def log_summary(self, last: Snapshot, step: int, has_seen_training: bool) -> None:
        """Logs the problems of the `last` snapshot, or that it has none. The run ends at `step`, which may be later."""
        if (findings := last.profiles.findings) is None:
            return
        problems, notes = [one for one in findings if one.is_problem], sum(not one.is_problem for one in findings)
        when = f" as of step {last.logged_step}" * (last.step != step)
        if problems:
            count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
            log.warning(f"Neurogram: the run ends with {count}: {' '.join(one.message for one in problems)}")
            return
        remarks = [f"{len(self._logged)} from earlier steps went away"] * bool(self._logged)
        remarks += ["training examples were not compared"] * (not has_seen_training)
        remarks += [f"run.findings has {notes} note{'s' * (notes > 1)}"] * bool(notes)
        log.info(f"Neurogram: found no problem{when}{''.join(f'; {remark}' for remark in remarks)}.")


def _identity(finding: Finding) -> tuple[str, ...]:
    """What makes a problem the same as an earlier one: its kind and, for some kinds, its first groups."""
    return finding.kind, *sorted(finding.groups[: _IDENTIFYING_GROUPS.get(finding.kind, 0)])
