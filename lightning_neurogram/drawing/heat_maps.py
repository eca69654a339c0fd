"""Heat maps of groups, with their dendrogram."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from scipy.cluster import hierarchy

from lightning_neurogram.drawing.compose import WIDTH, colour_limit
from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.page import LABEL_SIZE, Page

_TOP, _TREE, _SMALLEST_LINE = 90, 90, 17

Labels = Sequence[tuple[float, str]]  # A row's number, which may lie between two, and what to call it.


def cluster_map(title: str, corner: str, distances: np.ndarray, linkage: np.ndarray, labels: Labels) -> Figure:
    """`distances` is in the dendrogram's order. The page grows with the labels, so that each stays readable."""
    margin, reach, farthest = _margin(labels), _reach(linkage), distances.max()
    side = max(WIDTH - _TREE - margin - 24, _SMALLEST_LINE * len(labels))
    page = Page(
        title, corner, _TOP + side + margin + 76, "distances between the groups' profiles", _TREE + side + margin + 24
    )
    image = _rows(page, distances, linkage, labels, (side, side), "Reds", (0, reach))
    for place, name in labels:
        x = 12 + _TREE + (place + 0.5) / len(distances) * side
        page.text(x, _TOP + side + 8, name, _type_size(side, labels), margin - 8, rotation=90, ha="center", va="top")
    beyond = f"; beyond the scale, up to {farthest:.3g}" if farthest > 1.01 * reach else ""
    page.colour_bar(image, f"distance{beyond}")
    return page.figure


def sorted_heat_map(title: str, corner: str, values: np.ndarray, linkage: np.ndarray, labels: Labels) -> Figure:
    """`values` is [groups, units], both in the order to draw."""
    width, height = WIDTH - _TREE - _margin(labels) - 24, max(320, _SMALLEST_LINE * len(labels))
    page = Page(title, corner, _TOP + height + 86, f"groups by {values.shape[1]} units, like ones side by side")
    limit = colour_limit(values)
    page.colour_bar(_rows(page, values, linkage, labels, (width, height), "bwr", (-limit, limit)), "profile")
    return page.figure


def contingency(title: str, corner: str, counts: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Figure:
    """Each row that is not empty, as shares of its total; the most single-minded first."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    order = [row for row in np.argsort(-shares.max(1), kind="stable") if counts[row].any()]
    margin, line = _margin(list(enumerate([*rows, *columns]))), _SMALLEST_LINE + 2
    width, height = line * len(columns), line * len(order)
    page = Page(
        title, corner, _TOP + height + margin + 76, "a row for each predicted symbol", max(WIDTH, margin + width + 36)
    )
    axes = page.axes(12 + margin, _TOP, width, height)
    axes.set(xticks=[], yticks=[])
    for place, row in enumerate(order):
        page.text(margin + 4, _TOP + (place + 0.5) * line, rows[row], line - 3, margin - 8, ha="right")
    for place, name in enumerate(columns):
        page.text(
            12 + margin + (place + 0.5) * line,
            _TOP + height + 8,
            name,
            line - 3,
            margin - 8,
            rotation=90,
            ha="center",
            va="top",
        )
    page.colour_bar(axes.imshow(shares[order], cmap="Greys", vmin=0, vmax=1, aspect="auto"), "share of the row")
    return page.figure


def _rows(
    page: Page,
    array: np.ndarray,
    linkage: np.ndarray,
    labels: Labels,
    size: tuple[int, int],
    colours: str,
    scale: tuple,
) -> AxesImage:
    width, height = size
    _tree(page.axes(12, _TOP, _TREE - 4, height), linkage)
    axes = page.axes(12 + _TREE, _TOP, width, height)
    axes.set(xticks=[], yticks=[])
    for place, name in labels:
        y = _TOP + (place + 0.5) / len(array) * height
        page.text(20 + _TREE + width, y, name, _type_size(height, labels), _margin(labels) - 8)
    return axes.imshow(array, cmap=colours, vmin=scale[0], vmax=scale[1], aspect="auto")


def _reach(linkage: np.ndarray) -> float:
    """Where the scale of distances ends. One outlying group, such as silence, must not flatten all the others."""
    return float(min(linkage[-1, 2], 3 * np.median(linkage[:, 2])) or linkage[-1, 2] or 1)


def _tree(axes: Axes, linkage: np.ndarray) -> None:
    leaves = len(linkage) + 1
    rows, heights = np.argsort(hierarchy.leaves_list(linkage)).tolist(), [0.0] * leaves
    forks = []
    reach = _reach(linkage)
    for first, second, height in ((int(a), int(b), min(h, reach)) for a, b, h, _ in linkage):  # SciPy's recurses.
        forks.append(
            [
                (heights[first], rows[first]),
                (height, rows[first]),
                (height, rows[second]),
                (heights[second], rows[second]),
            ]
        )
        rows.append((rows[first] + rows[second]) / 2)
        heights.append(height)
    axes.add_collection(LineCollection(forks, colors="0.25", linewidths=1 if leaves < 100 else 0.4))
    axes.set(xlim=(1.03 * reach, 0), ylim=(leaves - 0.5, -0.5))
    axes.set_axis_off()


def _margin(labels: Labels) -> int:
    return int(min(max(width_of(name, LABEL_SIZE) for _, name in labels), 180)) + 12


def _type_size(length: int, labels: Labels) -> int:
    return int(min(LABEL_SIZE, 0.85 * length / len(labels)))
