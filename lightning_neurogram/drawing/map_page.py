"""Lays out topographic maps on a page: in a gallery, in a matrix or alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.limits import entropy_floor
from lightning_neurogram.drawing.page import LABEL, NOTE, PAD, SOFT, Page
from lightning_neurogram.drawing.palette import PURPLE
from lightning_neurogram.drawing.sheet import Box, Dots, Grid, Map, Photo, Text

_DARKEST_SHADE = 0.68


@dataclass(eq=False)
class Cell:
    """One map with its annotations.

    Attributes:
        layout: [units, 2].
        values: [units]. None or NaN stands for an empty group.
        limit: The value that gets the full colour.
        label: The name under the map, in a gallery.
        note: Smaller text under the map; it may have several lines.
        accuracy: In a matrix, shades the background: the lower, the darker.
        framed: Draw a purple frame around it.
        strength: The share of its colour that the map gets.
        photo: An example input to show in the map's corner.
    """

    layout: np.ndarray
    values: np.ndarray | None
    limit: float = 1
    label: str = ""
    note: str = ""
    accuracy: float | None = None
    framed: bool = False
    strength: float = 1
    photo: np.ndarray | None = None

    def as_mark(self, x: int = 0, y: int = 0, size: int = 0, dots: bool = False) -> Map:
        if self.values is None or np.isnan(self.values).any():
            return Map(x, y, size, self.layout, None, strength=0, label=self.label)
        span = (-self.limit, self.limit)
        return Map(x, y, size, self.layout, self.values / self.limit, span, dots, float(self.strength), self.label)


class MapPage(Page):
    """A page with maps. With `dots`, each unit is a dot and nothing is interpolated."""

    def __init__(self, title: str, subtitle: str, corner: str = "", dots: bool = False) -> None:
        super().__init__(title, subtitle, corner)
        self.dots = dots

    def gallery(self, cells: Sequence[Cell]) -> None:
        """Adds maps in rows, each above its label and note."""
        columns = max(len(cells), 2) if len(cells) <= 3 else math.ceil(math.sqrt(len(cells)))
        pitch = self.inner // columns
        size = min(pitch - 10, 260)
        label, note = (LABEL, NOTE) if columns <= 4 else (NOTE, NOTE - 3)
        for start in range(0, len(cells), columns):
            top, label_y = self.add_space(size), self.line(label)
            note_ys = [self.line(note - 2) for _ in range(1 + max(cell.note.count("\n") for cell in cells))]
            for column, cell in enumerate(cells[start : start + columns]):
                middle = PAD + column * pitch + pitch // 2
                self._map(cell, middle - size // 2, top, size)
                if cell.framed:
                    self.add(Box(middle - pitch // 2, top - 4, pitch, self.sheet.height - top + 6, PURPLE, frame=3))
                self.text(middle, label_y, cell.label, label, pitch - 6, align=0.5)
                for y, line in zip(note_ys, cell.note.split("\n"), strict=False):
                    self.text(middle, y - 3, line, note, pitch - 6, align=0.5, grey=SOFT)
            self.add_space(6)

    def matrix(
        self,
        rows: Sequence[str],
        columns: Sequence[str],
        cells: Sequence[Sequence[Cell]],
        heading: str,
        most_pitch: int = 150,
        limits: bool = False,
    ) -> None:
        """Adds maps in labelled rows and columns, under a heading that says what the columns are.

        Args:
            most_pitch: The greatest width of a column, in pixels.
            limits: Each row has its own colour limit, which is written under its label.
        """
        margin = int(min(max(width_of(row, NOTE + 2) for row in [*rows, "scale 0.00" * limits]) + PAD, self.inner / 4))
        pitch = min((self.inner - margin) // len(columns), most_pitch)
        left, lines = PAD + margin, max(len(cell.note.splitlines()) for row in cells for cell in row)
        self.text(left + pitch * len(columns) / 2, self.line(NOTE), heading, NOTE, self.inner - margin, 0.5, SOFT)
        self._column_names(columns, left, pitch)
        note = min(NOTE, pitch // 4)
        height, inset = pitch + lines * (note + 1), 4 if lines else 1
        for row, row_cells in zip(rows, cells, strict=True):
            top = self.add_space(height)
            self.text(left - 8, top + height / 2 - 10 * limits, row, NOTE + 2, margin - 8, align=1)
            if limits:
                scale = f"scale {row_cells[0].limit:.2g}"
                self.text(left - 8, top + height / 2 + 12, scale, NOTE - 3, margin - 8, 1, SOFT)
            for number, cell in enumerate(row_cells):
                x = left + number * pitch
                if cell.accuracy is not None:
                    self.add(Box(x + 1, top + 1, pitch - 2, height - 2, _shade(cell.accuracy)))
                self._map(cell, x + inset, top + inset, pitch - 2 * inset)
                for line, text in enumerate(cell.note.splitlines()):
                    self.text(x + pitch / 2, top + pitch + (line + 0.5) * (note + 1) - 5, text, note, pitch - 6, 0.5)
                if cell.framed:
                    self.add(Box(x, top, pitch, height, PURPLE, frame=4))
        self.add_space(6)

    def entropy_map(self, layout: np.ndarray, entropy: np.ndarray, marked: np.ndarray) -> None:
        """Adds one large map of entropies with its legend, and a purple dot on each of the `marked` units."""
        size, lowest = 360, entropy_floor(entropy)
        place = (self.sheet.width - size) // 2, self.add_space(size + 16) + 6, size
        shaded = Map(*place, layout, (entropy - 1) / (1 - lowest), (lowest, 2 - lowest), label="entropy")
        radius = float(np.clip(0.2 * size / np.sqrt(len(layout)), 1.5, 7))
        self.add(shaded, Dots(shaded.to_sheet(layout[marked]), radius, PURPLE))
        self.legend(f"{lowest:.3g}", "1", "entropy: 1 tells no group apart", high=0)

    def map_beside(self, layout: np.ndarray, values: np.ndarray, spectrogram: np.ndarray, progress: float) -> None:
        """Adds one map, and beside it a spectrogram with a line at `progress`, from 0 to 1."""
        size = 300
        top, left, width = self.add_space(size + 8), 2 * PAD + size, self.inner - size - PAD
        loudness = (spectrogram[::-1] - spectrogram.min()) / (np.ptp(spectrogram) or 1)
        self.add(Map(PAD, top, size, layout, values))
        self.add(Grid(left, top + 30, width, size - 60, 1 - 2 * loudness, greys=True))
        self.add(Box(left + round(progress * (width - 3)), top + 20, 3, size - 40, PURPLE))

    def accuracy_bar(self) -> None:
        self.legend("0%", "100%", "background: accuracy", greys=True, low=2 * _shade(0) - 1, high=2 * _shade(1) - 1)

    def _column_names(self, names: Sequence[str], left: int, pitch: int) -> None:
        """If the names are long, they alternate between two lines."""
        lines = 1 if max(width_of(name, NOTE - 3) for name in names) <= pitch - 4 else 2
        ys, room = [self.line(NOTE) for _ in range(lines)], lines * pitch - 6
        size = min(fitted(name, NOTE, room)[1] for name in names)
        for number, name in enumerate(names):
            x = left + (number + 0.5) * pitch
            text = fitted(name, size, min(room, room / 2 + self.sheet.width - x - 2), 1)[0]
            self.add(Text(min(x, self.sheet.width - 2 - width_of(text, size) / 2), ys[number % lines], text, size, 0.5))

    def _map(self, cell: Cell, x: int, y: int, size: int) -> None:
        mark = cell.as_mark(x, y, size, self.dots)
        if mark.values is not None:
            self.add(mark)
        elif cell.label:  # A gap in a gallery would look like a bug. In a matrix, it reads as an empty cell.
            self.add(mark)
            self.text(x + size / 2, y + size / 2, "empty", NOTE, size, align=0.5, grey=0.6)
        if cell.photo is not None and mark.values is not None:  # In the map's corner, clear of the text below.
            side = min(size // 4, 48) if cell.label else 2 * size // 5
            self.add(_thumbnail(x - 2, y + size - side, side, cell.photo))


def _thumbnail(x: int, y: int, side: int, pixels: np.ndarray) -> Grid | Photo:
    """A grey image becomes a `Grid`, since one `Photo` makes the sheet RGB, which is four times as slow to encode."""
    if (pixels[..., :1] == pixels).all():
        return Grid(x, y, side, side, pixels[..., 0] / 127.5 - 1, greys=True)
    return Photo(x, y, side, side, pixels)


def _shade(accuracy: float) -> float:
    return _DARKEST_SHADE + (0.96 - _DARKEST_SHADE) * accuracy
