"""Fills a sheet from the top down, with a title, captions, framed panels and legends.

TensorBoard shows a picture about half as wide as it is made here, so the type is large.
"""

import numpy as np

from lightning_neurogram.drawing.fonts import fitted, width_of, wrapped
from lightning_neurogram.drawing.palette import PURPLE
from lightning_neurogram.drawing.sheet import SCALE, Box, Chart, Grid, Mark, Photo, Sheet, Text

WIDTH, PAD = 720, 12
TITLE, LABEL, NOTE = 27, 23, 19
SOFT = 0.35
_MOST_LINES = 16


class Page:
    def __init__(self, title: str, subtitle: str, corner: str = "", width: int = WIDTH) -> None:
        self.sheet, self.inner = Sheet(width, PAD), width - 2 * PAD
        y = self.line(TITLE)
        self.text(width - PAD, y, corner, TITLE, self.inner / 2, align=1)
        self.text(PAD, y, title, TITLE, self.inner - width_of(corner, TITLE) - 2 * PAD)
        if subtitle:
            self.caption(subtitle)
        self.room(6)

    def room(self, height: int) -> int:
        """Make the page this much longer, and return where the new part starts."""
        self.sheet.height += height
        return self.sheet.height - height

    def line(self, size: int) -> int:
        """Make room for a line of text, and return its middle."""
        return self.room(round(size * 1.35)) + round(size * 0.68)

    def add(self, *marks: Mark) -> None:
        self.sheet.marks += marks

    def text(
        self, x: float, y: float, text: str, size: int, room: float, align: float = 0, grey: float = 0, up: bool = False
    ) -> None:
        if text:
            self.add(Text(x, y, *fitted(text, size, room), align, grey, up))

    def caption(self, text: str) -> None:
        if fitted(text, NOTE, self.inner, 0.85)[0] == text:
            self.text(PAD, self.line(NOTE), text, NOTE, self.inner, grey=SOFT)
        else:
            self.paragraph(text, NOTE - 2, SOFT)

    def heading(self, text: str) -> None:
        self.room(LABEL // 2)
        self.text(PAD, self.line(LABEL), text, LABEL, self.inner)

    def paragraph(self, text: str, size: int, grey: float = 0, is_flagged: bool = False) -> None:
        top, indent = self.room(0), 16 * is_flagged
        for line in wrapped(text, size, self.inner - indent)[:_MOST_LINES]:
            self.text(PAD + indent, self.line(size), line, size, self.inner - indent, grey=grey)
        if is_flagged:
            self.add(Box(PAD, top + 2, 6, self.room(8) - top - 2, PURPLE))

    def panel(self, content: Grid | Photo) -> None:
        self.add(Box(content.x - 1, content.y - 1, content.width + 2, content.height + 2, SOFT), content)

    def colour_bar(self, limit: float, meaning: str, greys: bool = False) -> None:
        self.ramp(f"-{limit:.3g}", f"+{limit:.3g}", meaning, greys, span=(-limit, limit))

    def ramp(
        self,
        left: str,
        right: str,
        meaning: str,
        greys: bool = False,
        low: float = -1,
        high: float = 1,
        span: tuple[float, float] | None = None,
    ) -> None:
        """From `low` to `high` of the palette. With a `span`, it is the legend of the maps that have that one."""
        y, start, length = self.line(NOTE + 3), PAD + 92, 170
        for text, x, end in ((left, start - 8, -1), (right, start + length + 8, 1)):
            self.add(Text(x, y, *fitted(text, NOTE, 91 + 5 * end), align=end < 0, end_of_scale=end * bool(span)))
        colours = np.linspace(low, high, length)[None]
        self.panel(Grid(start, y - 8, length, 16, colours, greys, span or (-1, 1), SCALE if span else ""))
        self.text(start + length + 112, y, meaning, NOTE, self.sheet.width - PAD - start - length - 112, grey=SOFT)

    def finish(self, chart: Chart | None = None) -> Sheet:
        self.room(PAD)
        self.sheet.chart = chart
        return self.sheet
