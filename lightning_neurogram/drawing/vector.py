"""Draws a sheet with matplotlib, for notebooks and papers. It avoids pyplot, and so any global state."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Bbox, BboxTransformFrom

from lightning_neurogram.drawing import sheet as marks
from lightning_neurogram.drawing.axes import as_a_map, colour_map
from lightning_neurogram.drawing.fonts import drawable
from lightning_neurogram.drawing.palette import diverging
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.interpolation import Interpolator

_DPI = 110
_POINTS_PER_PIXEL = 72 / _DPI
_DETAIL, _DETAIL_MARGIN = 3, 2  # Maps are interpolated at three times their size, with a margin of two pixels.
_ONE_MAP_PIXELS = 200


class _Figure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


def encoded(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=_DPI)
    return buffer.getvalue()


def figure_of(content: marks.Sheet | marks.Chart, ax: Axes | None = None) -> Figure:
    """Makes a figure in which each chart, map and matrix has its own axes. Only a single chart can go into `ax`."""
    chart = content if isinstance(content, marks.Chart) else content.chart
    if ax is not None:
        if not isinstance(ax, Axes):
            raise NeurogramError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
        if chart is None or len(chart.panels) != 1:
            raise NeurogramError(
                "ax= takes one chart or map, and this figure has several. Choose one map with group=, or leave ax out "
                "and restyle figure.axes."
            )
        chart.panels[0](ax)
        return ax.get_figure(root=False).figure  # type: ignore[union-attr]
    if chart is None:
        return _figure_from_marks(content)  # type: ignore[arg-type]
    figure = _Figure(chart.inches, _DPI, facecolor="white", layout="constrained")
    for number, panel in enumerate(chart.panels, 1):
        panel(figure.add_subplot(-(-len(chart.panels) // chart.columns), chart.columns, number))
    return figure


def one_map(mark: marks.Map, meaning: str) -> marks.Chart:
    def draw(ax: Axes) -> None:
        if (image := _draw_map(ax, mark._replace(size=_ONE_MAP_PIXELS))) is not None:
            ax.figure.colorbar(image, ax=ax, label=meaning, shrink=0.8)
        as_a_map(ax, mark.label)

    return marks.Chart([draw], (4.4, 3.8))


def _figure_from_marks(sheet: marks.Sheet) -> Figure:
    """Draws each mark where the sheet has it."""
    figure = _Figure((sheet.width / _DPI, sheet.height / _DPI), _DPI, facecolor="white")
    figure.set_layout_engine("none")  # Whatever the user's rcParams say.
    to_figure = BboxTransformFrom(Bbox([[0, sheet.height], [sheet.width, 0]]))

    def axes_at(x: float, y: float, width: float, height: float, **settings: Any) -> Axes:
        ax = figure.add_axes(Bbox(to_figure.transform([[x, y + height], [x + width, y]])).bounds, **settings)
        ax.set_axis_off()
        return ax

    ends: dict[int, Text] = {}
    for depth, mark in enumerate(sheet.marks):
        placed: Any = {"transform": to_figure + figure.transFigure, "zorder": depth}
        match mark:
            case marks.Text():
                ends[mark.end_of_scale] = _draw_text(figure, mark, placed)
            case marks.Box(x, y, width, height, colour, frame):
                style = {"color": _rgb(colour), "fill": not frame, "linewidth": frame * _POINTS_PER_PIXEL, **placed}
                figure.add_artist(Rectangle((x + frame / 2, y + frame / 2), width - frame, height - frame, **style))
            case marks.Grid(x, y, width, height, values, False) if values.size == 1:
                figure.add_artist(Rectangle((x, y), width, height, color=diverging(values.item()), **placed))
            case marks.Grid(x, y, width, height, values, greys, span):
                ax = axes_at(x, y, width, height, zorder=depth, label=mark.label)
                _draw_values(ax, values, span, cmap="gray" if greys else colour_map(), interpolation="none")
            case marks.Photo(x, y, width, height, pixels):
                axes_at(x, y, width, height, zorder=depth).imshow(pixels, origin="upper", aspect="auto")
            case marks.Line(points, colour, width):
                figure.add_artist(Line2D(*points.T, linewidth=width * _POINTS_PER_PIXEL, color=_rgb(colour), **placed))
            case marks.Dots(points, radius, tuple() | float() as colour):
                style = {"marker": "o", "markersize": 2 * radius * _POINTS_PER_PIXEL, "markeredgewidth": 0, **placed}
                figure.add_artist(Line2D(*points.T, linestyle="", color=_rgb(colour), **style))
            case marks.Map(x, y, size):
                _draw_map(axes_at(x, y, size, size, zorder=depth, label=mark.label), mark)
    for bar in (ax.images[0] for ax in figure.axes if ax.get_label() == marks.SCALE and ends.keys() >= {-1, 1}):
        _link_colour_scales(bar, [image for ax in figure.axes for image in ax.images], ends)
    return figure


def _link_colour_scales(bar: AxesImage, images: list[AxesImage], ends: dict[int, Text]) -> None:
    """Makes a change of one map's colour map or limits apply to all maps on its scale, and to their legend.

    `ends` has the texts at the low (-1) and the high (1) end of the legend.
    """
    alike = [one for one in images if one.get_clim() == bar.get_clim() and one.cmap.name == bar.cmap.name]

    def restyle(changed: AxesImage) -> None:
        low, high = changed.get_clim()
        for image in alike:
            with image.callbacks.blocked():
                image.set(cmap=changed.cmap, clim=(low, high))
        bar.set_data(np.linspace(low, high, 255)[None])
        ends[-1].set_text(f"{low:.3g}")
        ends[1].set_text(f"{high:+.3g}")

    for image in alike:
        image.callbacks.connect("changed", restyle)


def _rgb(colour: marks.Colour) -> Any:
    return np.divide(colour, 255) if isinstance(colour, tuple) else (colour,) * 3


def _draw_values(ax: Axes, values: np.ndarray, span: tuple[float, float], **style: Any) -> AxesImage:
    low, high = span
    return ax.imshow(low + (values + 1) / 2 * (high - low), vmin=low, vmax=high, origin="upper", aspect="auto", **style)


def _draw_text(figure: Figure, mark: marks.Text, placed: dict[str, Any]) -> Text:
    text, path = drawable(mark.text)
    return figure.text(
        mark.x,
        mark.y,
        text,
        fontproperties=FontProperties(fname=path, size=mark.size * _POINTS_PER_PIXEL),
        color=str(mark.grey),
        ha={0: "left", 0.5: "center", 1: "right"}[mark.align],
        va="center",
        rotation=90 * mark.upwards,
        rotation_mode="anchor",
        parse_math=False,  # A user's text stays as it is.
        usetex=False,
        **placed,
    )


def _draw_map(ax: Axes, mark: marks.Map) -> AxesImage | None:
    """Draws a map in the layout's coordinates, and returns its image unless the group is empty."""
    side = mark.size * _DETAIL
    interpolate = Interpolator(mark.layout, side, _DETAIL_MARGIN, mark.dots, is_round=True)
    outline = Polygon(interpolate.outline, fill=False, zorder=2, clip_on=False)
    outline.set(edgecolor=str(marks.OUTLINE_GREY), alpha=0.3 if mark.is_faint else 1, linewidth=1.3 * _POINTS_PER_PIXEL)
    ax.add_artist(outline)  # `add_patch` would also update the data limits, slowly, and they are set below.
    image, beyond = None, (_DETAIL_MARGIN + 0.5) / (side - 1 - 2 * _DETAIL_MARGIN)
    if mark.values is not None:
        style = {"cmap": colour_map(), "extent": (-beyond, 1 + beyond) * 2, "alpha": mark.strength}
        image = _draw_values(ax, interpolate(mark.values), mark.span, interpolation="none", **style)
        image.set_clip_path(outline)
    margin = (marks.MAP_MARGIN + 0.5) / (mark.size - 1 - 2 * marks.MAP_MARGIN)
    ax.set(xlim=(-margin, 1 + margin), ylim=(-margin, 1 + margin))
    return image
