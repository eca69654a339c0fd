"""Arranges maps on a sheet, with a title, labels and legends.

TensorBoard shows a picture about half as wide as it is made here, so the type is large.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.sheet import Box, Grid, Map, Mark, Photo, Sheet, Text

WIDTH = 720
_PAD = 12
_TITLE, _LABEL, _NOTE = 27, 23, 19
_SOFT = 0.35
_DARKEST_SHADE = 0.55


@dataclass(frozen=True, eq=False)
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


class Composer:
    """Fills a sheet from the top down."""

    def __init__(self, title: str, subtitle: str, corner: str = "", width: int = WIDTH, dots: bool = False) -> None:
        self.sheet, self.dots = Sheet(width, _PAD), dots
        self._inner = width - 2 * _PAD
        y = self._line(_TITLE)
        self._text(width - _PAD, y, corner, _TITLE, self._inner / 2, align=1)
        self._text(_PAD, y, title, _TITLE, self._inner - width_of(corner, _TITLE) - 2 * _PAD)
        self.caption(subtitle)
        self.sheet.height += 6

    def caption(self, text: str) -> None:
        self._text(_PAD, self._line(_NOTE), text, _NOTE, self._inner, grey=_SOFT)

    def gallery(self, cells: Sequence[Cell]) -> None:
        """Maps in reading order, each over its label and note."""
        columns = max(len(cells), 2) if len(cells) <= 3 else math.ceil(math.sqrt(len(cells)))
        pitch = self._inner // columns
        size = min(pitch - 10, 260)
        label, note = (_LABEL, _NOTE) if columns <= 4 else (_NOTE, _NOTE - 3)
        for start in range(0, len(cells), columns):
            top = self.sheet.height
            self.sheet.height += size
            label_y, note_y = self._line(label), self._line(note - 2)
            for column, cell in enumerate(cells[start : start + columns]):
                middle = _PAD + column * pitch + pitch // 2
                self._map(cell, middle - size // 2, top, size)
                self._text(middle, label_y, cell.label, label, pitch - 6, align=0.5)
                self._text(middle, note_y - 3, cell.note, note, pitch - 6, align=0.5, grey=_SOFT)
            self.sheet.height += 6

    def matrix(
        self, rows: Sequence[str], columns: Sequence[str], cells: Sequence[Sequence[Cell]], heading: str
    ) -> None:
        """Maps in labelled rows and columns, under a heading that says what the columns are."""
        margin = int(min(max(width_of(row, _NOTE + 2) for row in rows) + _PAD, self._inner / 4))
        pitch = min((self._inner - margin) // len(columns), 150)
        left, noted = _PAD + margin, any(cell.note for row in cells for cell in row)
        self._text(left + pitch * len(columns) / 2, self._line(_NOTE), heading, _NOTE, self._inner - margin, 0.5, _SOFT)
        lines = (
            1 if max(width_of(column, _NOTE - 3) for column in columns) <= pitch - 4 else 2
        )  # Long names take turns.
        ys, room = [self._line(_NOTE) for _ in range(lines)], lines * pitch - 6
        size = min(fitted(column, _NOTE, room)[1] for column in columns)
        for number, column in enumerate(columns):
            x = left + (number + 0.5) * pitch
            self._add(Text(x, ys[number % lines], *fitted(column, size, min(room, 2 * (self.sheet.width - x)), 1), 0.5))
        note = min(_NOTE, pitch // 4)
        height = pitch + noted * note
        for row, row_cells in zip(rows, cells, strict=True):
            top = self.sheet.height
            self._text(left - 8, top + height / 2, row, _NOTE + 2, margin - 8, align=1)
            for number, cell in enumerate(row_cells):
                x = left + number * pitch
                if cell.accuracy is not None:
                    self._add(Box(x + 1, top + 1, pitch - 2, height - 2, _shade(cell.accuracy)))
                inset = 4 if noted else 1
                self._map(cell, x + inset, top + inset, pitch - 2 * inset)
                self._text(x + pitch / 2, top + pitch + note / 2 - 4, cell.note, note, pitch - 6, 0.5, 0.15)
                if cell.framed:
                    self._add(Box(x, top, pitch, height, frame=4))
            self.sheet.height += height
        self.sheet.height += 6

    def single(self, layout: np.ndarray, shades: np.ndarray, marked: np.ndarray) -> None:
        """One large map in greys, from 0 (black) to 1, with some of its units marked."""
        size = 440
        left = (self.sheet.width - size) // 2
        self._add(Map(left, self.sheet.height + 6, size, layout, 2 * shades - 1, greys=True, marked=marked))
        self.sheet.height += size + 16

    def map_beside(self, layout: np.ndarray, values: np.ndarray, spectrogram: np.ndarray, progress: float) -> None:
        """One map, and a spectrogram with a line at `progress`, from 0 to 1."""
        top, size = self.sheet.height, 300
        left, width = 2 * _PAD + size, self._inner - size - _PAD
        loudness = (spectrogram[::-1] - spectrogram.min()) / (np.ptp(spectrogram) or 1)
        self._add(Map(_PAD, top, size, layout, values))
        self._add(Grid(left, top + 30, width, size - 60, 1 - 2 * loudness, greys=True))
        self._add(Box(left + round(progress * (width - 3)), top + 20, 3, size - 40, frame=2))
        self.sheet.height += size + 8

    def colour_bar(self, limit: float, meaning: str) -> None:
        self.ramp(f"-{limit:.3g}", f"+{limit:.3g}", meaning)

    def accuracy_bar(self) -> None:
        self.ramp("0%", "100%", "background: accuracy", greys=True, low=2 * _shade(0) - 1, high=2 * _shade(1) - 1)

    def ramp(self, left: str, right: str, meaning: str, greys: bool = False, low: float = -1, high: float = 1) -> None:
        y, start, length = self._line(_NOTE + 3), _PAD + 92, 170
        self._text(start - 8, y, left, _NOTE, 86, align=1)
        self._add(Box(start - 1, y - 9, length + 2, 18, _SOFT))
        self._add(Grid(start, y - 8, length, 16, np.linspace(low, high, length)[None], greys))
        self._text(start + length + 8, y, right, _NOTE, 96)
        self._text(start + length + 112, y, meaning, _NOTE, self.sheet.width - _PAD - start - length - 112, grey=_SOFT)

    def finish(self) -> Sheet:
        self.sheet.height += _PAD
        return self.sheet

    def _map(self, cell: Cell, x: int, y: int, size: int) -> None:
        if cell.values is None or np.isnan(cell.values).any():
            if cell.label:  # In a gallery, a gap would look like a fault; in a matrix it reads as an empty cell.
                self._add(Map(x, y, size, cell.layout, None, faint=True))
                self._text(x + size / 2, y + size / 2, "empty", _NOTE, size, align=0.5, grey=0.6)
            return
        values = (cell.values / cell.limit).clip(-1, 1) * (0.3 if cell.faded else 1)
        self._add(Map(x, y, size, cell.layout, values, dots=self.dots, faint=cell.faded))
        if cell.photo is not None and cell.label:  # Beside the label, clear of the map.
            side = min(size // 3, 48)
            self._add(Photo(x, y + size - side // 2, side, cell.photo))
        elif cell.photo is not None:  # In the corner, clear of the count below.
            side = 2 * size // 5
            self._add(Photo(x - 2, y + size - side, side, cell.photo))

    def _line(self, size: int) -> int:
        """Make room for a line of text, and return its middle."""
        self.sheet.height += round(size * 1.35)
        return self.sheet.height - round(size * 0.67)

    def _text(self, x: float, y: float, text: str, size: int, room: float, align: float = 0, grey: float = 0) -> None:
        if text:
            self._add(Text(x, y, *fitted(text, size, room), align, grey))

    def _add(self, mark: Mark) -> None:
        self.sheet.marks.append(mark)


def largest(values: np.ndarray) -> float:
    """Among the values that are not NaN, by size."""
    return float(np.fmax.reduce(abs(values), axis=None, initial=0))


def colour_limit(values: np.ndarray) -> float:
    """The largest size in [maps, units], unless a few units or maps are so far out that all others would be white."""
    sizes = np.nan_to_num(abs(np.atleast_2d(values)))
    if not sizes.any():
        return 1.0
    peaks = sizes.max(-1)
    return float(min(peaks.max(), 2 * np.quantile(sizes[sizes > 0], 0.99), 1.6 * np.median(peaks[peaks > 0])))


def on_one_scale(cells: list[list[Cell]]) -> list[list[Cell]]:
    """With one colour limit, in which faded cells have no say."""
    drawn = [cell for row in cells for cell in row if cell.values is not None]
    deciding = [cell.values for cell in drawn if not cell.faded] or [cell.values for cell in drawn]
    limit = colour_limit(np.array(deciding))
    return [[replace(cell, limit=limit) for cell in row] for row in cells]


def _shade(accuracy: float) -> float:
    return _DARKEST_SHADE + (0.96 - _DARKEST_SHADE) * accuracy
