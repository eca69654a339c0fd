"""The findings as a table, and the pictures that each points at."""

from collections.abc import Iterator, Sequence

from lightning_neurogram.drawing.tiles import place_in_input
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.groups import CONFIDENCE, OUTCOMES
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.maps import at_step
from lightning_neurogram.views.records import Record, Table, tag_for

_HEADER = ["severity", "finding", "evidence", "what to try", "also explains", "examples", "see"]


def findings_views(
    snapshot: Snapshot, prefix: Sequence[str] = (), path: tuple[str, ...] = ("findings",)
) -> Iterator[Record]:
    """`prefix` is that of the tags which the table names."""
    profiles, step = snapshot.profiles, snapshot.logged_step
    if (findings := profiles.findings) is None:
        return
    rows = [
        (
            one.severity,
            one.message,
            one.evidence,
            one.advice,
            " ".join(one.symptoms),
            shortlist(one.examples),
            tag_of(one, profiles, prefix),
        )
        for one in findings
    ]
    problems = sum(one.is_problem for one in findings)
    caption = f"{problems} problem{'s' * (problems > 1)} at this step." if problems else "No problem at this step."
    yield Record((*path, "list"), step, Table(caption, _HEADER, rows))
    if marked := next((one for one in findings if one.place is not None), None):
        assert marked.place is not None
        yield Record(
            (*path, "place"),
            step,
            place_in_input(" to ".join(["Shortcut", *marked.groups[:1]]), at_step(step), marked.place),
        )


def tag_of(finding: Finding, profiles: Profiles, prefix: Sequence[str]) -> str:
    """That of the picture which shows it."""
    layer = finding.layer if finding.layer in profiles else list(profiles)[-1]
    paths = {
        "layers": ("layers", "by_step"),
        "entropy": ("pruning", "map", layer),
        "training": profiles.training and layer in profiles.training.hidden and ("training", layer),
        "confidence": CONFIDENCE in profiles.groupings and ("confidence", layer, OUTCOMES[0]),
    }
    return tag_for(paths.get(finding.view) or ("topomaps", layer, finding.grouping or profiles.grouping), prefix)  # type: ignore[arg-type]
