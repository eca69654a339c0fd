"""The maps of training examples beside those of held-out ones, and their difference."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.drawing.map_page import Cell
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import FEWEST_EXAMPLES
from lightning_neurogram.results.profiles import LayerProfile, Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.maps import map_page, meaning
from lightning_neurogram.views.records import Record

_MOST_GROUPS = 10


def training_views(snapshot: Snapshot, views: Views) -> Iterator[Record]:
    profiles, step = snapshot.profiles, snapshot.logged_step
    for name in profiles.training.hidden if profiles.training else ():
        yield Record(("training", name), step, training_maps(profiles, name, snapshot.layouts[name], step, views))


def training_maps(profiles: Profiles, name: str, layout: np.ndarray, step: int | None, views: Views) -> Sheet:
    """Of many groups, those that a problem is about, and then those that differ most. The former are framed."""
    assert profiles.training is not None
    training, held_out = profiles.training[name], profiles[name]
    named = {
        group for one in profiles.findings or () if one.is_problem and one.view == "training" for group in one.groups
    }
    is_named, gaps = np.isin(profiles.groups, list(named)), training.values - held_out.values
    fewest = np.minimum(training.table.counts, held_out.table.counts)
    sizes = np.nan_to_num(np.linalg.norm(gaps, axis=1)) * np.sqrt(fewest)
    groups = np.sort(
        [group for group in np.lexsort((-sizes, ~is_named))[:_MOST_GROUPS] if held_out.table.counts[group]]
    )
    limit = colour_limit(np.r_[held_out.values[groups], training.values[groups]])

    def row(values: np.ndarray, side: LayerProfile | None) -> list[Cell]:
        counts = fewest if side is None else side.table.counts
        return [
            Cell(
                layout, values[group], limit, note="" if side is None else side.table.score_of(group, brief=True),
                framed=bool(side is None and is_named[group]), faded=counts[group] < FEWEST_EXAMPLES,
            )
            for group in groups
        ]  # fmt: skip

    which = f", {len(groups)} of {held_out.table.filled.sum()}" * bool(len(groups) < held_out.table.filled.sum())
    sheet = map_page(
        held_out,
        f"{training.table.counts.sum()} training and {held_out.table.counts.sum()} held-out examples",
        step,
        views,
    )
    cells = [row(training.values, training), row(held_out.values, held_out), row(gaps, None)]
    sheet.matrix(
        ["training", "held out", "gap"], [profiles.groups[group] for group in groups], cells, profiles.grouping + which
    )
    sheet.colour_bar(limit, meaning(held_out))
    numbers = "; numbers: mean error" if held_out.table.mean_error is not None else "; numbers: accuracy"
    sheet.caption(
        "gap: training less held out"
        + numbers * any(cell.note for cell in cells[1])
        + "; purple: a problem" * bool(named)
    )
    return sheet.finish()
