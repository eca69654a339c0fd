"""The maps of training examples beside those of held-out ones, and their difference."""

import numpy as np

from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.drawing.map_page import Cell
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Views
from lightning_neurogram.results import fading
from lightning_neurogram.results.profiles import LayerProfile, Profiles
from lightning_neurogram.views.labels import FAINT_MEANS, grouping_heading
from lightning_neurogram.views.maps import limit_of, map_page, meaning
from lightning_neurogram.views.pointers import marked_by_problems

_MOST_GROUPS = 10


def shared_limit(training: LayerProfile, held_out: LayerProfile) -> float:
    return max(limit_of(training), limit_of(held_out))


def training_maps(profiles: Profiles, name: str, layout: np.ndarray, step: int | None, views: Views) -> Sheet:
    """Draws three rows of maps: training, held out, and their difference.

    Of many groups, it shows those that a problem is about, framed, and then those whose difference is clearest.
    """
    assert profiles.training is not None
    if not profiles[name].table.filled.any():
        raise NeurogramError("No group has enough held-out examples for a map.")
    training, held_out = profiles.training[name], profiles[name]
    named, order = marked_by_problems(profiles, "training", profiles.grouping), order_of(held_out)
    gaps, noise = training.values - held_out.values, np.hypot(training.noise, held_out.noise)
    is_named = np.isin(np.arange(len(gaps)), list(named))
    chosen = np.lexsort((fading.relative_error(noise, gaps), ~is_named, ~held_out.table.filled))[:_MOST_GROUPS]
    groups, limit = order[np.isin(order, chosen) & held_out.table.filled[order]], shared_limit(training, held_out)

    def row(values: np.ndarray, side: LayerProfile | None) -> list[Cell]:
        strengths = fading.strength(noise, gaps) if side is None else side.strength
        return [
            Cell(
                layout, values[group], limit, note="" if side is None else side.table.score_of(group, brief=True),
                framed=bool(side is None and is_named[group]), strength=strengths[group],
            )
            for group in groups
        ]  # fmt: skip

    sheet = map_page(
        held_out,
        f"{training.table.counts.sum()} training and {held_out.table.counts.sum()} held-out examples",
        step,
        views,
    )
    cells = [row(training.values, training), row(held_out.values, held_out), row(gaps, None)]
    columns, heading = [profiles.groups[group] for group in groups], grouping_heading(held_out.table, len(groups))
    sheet.matrix(["training", "held out", "gap"], columns, cells, heading)
    sheet.colour_bar(limit, meaning(held_out))
    numbers = "; numbers: mean error" if held_out.table.mean_error is not None else "; numbers: accuracy"
    sheet.caption(
        "gap: training less held out"
        + numbers * any(cell.note for cell in cells[1])
        + "; purple: a problem" * bool(named)
    )
    sheet.caption(FAINT_MEANS)
    return sheet.finish()
