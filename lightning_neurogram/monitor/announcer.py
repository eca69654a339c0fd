"""What the log says about a run's health: each problem when it first appears, and one line at the end."""

from collections.abc import Sequence

from lightning_neurogram.errors import log, shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.findings import tag_of

_EXAMPLES_TO_NAME = 5


class Announcer:
    def __init__(self) -> None:
        self._said: set[tuple[str, ...]] = set()

    def news(self, profiles: Profiles) -> list[Finding]:
        return [one for one in profiles.findings or () if one.is_problem and _key(one) not in self._said]

    def announce(self, profiles: Profiles, step: int, prefix: Sequence[str]) -> None:
        """`prefix` is that of the run's tags."""
        for finding in self.news(profiles):
            self._said.add(_key(finding))
            examples = f" Examples: {shortlist(finding.examples, _EXAMPLES_TO_NAME)}." * bool(finding.examples)
            said = f"{finding.message} {finding.evidence} {finding.advice}{examples}"
            log.warning(f"Neurogram: problem at step {step}: {said} See {tag_of(finding, profiles, prefix)}")

    def sum_up(self, last: Snapshot, step: int, has_seen_training: bool) -> None:
        """`step` is the one at which the run ends."""
        if (findings := last.profiles.findings) is None:
            return
        problems, notes = [one for one in findings if one.is_problem], sum(not one.is_problem for one in findings)
        when = f" as of step {last.logged_step}" * (last.step != step)
        if problems:
            count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
            log.warning(f"Neurogram: the run ends with {count}: {' '.join(one.message for one in problems)}")
            return
        remarks = [f"{len(self._said)} from earlier steps went away"] * bool(self._said)
        remarks += ["training examples were not compared"] * (not has_seen_training)
        remarks += [f"run.findings has {notes} note{'s' * (notes > 1)}"] * bool(notes)
        log.info(f"Neurogram: found no problem{when}{''.join(f'; {remark}' for remark in remarks)}.")


def _key(finding: Finding) -> tuple[str, ...]:
    """Other classes may join a finding later, and that is no news."""
    named = {"held_out_labels": 2, "training_labels": 2, "weak_group": 1}.get(finding.kind, 0)
    return finding.kind, *sorted(finding.groups[:named])
