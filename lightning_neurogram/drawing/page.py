"""Lays out a sheet from the top down: its title, captions, framed panels and legends.

TensorBoard shows a picture at about half of this width, so the fonts are large.
"""

import numpy as np

from lightning_neurogram.drawing.fonts import fitted, width_of, wrapped
from lightning_neurogram.drawing.palette import PURPLE
from lightning_neurogram.drawing.sheet import SCALE, Box, Chart, Grid, Mark, Photo, Sheet, Text

WIDTH, PAD = 720, 12
TITLE, LABEL, NOTE = 27, 23, 19  # Font sizes in pixels.
SOFT = 0.35  # The grey of captions and frames.
_MOST_LINES = 16


class Page:
    """A sheet that grows downwards. `corner` is the text at the top right, usually the step."""

    def __init__(self, title: str, subtitle: str, corner: str = "", width: int = WIDTH) -> None:
        self.sheet, self.inner = Sheet(width, PAD), width - 2 * PAD
        y = self.line(TITLE)
        self.text(width - PAD, y, corner, TITLE, self.inner / 2, align=1)
        self.text(PAD, y, title, TITLE, self.inner - width_of(corner, TITLE) - 2 * PAD)
        if subtitle:
            self.caption(subtitle)
        self.add_space(6)

    def add_space(self, height: int) -> int:
        """Adds `height` pixels at the bottom, and returns the y at which they start."""
        self.sheet.height += height
        return self.sheet.height - height

    def line(self, size: int) -> int:
        """Adds space for a line of text in that font size, and returns the y of its middle."""
        return self.add_space(round(size * 1.35)) + round(size * 0.68)

    def add(self, *marks: Mark) -> None:
        self.sheet.marks += marks

    def text(
        self, x: float, y: float, text: str, size: int, room: float, align: float = 0, grey: float = 0, up: bool = False
    ) -> None:
        """Adds a `Text`, which is shrunk or shortened to fit into `room` pixels."""
        if text:
            self.add(Text(x, y, *fitted(text, size, room), align, grey, up))

    def caption(self, text: str) -> None:
        """Adds grey text: on one line if it nearly fits, and else wrapped in a smaller font."""
        if fitted(text, NOTE, self.inner, 0.85)[0] == text:
            self.text(PAD, self.line(NOTE), text, NOTE, self.inner, grey=SOFT)
        else:
            self.paragraph(text, NOTE - 2, SOFT)

    def heading(self, text: str) -> None:
        self.add_space(LABEL // 2)
        self.text(PAD, self.line(LABEL), text, LABEL, self.inner)

    def paragraph(self, text: str, size: int, grey: float = 0, is_flagged: bool = False) -> None:
        """Adds wrapped text. If it `is_flagged`, a purple bar stands beside it."""
        top, indent = self.add_space(0), 16 * is_flagged
        for line in wrapped(text, size, self.inner - indent)[:_MOST_LINES]:
            self.text(PAD + indent, self.line(size), line, size, self.inner - indent, grey=grey)
        if is_flagged:
            self.add(Box(PAD, top + 2, 6, self.add_space(8) - top - 2, PURPLE))

    def panel(self, content: Grid | Photo) -> None:
        """Adds a matrix or an image with a thin frame."""
        self.add(Box(content.x - 1, content.y - 1, content.width + 2, content.height + 2, SOFT), content)

    def colour_bar(self, limit: float, meaning: str, greys: bool = False) -> None:
        """Adds the legend of maps whose colours run from `-limit` to `limit`."""
        self.legend(f"-{limit:.3g}", f"+{limit:.3g}", meaning, greys, span=(-limit, limit))

    def legend(
        self,
        left: str,
        right: str,
        meaning: str,
        greys: bool = False,
        low: float = -1,
        high: float = 1,
        span: tuple[float, float] | None = None,
    ) -> None:
        """Adds a strip of colours, the text at its two ends, and what the colours mean.

        Args:
            low: Where in the palette the strip starts, from -1 to 1.
            high: Where it ends.
            span: The data values at the ends. In a matplotlib figure, the legend then follows when the user restyles
                the maps that have this span.
        """
        y, start, length = self.line(NOTE + 3), PAD + 92, 170
        for text, x, end in ((left, start - 8, -1), (right, start + length + 8, 1)):
            self.add(Text(x, y, *fitted(text, NOTE, 91 + 5 * end), align=end < 0, end_of_scale=end * bool(span)))
        colours = np.linspace(low, high, length)[None]
        self.panel(Grid(start, y - 8, length, 16, colours, greys, span or (-1, 1), SCALE if span else ""))
        self.text(start + length + 112, y, meaning, NOTE, self.sheet.width - PAD - start - length - 112, grey=SOFT)

    def finish(self, chart: Chart | None = None) -> Sheet:
        self.add_space(PAD)
        self.sheet.chart = chart
        return self.sheet
