"""Line charts, drawn with matplotlib at the size and in the type of the sheets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_neurogram.drawing.compose import WIDTH
from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.vector import POINTS_PER_PIXEL, Picture, as_text

LABEL_SIZE = 19
_MOST_IN_LEGEND = 12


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


def line_chart(
    title: str,
    corner: str,
    lines: Mapping[str, tuple[np.ndarray, np.ndarray]],
    labels: tuple[str, str],
    y_range: tuple[float, float] | None = None,
    x_names: Sequence[str] = (),
) -> Figure:
    """Lines in order from dark to light, with a legend beneath. `x_names` names the places 0, 1, 2, ..."""
    named = [round(n) for n in np.linspace(0, len(lines) - 1, min(len(lines), _MOST_IN_LEGEND))]
    legend_top = 470 + 70 * bool(x_names)
    page = Page(title, corner, legend_top + 28 * ((len(named) + 1) // 2))
    axes = page.axes(92, 62, WIDTH - 122, 320)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(lines)))
    for number, ((name, (x, y)), colour) in enumerate(zip(lines.items(), colours, strict=True)):
        axes.plot(x, y, color=colour, linewidth=2.2, marker="o" if len(x) < 16 else None, clip_on=False)
        if number in named:
            row, column = divmod(named.index(number), 2)
            page.text(24 + 350 * column, legend_top + 28 * row, "\u25a0", LABEL_SIZE, 30, color=colour)
            page.text(50 + 350 * column, legend_top + 28 * row, name, LABEL_SIZE, 310)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    axes.set_ylim(y_range)
    if x_names:
        axes.set_xticks(range(len(x_names)), [""] * len(x_names))
        for place, name in enumerate(x_names):
            style: dict[str, Any] = {
                "transform": axes.get_xaxis_transform(),
                "ha": "right",
                "va": "top",
                "rotation": 30,
            }
            axes.text(place, -0.03, **as_text(*fitted(name, LABEL_SIZE, 170)), **style, rotation_mode="anchor")
    page.text(92 + (WIDTH - 122) / 2, legend_top - 36, labels[0], LABEL_SIZE, 560, ha="center")
    page.text(18, 222, labels[1], LABEL_SIZE, 320, ha="center", rotation=90)
    return page.figure
