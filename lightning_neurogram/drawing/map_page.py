"""A page of maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.drawing.page import LABEL, NOTE, PAD, SOFT, Page
from lightning_neurogram.drawing.sheet import PURPLE, Box, Dots, Grid, Map, Photo, Text

_DARKEST_SHADE = 0.55


@dataclass(eq=False)
class Cell:
    """One map. `values` are divided by `limit`; None, or NaN, is an empty group."""

    layout: np.ndarray
    values: np.ndarray | None
    limit: float = 1
    label: str = ""
    note: str = ""
    accuracy: float | None = None
    framed: bool = False
    faded: bool = False
    photo: np.ndarray | None = None


class MapPage(Page):
    def __init__(self, title: str, subtitle: str, corner: str = "", dots: bool = False) -> None:
        super().__init__(title, subtitle, corner)
        self.dots = dots

    def gallery(self, cells: Sequence[Cell]) -> None:
        """Maps in reading order, each over its label and note."""
        columns = max(len(cells), 2) if len(cells) <= 3 else math.ceil(math.sqrt(len(cells)))
        pitch = self.inner // columns
        size = min(pitch - 10, 260)
        label, note = (LABEL, NOTE) if columns <= 4 else (NOTE, NOTE - 3)
        for start in range(0, len(cells), columns):
            top, label_y = self.room(size), self.line(label)
            note_ys = [self.line(note - 2) for _ in range(1 + max(cell.note.count("\n") for cell in cells))]
            for column, cell in enumerate(cells[start : start + columns]):
                middle = PAD + column * pitch + pitch // 2
                self._map(cell, middle - size // 2, top, size)
                self.text(middle, label_y, cell.label, label, pitch - 6, align=0.5)
                for y, line in zip(note_ys, cell.note.split("\n"), strict=False):
                    self.text(middle, y - 3, line, note, pitch - 6, align=0.5, grey=SOFT)
            self.room(6)

    def matrix(
        self, rows: Sequence[str], columns: Sequence[str], cells: Sequence[Sequence[Cell]], heading: str
    ) -> None:
        """Maps in labelled rows and columns, under a heading that says what the columns are."""
        margin = int(min(max(width_of(row, NOTE + 2) for row in rows) + PAD, self.inner / 4))
        pitch = min((self.inner - margin) // len(columns), 150)
        left, noted = PAD + margin, any(cell.note for row in cells for cell in row)
        self.text(left + pitch * len(columns) / 2, self.line(NOTE), heading, NOTE, self.inner - margin, 0.5, SOFT)
        self._column_names(columns, left, pitch)
        note = min(NOTE, pitch // 4)
        height, inset = pitch + noted * note, 4 if noted else 1
        for row, row_cells in zip(rows, cells, strict=True):
            top = self.room(height)
            self.text(left - 8, top + height / 2, row, NOTE + 2, margin - 8, align=1)
            for number, cell in enumerate(row_cells):
                x = left + number * pitch
                if cell.accuracy is not None:
                    self.add(Box(x + 1, top + 1, pitch - 2, height - 2, _shade(cell.accuracy)))
                self._map(cell, x + inset, top + inset, pitch - 2 * inset)
                self.text(x + pitch / 2, top + pitch + note / 2 - 4, cell.note, note, pitch - 6, 0.5, 0.15)
                if cell.framed:
                    self.add(Box(x, top, pitch, height, PURPLE, frame=4))
        self.room(6)

    def single(self, layout: np.ndarray, shades: np.ndarray, marked: np.ndarray) -> None:
        """One large map in greys, from 0 (black) to 1, with some of its units marked."""
        size = 360
        shaded = Map((self.sheet.width - size) // 2, self.room(size + 16) + 6, size, layout, 2 * shades - 1, greys=True)
        radius = float(np.clip(0.2 * size / np.sqrt(len(layout)), 1.5, 7))
        self.add(shaded, Dots(shaded.to_sheet(layout[marked]), radius, PURPLE))

    def map_beside(self, layout: np.ndarray, values: np.ndarray, spectrogram: np.ndarray, progress: float) -> None:
        """One map, and a spectrogram with a line at `progress`, from 0 to 1."""
        size = 300
        top, left, width = self.room(size + 8), 2 * PAD + size, self.inner - size - PAD
        loudness = (spectrogram[::-1] - spectrogram.min()) / (np.ptp(spectrogram) or 1)
        self.add(Map(PAD, top, size, layout, values))
        self.add(Grid(left, top + 30, width, size - 60, 1 - 2 * loudness, greys=True))
        self.add(Box(left + round(progress * (width - 3)), top + 20, 3, size - 40, PURPLE))

    def accuracy_bar(self) -> None:
        self.ramp("0%", "100%", "background: accuracy", greys=True, low=2 * _shade(0) - 1, high=2 * _shade(1) - 1)

    def _column_names(self, names: Sequence[str], left: int, pitch: int) -> None:
        """Long names take turns on two lines."""
        lines = 1 if max(width_of(name, NOTE - 3) for name in names) <= pitch - 4 else 2
        ys, room = [self.line(NOTE) for _ in range(lines)], lines * pitch - 6
        size = min(fitted(name, NOTE, room)[1] for name in names)
        for number, name in enumerate(names):
            x = left + (number + 0.5) * pitch
            self.add(Text(x, ys[number % lines], *fitted(name, size, min(room, 2 * (self.sheet.width - x)), 1), 0.5))

    def _map(self, cell: Cell, x: int, y: int, size: int) -> None:
        if cell.values is None or np.isnan(cell.values).any():
            if cell.label:  # In a gallery, a gap would look like a fault; in a matrix it reads as an empty cell.
                self.add(Map(x, y, size, cell.layout, None, faint=True))
                self.text(x + size / 2, y + size / 2, "empty", NOTE, size, align=0.5, grey=0.6)
            return
        values = (cell.values / cell.limit).clip(-1, 1) * (0.3 if cell.faded else 1)
        self.add(Map(x, y, size, cell.layout, values, dots=self.dots, faint=cell.faded))
        if cell.photo is not None and cell.label:  # Beside the label, clear of the map.
            side = min(size // 3, 48)
            self.add(_thumbnail(x, y + size - side // 2, side, cell.photo))
        elif cell.photo is not None:  # In the corner, clear of the count below.
            side = 2 * size // 5
            self.add(_thumbnail(x - 2, y + size - side, side, cell.photo))


def put_on_one_scale(cells: Sequence[Sequence[Cell]]) -> float:
    """Give all one colour limit, in which faded cells have no say, and return it."""
    drawn = [cell for row in cells for cell in row if cell.values is not None]
    limit = colour_limit(np.array([cell.values for cell in drawn if not cell.faded] or [cell.values for cell in drawn]))
    for cell in drawn:
        cell.limit = limit
    return limit


def _thumbnail(x: int, y: int, side: int, pixels: np.ndarray) -> Grid | Photo:
    """A grey one fits the palette, and a picture in full colour takes four times as long to encode."""
    if (pixels[..., :1] == pixels).all():
        return Grid(x, y, side, side, pixels[..., 0] / 127.5 - 1, greys=True)
    return Photo(x, y, side, side, pixels)


def _shade(accuracy: float) -> float:
    return _DARKEST_SHADE + (0.96 - _DARKEST_SHADE) * accuracy
