"""Draws a sheet with matplotlib, for notebooks and for papers. No pyplot, so no backend and no global state."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Polygon, Rectangle

from lightning_neurogram.drawing import sheet as marks
from lightning_neurogram.drawing.fonts import drawable
from lightning_neurogram.layouts.interpolation import Interpolator

_DPI = 110
_POINTS_PER_PIXEL = 72 / _DPI
_DETAIL = 3


class _Figure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


def encoded(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=_DPI)
    return buffer.getvalue()


def figure_of(sheet: marks.Sheet) -> Figure:
    figure = _Figure((sheet.width / _DPI, sheet.height / _DPI), _DPI, facecolor="white")
    figure.set_layout_engine("none")  # Whatever the user's rcParams say: everything is placed by hand.
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set(xlim=(0, sheet.width), ylim=(sheet.height, 0), autoscale_on=False)
    for depth, mark in enumerate(sheet.marks):
        match mark:
            case marks.Text():
                _draw_text(axes, mark, depth)
            case marks.Box(x, y, width, height, colour, frame):
                style = {"color": _rgb(colour), "fill": not frame, "linewidth": frame * _POINTS_PER_PIXEL}
                box = Rectangle((x + frame / 2, y + frame / 2), width - frame, height - frame, zorder=depth, **style)
                axes.add_patch(box)
            case marks.Grid(x, y, width, height, values, greys):
                _draw_pixels(axes, _pixels(values, greys), (x, y, width, height), depth)
            case marks.Photo(x, y, width, height, pixels, backdrop):
                _draw_pixels(axes, pixels, (x, y, width, height), -1 if backdrop else depth, smooth=backdrop)
            case marks.Line(points, colour, width):
                axes.plot(*points.T, color=_rgb(colour), linewidth=width * _POINTS_PER_PIXEL, zorder=depth)
            case marks.Dots(points, radius, shades):
                area = (2 * radius * _POINTS_PER_PIXEL) ** 2
                axes.scatter(points[:, 0], points[:, 1], area, color=_rgb(shades), linewidths=0, zorder=depth)
            case marks.Map():
                _draw_map(axes, mark, depth)
    return figure


def _rgb(colour: marks.Colour | np.ndarray) -> Any:
    return np.divide(colour, 255) if isinstance(colour, tuple) else np.clip(colour, 0, 1)[..., None].repeat(3, -1)


def _pixels(values: np.ndarray, greys: bool) -> np.ndarray:
    return ((_rgb((values + 1) / 2) if greys else marks.diverging(values)) * 255).round().astype(np.uint8)


def _draw_pixels(axes: Axes, pixels: np.ndarray, box: tuple[int, ...], depth: int, smooth: bool = False) -> Any:
    x, y, width, height = box
    extent, interpolation = (x, x + width, y + height, y), "bilinear" if smooth else "none"
    return axes.imshow(pixels, extent=extent, origin="upper", aspect="auto", interpolation=interpolation, zorder=depth)


def _draw_text(axes: Axes, mark: marks.Text, depth: int) -> None:
    text, path = drawable(mark.text)
    axes.text(
        mark.x,
        mark.y,
        text,
        fontproperties=FontProperties(fname=path, size=mark.size * _POINTS_PER_PIXEL),
        color=str(mark.grey),
        ha={0: "left", 0.5: "center", 1: "right"}[mark.align],
        va="center",
        rotation=90 * mark.upwards,
        rotation_mode="anchor",
        zorder=depth,
        parse_math=False,  # A user's text stays as it is.
        usetex=False,
    )


def _draw_map(axes: Axes, mark: marks.Map, depth: int) -> None:
    interpolate = Interpolator(mark.layout, mark.size * _DETAIL, marks.MAP_MARGIN * _DETAIL + 1, mark.dots)
    outline = Polygon(mark.to_sheet(interpolate.outline), fill=False, zorder=depth + 0.5)
    outline.set(edgecolor=str(marks.OUTLINE_GREY), alpha=0.3 if mark.faint else 1, linewidth=1.3 * _POINTS_PER_PIXEL)
    axes.add_patch(outline)
    if mark.values is not None:
        pixels = _pixels(interpolate(mark.values), mark.greys)
        _draw_pixels(axes, pixels, (mark.x, mark.y, mark.size, mark.size), depth).set_clip_path(outline)
