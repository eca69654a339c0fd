"""Heat maps of groups, with their dendrogram."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.drawing.page import NOTE, PAD, WIDTH, Page
from lightning_neurogram.drawing.sheet import Grid, Line, Sheet

_TREE, _SMALLEST_LINE = 90, 17

Labels = Sequence[tuple[float, str]]  # A row's number, which may lie between two, and what to call it.


def cluster_map(title: str, corner: str, distances: np.ndarray, linkage: np.ndarray, labels: Labels) -> Sheet:
    """`distances` is in the dendrogram's order. The page grows with the labels, so that each stays readable."""
    margins, reach, farthest = _TREE + _margin(labels) + 2 * PAD, _reach(linkage), distances.max()
    side = max(WIDTH - margins, _SMALLEST_LINE * len(labels))
    page = Page(title, "distances between the groups' profiles", corner, side + margins)
    _label_columns(page, _rows(page, distances / reach, linkage, labels, side), labels)
    beyond = f"; beyond the scale, up to {farthest:.3g}" if farthest > 1.01 * reach else ""
    page.ramp("0", f"{reach:.3g}", f"distance{beyond}", low=0)
    return page.finish()


def sorted_heat_map(title: str, corner: str, values: np.ndarray, linkage: np.ndarray, labels: Labels) -> Sheet:
    """`values` is [groups, units], both in the order to draw."""
    page = Page(title, f"groups by {values.shape[1]} units, like ones side by side", corner)
    limit = colour_limit(values)
    _rows(page, values / limit, linkage, labels, max(320, _SMALLEST_LINE * len(labels)))
    page.colour_bar(limit, "profile")
    return page.finish()


def contingency(title: str, corner: str, counts: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Sheet:
    """Each row that is not empty, as shares of its total; the most single-minded first."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    order = [row for row in np.argsort(-shares.max(1), kind="stable") if counts[row].any()]
    labels = list(enumerate(rows[row] for row in order))
    width, height = (_SMALLEST_LINE + 2) * len(columns), (_SMALLEST_LINE + 2) * len(order)
    page = Page(title, "a row for each predicted symbol", corner, max(WIDTH, width + _margin(labels) + 2 * PAD))
    grid = Grid(PAD, page.room(height + 8), width, height, 1 - 2 * shares[order], greys=True)
    page.panel(grid)
    _label_rows(page, grid, labels)
    _label_columns(page, grid, list(enumerate(columns)))
    page.ramp("0", "1", "share of the row", greys=True, low=1, high=-1)
    return page.finish()


def _rows(page: Page, values: np.ndarray, linkage: np.ndarray, labels: Labels, height: int) -> Grid:
    grid = Grid(PAD + _TREE, page.room(height + 8), page.inner - _TREE - _margin(labels), height, values)
    page.panel(grid)
    _label_rows(page, grid, labels)
    leaves, reach = len(linkage) + 1, _reach(linkage)
    xs = [grid.x - 4.0] * leaves
    ys = (grid.y + (np.argsort(hierarchy.leaves_list(linkage)) + 0.5) / leaves * height).tolist()
    for first, second, distance in ((int(a), int(b), d) for a, b, d, _ in linkage):  # SciPy's dendrogram recurses.
        xs.append(grid.x - 4 - min(distance / reach, 1) * (_TREE - 6))
        ys.append((ys[first] + ys[second]) / 2)
        fork = [(xs[first], ys[first]), (xs[-1], ys[first]), (xs[-1], ys[second]), (xs[second], ys[second])]
        page.add(Line(np.array(fork), 0.25, 2 if leaves < 100 else 1))
    return grid


def _label_rows(page: Page, grid: Grid, labels: Labels) -> None:
    size, room = _type_size(grid.height, labels), _margin(labels) - 8
    for place, name in labels:
        page.text(grid.x + grid.width + 8, grid.y + (place + 0.5) / len(grid.values) * grid.height, name, size, room)


def _label_columns(page: Page, grid: Grid, labels: Labels) -> None:
    size, margin = _type_size(grid.width, labels), _margin(labels)
    top = page.room(margin)
    for place, name in labels:
        page.text(grid.x + (place + 0.5) / grid.values.shape[1] * grid.width, top, name, size, margin - 8, 1, up=True)


def _reach(linkage: np.ndarray) -> float:
    """Where the scale of distances ends. One outlying group, such as silence, must not flatten all the others."""
    return float(min(linkage[-1, 2], 3 * np.median(linkage[:, 2])) or linkage[-1, 2] or 1)


def _margin(labels: Labels) -> int:
    return int(min(max(width_of(name, NOTE) for _, name in labels), 180)) + 12


def _type_size(length: int, labels: Labels) -> int:
    return int(min(NOTE, 0.85 * length / len(labels)))
