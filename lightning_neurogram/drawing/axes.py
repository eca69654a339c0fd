"""Draws charts on matplotlib axes, in the units of their data. Importing this does not import matplotlib."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_neurogram.drawing.fonts import drawable, fitted, is_default
from lightning_neurogram.drawing.palette import PURPLE, diverging, line_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.text import Text

Ticks = Sequence[tuple[float, str]]


def colour_map(low: float = -1, high: float = 1) -> "Colormap":
    """The part of the palette from `low` to `high`, as a matplotlib colour map."""
    from matplotlib.colors import ListedColormap

    return ListedColormap(diverging(np.linspace(low, high, 255)), "neurogram")


def lines(
    ax: "Axes", title: str, series: Mapping[str, np.ndarray], labels: tuple[str, str], x_names: Sequence[str]
) -> None:
    """Draws a line for each of `series`, which are [points, 2]. `x_names` name the positions 0, 1, 2 and so on."""
    drawn = [
        ax.plot(*points.T, color=np.divide(colour, 255), marker="o" if len(points) < 16 else "", label=name)[0]
        for (name, points), colour in zip(series.items(), line_colours(len(series)), strict=True)
    ]
    if x_names:
        _ticks(ax.xaxis, list(enumerate(x_names)), rotation=30, ha="right", rotation_mode="anchor")
    if drawn:
        legend = ax.legend(drawn, [""] * len(drawn), fontsize="small", ncols=1 + len(drawn) // 9)
        for text, name in zip(legend.get_texts(), series, strict=True):
            _set_text(text, fitted(name, 10, 150, 1)[0])
    ax.grid(color="0.9")
    _set_labels(ax, title, *labels)


def bars(ax: "Axes", title: str, names: Sequence[str], lengths: np.ndarray, label: str) -> None:
    ax.barh(range(len(names)), lengths, color="0.45")
    ax.set_ylim(len(names) - 0.4, -0.6)
    _ticks(ax.yaxis, list(enumerate(names)))
    _set_labels(ax, title, label)


def matrix(
    ax: "Axes",
    title: str,
    values: np.ndarray,
    rows: Ticks,
    columns: Ticks | None,
    labels: tuple[str, str],
    colours: tuple[float, float],
    limits: tuple[float, float] | None = None,
    texts: Sequence[Sequence[str]] = (),
    dendrogram: Sequence[np.ndarray] = (),
) -> None:
    """Draws a heat map.

    Args:
        labels: What the columns are, and what the colours mean.
        colours: The part of the palette, within [-1, 1], that runs between the `limits`.
        limits: The values at the ends of the colour scale. By default those of the data.
        texts: A text for each cell, instead of a colour bar.
        dendrogram: The lines of the rows' dendrogram, each as [points, 2] of distances and rows.
    """
    low, high = limits or (None, None)
    image = ax.imshow(values, cmap=colour_map(*colours), vmin=low, vmax=high, aspect="auto", interpolation="nearest")
    _ticks(ax.yaxis, rows, fontsize="small")
    if columns is not None:
        _ticks(ax.xaxis, columns, fontsize="small", rotation=90 * (max(len(name) for _, name in columns) > 5))
    for row, line in enumerate(texts):
        for column, text in enumerate(line):
            ax.text(column, row, text, ha="center", va="center", fontsize="small")
    if len(dendrogram):
        tree = ax.inset_axes((-0.16, 0, 0.15, 1), label="dendrogram")
        for line_points in dendrogram:
            tree.plot(*line_points.T, color="0.25", linewidth=1)
        tree.set(xlim=tree.get_xlim()[::-1], ylim=ax.get_ylim())
        tree.set_axis_off()
        ax.yaxis.tick_right()
    if not len(texts):
        ax.figure.colorbar(image, ax=ax, label=labels[1])
    _set_labels(ax, title, labels[0])


def entropies(ax: "Axes", title: str, points: np.ndarray, entropy: np.ndarray, lowest: float) -> None:
    style: Any = {"cmap": colour_map(-1, 0), "vmin": lowest, "vmax": 1, "edgecolors": "0.7", "linewidths": 0.4}
    dots = ax.scatter(points[:, 0], points[:, 1], _dot_area(points), entropy, **style)
    ax.figure.colorbar(dots, ax=ax, label="entropy: 1 tells no group apart")
    as_a_map(ax, title)


def some_units(ax: "Axes", title: str, points: np.ndarray, everything: np.ndarray) -> None:
    """Draws `points` in purple over `everything` in grey."""
    for own, colour in ((everything, "0.88"), (points, np.divide(PURPLE, 255))):
        ax.scatter(own[:, 0], own[:, 1], _dot_area(everything) / 3, color=colour, linewidths=0)
    as_a_map(ax, title)


def named_regions(
    ax: "Axes", title: str, pixels: np.ndarray, margin: float, names: Sequence[tuple[float, float, str, float]]
) -> None:
    """Draws an image of regions with their `names`, each as x and y in the layout, text, and size in points."""
    ax.imshow(pixels, extent=(-margin, 1 + margin, -margin, 1 + margin), origin="upper", interpolation="bilinear")
    for x, y, name, size in names:
        _set_text(ax.text(x, y, "", ha="center", va="center", fontsize=size), name)
    as_a_map(ax, title)


def remains(ax: "Axes", title: str, layers: Sequence[str], amounts: Sequence[str], shares: np.ndarray) -> None:
    """Draws a bar for each layer and amount, as wide as the share of the layer that is kept."""
    rows, columns = np.indices(shares.shape).reshape(2, -1)
    for widths, colour in ((0.9, "0.9"), (0.9 * shares.ravel(), np.divide(PURPLE, 255))):
        ax.barh(rows, widths, 0.66, columns - widths / 2, color=colour)
    _ticks(ax.xaxis, list(enumerate(amounts)))
    _ticks(ax.yaxis, list(enumerate(layers)))
    _set_labels(ax, title, "share of the units removed")


def preview(ax: "Axes", title: str, content: np.ndarray | str) -> None:
    """Draws one input: an image of uint8, or text."""
    ax.set_axis_off()
    if isinstance(content, str):
        text = ax.text(0, 1, "", va="top", fontsize="small")
        _set_text(text, content)
        text.set_text(textwrap.fill(text.get_text(), 100))
    else:
        ax.imshow(content, cmap="gray", vmin=0, vmax=255, origin="upper", interpolation="nearest")
    shown = ax.set_title("", fontsize="small", loc="left")
    _set_text(shown, title)
    shown.set_text(
        textwrap.fill(
            shown.get_text(), 100 if isinstance(content, str) else 20 * max(content.shape[1] // len(content), 1)
        )
    )


def as_a_map(ax: "Axes", title: str) -> None:
    ax.set_aspect("equal")
    ax.set_axis_off()
    _set_labels(ax, title)


def _dot_area(points: np.ndarray) -> float:
    return float(np.clip(20_000 / len(points), 1, 80))


def _set_labels(ax: "Axes", title: str, across: str = "", up: str = "") -> None:
    for text, words in ((ax.title, title), (ax.xaxis.label, across), (ax.yaxis.label, up)):
        _set_text(text, words)


def _ticks(axis: Any, ticks: Ticks, **style: Any) -> None:
    axis.set_ticks([place for place, _ in ticks], [_escaped(name) for _, name in ticks], **style)
    for text, (_, name) in zip(axis.get_ticklabels(), ticks, strict=True):
        _set_text(text, name)


def _set_text(text: "Text", words: str) -> None:
    """Sets the text literally, and in another font if the default one lacks its characters."""
    text.set_text(_escaped(words))
    if not is_default(path := drawable(words)[1]):
        text.get_fontproperties().set_file(path)


def _escaped(words: str) -> str:
    return drawable(words)[0].replace("$", r"\$")  # matplotlib would read text between two of them as a formula.
