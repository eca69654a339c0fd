"""A matplotlib figure at the size, and in the type, of the sheets."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from lightning_neurogram.drawing.compose import WIDTH
from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.vector import POINTS_PER_PIXEL, Picture, as_text

LABEL_SIZE = 19


class Page:
    """A titled figure on which things are placed in pixels from the top left, which is quicker than a layout engine."""

    def __init__(self, title: str, corner: str, height: int, subtitle: str = "", width: int = WIDTH) -> None:
        self.width, self.height = width, height
        self.figure = Picture(width, height)
        self.text(12, 30, title, 27, width - width_of(corner, 27) - 48)
        self.text(width - 12, 30, corner, 27, width / 2, ha="right")
        self.text(12, 62, subtitle, LABEL_SIZE, width - 24, color="0.35")

    def text(self, x: float, y: float, text: str, size: int, room: float, **style: Any) -> None:
        style = {"va": "center", "color": "black"} | style
        self.figure.text(x / self.width, 1 - y / self.height, **as_text(*fitted(text, size, room)), **style)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        box = (x / self.width, 1 - (y + height) / self.height, width / self.width, height / self.height)
        axes = self.figure.add_axes(box, facecolor="white")
        axes.tick_params(labelsize=LABEL_SIZE * POINTS_PER_PIXEL, colors="0.2")
        return axes

    def colour_bar(self, colours: ScalarMappable, meaning: str) -> None:
        bar = self.figure.colorbar(colours, cax=self.axes(100, self.height - 62, 200, 16), orientation="horizontal")
        bar.set_ticks(colours.get_clim(), labels=[f"{end:.3g}" for end in colours.get_clim()])
        self.text(340, self.height - 54, meaning, LABEL_SIZE, self.width - 350, color="0.35")
