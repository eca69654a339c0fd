"""Draws a sheet with matplotlib, for notebooks and for papers. No pyplot, so no backend and no global state."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle, Polygon, Rectangle

from lightning_neurogram.drawing.fonts import drawable
from lightning_neurogram.drawing.sheet import (
    MAP_MARGIN,
    OUTLINE_GREY,
    PURPLE,
    SERIES,
    Box,
    Grid,
    Line,
    Map,
    Photo,
    Sheet,
    Text,
    diverging,
)
from lightning_neurogram.layouts.interpolation import Interpolator

DPI = 110
POINTS_PER_PIXEL = 72 / DPI
ACCENT = tuple(channel / 255 for channel in PURPLE)
_DETAIL = 3


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, width: int, height: int) -> None:
        super().__init__((width / DPI, height / DPI), DPI, facecolor="white")
        self.set_layout_engine("none")  # Whatever the user's rcParams say: everything is placed by hand.

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


def encoded(figure: Figure, suffix: str, scale: float = 1) -> bytes:
    buffer = io.BytesIO()
    settings: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
    figure.savefig(buffer, format=suffix, dpi=DPI * scale, **settings)
    return buffer.getvalue()


def as_text(text: str, size: float) -> dict[str, Any]:
    """Arguments under which matplotlib draws a user's text as it is."""
    text, path = drawable(text)
    font = FontProperties(fname=path, size=size * POINTS_PER_PIXEL)
    return {"s": text, "fontproperties": font, "parse_math": False, "usetex": False}


def figure_of(sheet: Sheet) -> Figure:
    figure = Picture(sheet.width, sheet.height)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for mark in sheet.marks:
        if isinstance(mark, Text):
            align = {0: "left", 0.5: "center", 1: "right"}[mark.align]
            axes.text(mark.x, mark.y, **as_text(mark.text, mark.size), ha=align, va="center", color=str(mark.grey))
        elif isinstance(mark, Box):
            _draw_box(axes, mark)
        elif isinstance(mark, Grid):
            extent = (mark.x, mark.x + mark.width, mark.y + mark.height, mark.y)
            axes.imshow(_colours(mark.values, mark.greys), extent=extent, zorder=2)
        elif isinstance(mark, Line):
            axes.plot(
                *mark.points.T, color=np.divide(SERIES[mark.colour], 255), linewidth=mark.width * POINTS_PER_PIXEL
            )
        elif isinstance(mark, Photo):
            axes.imshow(mark.pixels, extent=(mark.x, mark.x + mark.size, mark.y + mark.size, mark.y), zorder=5)
        else:
            _draw_map(axes, mark)
    axes.set(xlim=(0, sheet.width), ylim=(sheet.height, 0))
    return figure


def _colours(values: np.ndarray, greys: bool) -> np.ndarray:
    return ((values.clip(-1, 1) + 1) / 2)[..., None].repeat(3, -1) if greys else diverging(values)


def _draw_box(axes: Axes, box: Box) -> None:
    corner, size = (box.x + box.frame / 2, box.y + box.frame / 2), (box.width - box.frame, box.height - box.frame)
    fill = "none" if box.grey is None else str(box.grey)
    width = box.frame * POINTS_PER_PIXEL
    axes.add_patch(
        Rectangle(corner, *size, facecolor=fill, edgecolor=ACCENT, linewidth=width, zorder=1 + 2 * bool(width))
    )


def _draw_map(axes: Axes, mark: Map) -> None:
    interpolate = Interpolator(mark.layout, mark.size * _DETAIL, MAP_MARGIN * _DETAIL + 1, mark.dots)
    style = {"edgecolor": str(OUTLINE_GREY), "alpha": 0.3 if mark.faint else 1, "linewidth": 1.3 * POINTS_PER_PIXEL}
    outline = axes.add_patch(Polygon(mark.to_sheet(interpolate.outline), fill=False, zorder=3, **style))  # type: ignore[arg-type]
    if mark.values is not None:
        extent = (mark.x, mark.x + mark.size, mark.y + mark.size, mark.y)
        pixels = (_colours(interpolate(mark.values), mark.greys) * 255).round().astype(np.uint8)
        axes.imshow(pixels, extent=extent, interpolation="none", zorder=2).set_clip_path(outline)
    for x, y in () if mark.marked is None else mark.to_sheet(mark.layout[mark.marked]):
        axes.add_patch(Circle((x, y), mark.marker_radius, color=ACCENT, linewidth=0, zorder=4))
