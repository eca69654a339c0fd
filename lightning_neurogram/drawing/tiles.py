"""Draws tables whose cells are shaded by their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.page import LABEL, NOTE, PAD, SOFT, Page
from lightning_neurogram.drawing.palette import DEEPEST_TILE
from lightning_neurogram.drawing.sheet import Chart, Grid, Sheet

_ROW, _WIDEST_COLUMN = 28, 90


@dataclass(frozen=True, eq=False)
class Tiles:
    """One table. `values` is [rows, columns], with NaN for a missing number. `shades` run from 0 (white) to 1."""

    heading: str
    values: np.ndarray
    shades: np.ndarray
    texts: list[list[str]]


def tile_tables(
    title: str, subtitle: str, rows: Sequence[str], columns: Sequence[str], tables: Sequence[Tiles]
) -> Sheet:
    """Draws several tables that have the same rows and columns, one below the other."""
    page = Page(title, subtitle)
    for table in tables:
        add_tiles(page, rows, columns, table)
    draw = partial(
        axes.matrix, rows=list(enumerate(rows)), columns=list(enumerate(columns)), labels=("step", ""),
        colours=(0, -DEEPEST_TILE),
    )  # fmt: skip
    panels = [partial(draw, title=table.heading, values=table.values, texts=table.texts) for table in tables]
    panels[-1] = partial(panels[-1], labels=(f"step. {subtitle}", ""))
    return page.finish(Chart(panels, (6.6, len(tables) * (1 + 0.25 * len(rows)))))


def add_tiles(page: Page, rows: Sequence[str], columns: Sequence[str], table: Tiles) -> None:
    margin = int(min(max(width_of(row, NOTE) for row in [*rows, "step"]) + PAD, page.inner / 3.5))
    left, pitch = PAD + margin, min((page.inner - margin) // len(columns), _WIDEST_COLUMN)
    page.text(PAD, page.line(LABEL), table.heading, LABEL, page.inner)
    y, top = page.line(NOTE), page.add_space(_ROW * len(rows) + 14)
    page.text(left - 8, y, "step", NOTE, margin - 8, align=1, grey=SOFT)
    page.panel(Grid(left, top, pitch * len(columns), _ROW * len(rows), -DEEPEST_TILE * table.shades))
    for number, name in enumerate(columns):
        page.text(left + (number + 0.5) * pitch, y, name, NOTE - 2, pitch - 4, align=0.5, grey=SOFT)
    for row, (name, texts) in enumerate(zip(rows, table.texts, strict=True)):
        y = top + row * _ROW + _ROW // 2
        page.text(left - 8, y, name, NOTE, margin - 8, align=1)
        for number, text in enumerate(texts):
            page.text(left + (number + 0.5) * pitch, y, text, NOTE - 2, pitch - 4, align=0.5)
