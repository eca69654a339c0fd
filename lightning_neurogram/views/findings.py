"""The findings as a table, and the pictures that each points at."""

from collections.abc import Iterator, Sequence

from lightning_neurogram.drawing.tiles import place_in_input
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.health import verdict
from lightning_neurogram.views.maps import at_step
from lightning_neurogram.views.pointers import pointer_for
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
    yield Record((*path, "list"), step, Table(f"{verdict(findings)} at this step.", _HEADER, rows))
    if marked := next((one for one in findings if one.place is not None), None):
        assert marked.place is not None
        yield Record(
            (*path, "place"),
            step,
            place_in_input(" to ".join(["Shortcut", *marked.groups[:1]]), at_step(step), marked.place),
        )


def tag_of(finding: Finding, profiles: Profiles, prefix: Sequence[str]) -> str:
    """That of the picture which shows it."""
    to = pointer_for(finding, profiles, profiles.training is not None)
    paths = {
        "layers": ("layers", "by_step"),
        "entropy": ("entropy", "map", to.layer),
        "training": ("training", to.layer),
        "confidence": ("confidence", to.layer, to.outcome),
        "examples": ("findings", "list"),
    }
    return tag_for(paths.get(to.view, ("topomaps", to.layer, to.grouping)), prefix)
