"""The overview of a run as one picture, for TensorBoard's Images tab and `Run.plot`."""

from collections.abc import Sequence

from lightning_neurogram.drawing.charts import add_bars
from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.drawing.page import LABEL, NOTE, SOFT
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.drawing.tiles import add_tiles
from lightning_neurogram.options import Views
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.results.trend import Point
from lightning_neurogram.views import health
from lightning_neurogram.views.arrangement import MOST_LAYERS, evenly_spaced
from lightning_neurogram.views.labels import FAINT_MEANS, at_step, grouping_heading, without_common_prefix
from lightning_neurogram.views.layers import LayersBySteps
from lightning_neurogram.views.maps import limit_of
from lightning_neurogram.views.records import OVERVIEW, Record

_MOST_BARS, _MOST_RANKINGS = 10, 3


def overview_record(snapshot: Snapshot, trend: Sequence[Point], info: RunInfo | None, views: Views) -> Record:
    return Record((OVERVIEW,), snapshot.logged_step, overview(snapshot, trend, info, views))


def overview(snapshot: Snapshot, trend: Sequence[Point], info: RunInfo | None, views: Views) -> Sheet:
    profiles, findings = snapshot.profiles, snapshot.profiles.findings
    page = MapPage(health.verdict(findings), "", at_step(snapshot.logged_step), dots=views.style == "scatter")
    for problem in (one for one in findings or () if one.is_problem):
        page.paragraph(problem.message, NOTE + 2, is_flagged=True)
    notes = sum(not one.is_problem for one in findings or ())
    page.paragraph(
        health.scores_in_words(profiles, info) + f" The Text tab has {notes} note{'s' * (notes > 1)}." * bool(notes),
        NOTE,
    )
    for ranking in health.rankings(profiles, _MOST_BARS)[:_MOST_RANKINGS]:
        page.heading(ranking.heading)
        add_bars(page, ranking.names, ranking.lengths, ranking.texts)
    if (by_steps := LayersBySteps.of(trend)) and by_steps.tables:
        page.add_space(LABEL // 2)
        add_tiles(page, by_steps.row_names, by_steps.column_names, by_steps.tables[0])
        if by_steps.footnote:
            page.caption(by_steps.footnote)
    _add_small_maps(page, snapshot)
    page.heading("How the model was read")
    page.paragraph(" ".join(health.how_it_was_read(info)), NOTE - 2, SOFT)
    return page.finish()


def _add_small_maps(page: MapPage, snapshot: Snapshot) -> None:
    profiles = snapshot.profiles
    groups, names = health.groups_for_small_maps(profiles), evenly_spaced(list(profiles.hidden), MOST_LAYERS)
    if not groups or not names:
        return
    page.heading("The maps of each layer" if len(names) == len(profiles.hidden) else f"The maps of {len(names)} layers")
    cells = []
    for name in names:
        layer, layout, limit = profiles[name], snapshot.layouts[name], limit_of(profiles[name])
        cells.append([Cell(layout, layer.values[group], limit, strength=layer.strength[group]) for group in groups])
    columns, heading = [profiles.groups[group] for group in groups], grouping_heading(profiles.table, len(groups))
    page.matrix(without_common_prefix(names), columns, cells, heading, most_pitch=72, limits=True)
    page.caption(f"red: above the average, blue: below; {FAINT_MEANS}")
