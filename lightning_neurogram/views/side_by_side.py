"""The maps of several layers or runs in one picture, with their layouts rotated to match."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.matching import match_layout
from lightning_neurogram.options import Views
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.run import load_run
from lightning_neurogram.views.arrangement import Arrangement
from lightning_neurogram.views.labels import FAINT_MEANS, at_step, without_common_prefix
from lightning_neurogram.views.maps import Frame, limit_of
from lightning_neurogram.views.records import Record

_MOST_GROUPS = 12

Row = tuple[str, LayerProfile, np.ndarray]  # A label, a profile and its layout.


def side_by_side(title: str, rows: Sequence[Row], step: int | None, views: Views) -> Sheet:
    """Draws a row of maps for each profile. Each layout is rotated or mirrored to match the row below it."""
    if not rows or any(layer.table.axes != rows[-1][1].table.axes for _, layer, _ in rows):
        raise NeurogramError("Maps can be set side by side only for hidden layers, and for the same groups.")
    page = Arrangement.of(rows[-1][1], most_pages=1, per_page=_MOST_GROUPS).pages[0]
    cells: list[list[Cell]] = []
    below = None
    for _, layer, layout in reversed(rows):
        frame, limit = Frame.of(layer, page, step), limit_of(layer)
        below = frame.values, layout if below is None else match_layout(frame.values, layout, *below)
        shown = zip(frame.values, frame.strengths, strict=True)
        cells.insert(0, [Cell(below[1], values, limit, strength=strength) for values, strength in shown])
    subtitle = f"{rows[-1][1].table.counts.sum()} examples; each row is turned to match the one below"
    sheet = MapPage(title, subtitle, at_step(step), dots=views.style == "scatter")
    labels = without_common_prefix([label for label, _, _ in rows])
    sheet.matrix(labels, [slot.label for slot in page], cells, rows[-1][1].table.grouping, limits=True)
    sheet.legend("-limit", "+limit", "the limit stands under each name")
    sheet.caption(FAINT_MEANS)
    return sheet.finish()


def all_layers(snapshot: Snapshot, views: Views) -> Iterator[Record]:
    rows = [(name, layer, snapshot.layouts[name]) for name, layer in snapshot.profiles.hidden.items()]
    if len(rows) > 1:
        step = snapshot.logged_step
        yield Record(("topomaps", "all_layers"), step, side_by_side("All layers", rows, step, views))


def beside_another_run(snapshot: Snapshot, views: Views) -> Iterator[Record]:
    if views.beside is None:
        return
    other, step = load_run(views.beside).snapshot(maps=False), snapshot.logged_step
    for name in shared_layers(other, list(snapshot.profiles), snapshot.profiles.table.axes):
        rows = [
            (label, run.profiles[name], run.layouts[name])
            for label, run in (("this run", snapshot), ("other run", other))
        ]
        yield Record(("final", name, "beside_other_run"), step, side_by_side(name, rows, step, views))


def shared_layers(other: Snapshot, layers: list[str], axes: tuple) -> list[str]:
    """Those of `layers` that the other run has too. Raises if there are none, or if its groups are not `axes`."""
    shared = [name for name in layers if name in other.profiles.hidden]
    if not shared or other.profiles.table.axes != axes:
        raise NeurogramError(
            f"The other run needs this one's groups and one of the layers {layers}. It has {other.profiles!r}"
        )
    return shared
