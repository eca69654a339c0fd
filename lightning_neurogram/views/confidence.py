"""Confidence maps: a layer's maps by predicted class and by the confidence of the prediction."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.drawing.map_page import Cell
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import CONFIDENCE_BINS, OUTCOMES
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.views.labels import FAINT_MEANS
from lightning_neurogram.views.maps import limit_of, map_page, meaning

_ROWS_PER_PAGE = 22


def confidence_maps(
    layer: LayerProfile, layout: np.ndarray, step: int | None, views: Views, outcome: int = 0, one_page: bool = False
) -> Iterator[Sheet]:
    """Yields pages with a row for each predicted class and a column for each range of confidence.

    `outcome` is 0 for the maps of the right predictions, and 1 for those of the wrong ones.
    """
    cells = confidence_cells(layer, layout, limit := limit_of(layer), views, outcome)
    shown = [row for row, line in enumerate(cells) if len(cells) <= _ROWS_PER_PAGE or any(cell.note for cell in line)]
    for rows in np.array_split(shown, 1 if one_page else -(-len(shown) // _ROWS_PER_PAGE)) if shown else ():
        subtitle = f"{OUTCOMES[outcome]} predictions, by predicted class"
        names = [layer.table.axes[0][row] for row in rows]
        yield _sheet(layer, subtitle, step, names, [cells[row] for row in rows], limit, views, outcome)


def class_over_steps(layer: LayerProfile, name: str, rows: Sequence[tuple[int, list[Cell]]], views: Views) -> Sheet:
    """Draws one predicted class over training. `rows` has each step with the class's row of `confidence_cells`."""
    steps, cells = [short(step) for step, _ in rows], [row for _, row in rows]
    return _sheet(layer, f"right predictions of {name}, by step", None, steps, cells, limit_of(layer), views, 0)


def confidence_cells(
    layer: LayerProfile, layout: np.ndarray, limit: float, views: Views, outcome: int = 0
) -> list[list[Cell]]:
    """The cells of all predicted classes (rows) and ranges of confidence (columns)."""
    table, calibration = layer.table, Calibration.of(layer.table)
    counts, values = table.counts.reshape(table.shape), layer.values.reshape(*table.shape, -1)
    overconfident, strengths = calibration.overconfident(views.overconfidence), layer.strength.reshape(table.shape)

    def cell(at: tuple[int, int]) -> Cell:
        if not calibration.counts[at]:
            return Cell(layout, None)
        return Cell(
            layout,
            values[at][outcome].copy(),
            limit,
            note=f"{calibration.accuracy[at]:.0%}\nn={short(counts[at][outcome])}",
            accuracy=float(calibration.accuracy[at]),
            framed=bool(overconfident[at]),
            strength=strengths[at][outcome],
        )

    return [[cell((row, column)) for column in range(table.shape[1])] for row in range(table.shape[0])]


def _sheet(
    layer: LayerProfile,
    subtitle: str,
    step: int | None,
    rows: list[str],
    cells: list[list[Cell]],
    limit: float,
    views: Views,
    outcome: int,
) -> Sheet:
    bins = len(CONFIDENCE_BINS)
    first = min([bins // 2, *(column for row in cells for column, cell in enumerate(row) if cell.note)])
    columns = [f"\u2264{(column + 1) / bins:g}" for column in range(first, bins)]
    sheet = map_page(layer, subtitle, step, views)
    sheet.matrix(rows, columns, [row[first:] for row in cells], "confidence")
    sheet.colour_bar(limit, meaning(layer))
    sheet.accuracy_bar()
    sheet.caption(f"%: the cell's accuracy; n: the {OUTCOMES[outcome]} predictions in its map")
    sheet.caption(f"purple: overconfident; {FAINT_MEANS}")
    return sheet.finish()
