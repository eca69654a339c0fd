"""Tables whose cells are shaded by their numbers, and the outline of an input with a part of it marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.page import LABEL, NOTE, PAD, SOFT, Page
from lightning_neurogram.drawing.palette import DEEPEST_TILE, PURPLE
from lightning_neurogram.drawing.sheet import Box, Chart, Grid, Sheet
from lightning_neurogram.results.finding import Place

_ROW, _WIDEST_COLUMN = 28, 90


@dataclass(frozen=True, eq=False)
class Tiles:
    """`values` is [rows, columns], and NaN where there is no number. Their `shades` run from 0 to 1."""

    heading: str
    values: np.ndarray
    shades: np.ndarray
    texts: list[list[str]]


def tile_tables(
    title: str, subtitle: str, rows: Sequence[str], columns: Sequence[str], tables: Sequence[Tiles]
) -> Sheet:
    """Several tables with the same rows and columns, one below the other."""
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
    y, top = page.line(NOTE), page.room(_ROW * len(rows) + 14)
    page.text(left - 8, y, "step", NOTE, margin - 8, align=1, grey=SOFT)
    page.panel(Grid(left, top, pitch * len(columns), _ROW * len(rows), -DEEPEST_TILE * table.shades))
    for number, name in enumerate(columns):
        page.text(left + (number + 0.5) * pitch, y, name, NOTE - 2, pitch - 4, align=0.5, grey=SOFT)
    for row, (name, texts) in enumerate(zip(rows, table.texts, strict=True)):
        y = top + row * _ROW + _ROW // 2
        page.text(left - 8, y, name, NOTE, margin - 8, align=1)
        for number, text in enumerate(texts):
            page.text(left + (number + 0.5) * pitch, y, text, NOTE - 2, pitch - 4, align=0.5)


def place_in_input(title: str, corner: str, place: Place) -> Sheet:
    """Along the input's two longest axes."""
    page = Page(title, f"purple: {place} of an input of {' x '.join(map(str, place.shape))}", corner)
    axes = sorted(np.argsort(place.shape, kind="stable")[-2:].tolist())
    shape, start, stop = (
        [first, *(ends[axis] for axis in axes)][-2:]
        for first, ends in ((1, place.shape), (0, place.start), (1, place.stop))
    )
    height = 320 if min(shape) > 1 else 60
    width = int(np.clip(height * shape[1] / shape[0], 160, page.inner))
    left, top, scales = (page.sheet.width - width) // 2, page.room(height + 8), (height / shape[0], width / shape[1])
    (y, x), (bottom, right) = (
        [round(end * scale) for end, scale in zip(ends, scales, strict=True)] for ends in (start, stop)
    )
    page.add(Box(left, top, width, height, 0.92), Box(left + x, top + y, max(right - x, 3), max(bottom - y, 3), PURPLE))
    page.add(Box(left, top, width, height, SOFT, frame=2))
    return page.finish()
