"""The findings as a table for TensorBoard, with the tag of the picture that shows each."""

from collections.abc import Iterator, Sequence

from lightning_neurogram.drawing.inputs import place_in_input
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.health import verdict
from lightning_neurogram.views.labels import at_step
from lightning_neurogram.views.pointers import pointer_for
from lightning_neurogram.views.records import Record, Table, tag_for

_HEADER = ["severity", "finding", "evidence", "what to try", "also explains", "examples", "see"]


def findings_views(
    snapshot: Snapshot, prefix: Sequence[str] = (), path: tuple[str, ...] = ("findings",)
) -> Iterator[Record]:
    """Yields the table, and a picture of where a shortcut is. `prefix` is that of the tags named in the table."""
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
    for finding in findings:
        if finding.place is not None:
            title = " to ".join(["Shortcut", *finding.groups[:1]])
            yield Record((*path, "place"), step, place_in_input(title, at_step(step), finding.place))
            break


def tag_of(finding: Finding, profiles: Profiles, prefix: Sequence[str]) -> str:
    """The TensorBoard tag of the picture that shows the finding."""
    to = pointer_for(finding, profiles, profiles.training is not None)
    paths = {
        "layers": ("layers", "by_step"),
        "entropy": ("entropy", "map", to.layer),
        "training": ("training", to.layer),
        "confidence": ("confidence", to.layer, to.outcome),
        "examples": ("findings", "list"),
    }
    return tag_for(paths.get(to.view, ("topomaps", to.layer, to.grouping)), prefix)
