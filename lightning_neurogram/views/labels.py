"""Short texts that the titles and captions of several views share."""

from collections.abc import Sequence

from lightning_neurogram.results.groups import GroupTable

FAINT_MEANS = "faint: within sampling error"


def at_step(step: int | None) -> str:
    return "" if step is None else f"step {step:,}"


def grouping_heading(table: GroupTable, shown: int) -> str:
    """The grouping's name, and how many of its groups are shown if not all are, such as "label, 10 of 100"."""
    total = table.filled.sum()
    return f"{table.grouping}, {shown} of {total}" if shown < total else table.grouping


def without_common_prefix(layers: Sequence[str]) -> list[str]:
    """Drops the leading parts that all the layers' paths share, but leaves each at least two."""
    paths = [name.split(".") for name in layers]
    while paths and all(len(path) > 2 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return [".".join(path) for path in paths]
