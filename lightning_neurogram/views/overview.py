"""The overview as one picture, for users without the tab."""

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
from lightning_neurogram.views.layers import LayersBySteps
from lightning_neurogram.views.maps import FAINT_MEANS, at_step, limit_of, without_common_prefix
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
        page.room(LABEL // 2)
        add_tiles(page, by_steps.row_names, by_steps.column_names, by_steps.tables[0])
        if by_steps.footnote:
            page.caption(by_steps.footnote)
    if (groups := health.groups_in_small(profiles)) and (
        names := health.spread(list(profiles.hidden), health.MOST_LAYERS)
    ):
        page.heading(
            "The maps of each layer" if len(names) == len(profiles.hidden) else f"The maps of {len(names)} layers"
        )
        layers = [profiles[name] for name in names]
        cells = [
            [
                Cell(snapshot.layouts[one.name], one.values[group], limit, strength=one.strength[group])
                for group in groups
            ]
            for one, limit in zip(layers, map(limit_of, layers), strict=True)
        ]
        which = f", {len(groups)} of {profiles.table.filled.sum()}" * bool(len(groups) < profiles.table.filled.sum())
        columns = [profiles.groups[group] for group in groups]
        page.matrix(without_common_prefix(names), columns, cells, profiles.grouping + which, most_pitch=72, limits=True)
        page.caption(f"red: above the average, blue: below; {FAINT_MEANS}")
    page.heading("How the model was read")
    page.paragraph(" ".join(health.how_it_was_read(info)), NOTE - 2, SOFT)
    return page.finish()
