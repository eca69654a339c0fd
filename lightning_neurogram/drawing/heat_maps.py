"""Heat maps of groups, with their dendrogram."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.cluster import hierarchy

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.page import NOTE, PAD, WIDTH, Page
from lightning_neurogram.drawing.sheet import Chart, Grid, Line, Sheet

_TREE, _SMALLEST_LINE = 90, 17  # In pixels: the width of the dendrogram, and the least height of a labelled row.

Labels = Sequence[
    tuple[float, str]
]  # A row's index and its label. The index is fractional for a label of several rows.


def cluster_map(title: str, corner: str, distances: np.ndarray, linkage: np.ndarray, labels: Labels) -> Sheet:
    """Draws `distances`, which are in the dendrogram's order. The page grows so that each label stays readable."""
    margins, limit, farthest = _TREE + _label_width(labels) + 2 * PAD, _distance_limit(linkage), distances.max()
    side = max(WIDTH - margins, _SMALLEST_LINE * len(labels))
    page = Page(title, "distances between the groups' profiles", corner, side + margins)
    _label_columns(
        page, _add_matrix_with_tree(page, (distances / limit).clip(max=1) - 1, linkage, labels, side), labels
    )
    beyond = f"; beyond the scale, up to {farthest:.3g}" if farthest > 1.01 * limit else ""
    page.legend("0", f"{limit:.3g}", f"distance{beyond}", high=0)
    style = {"labels": ("", "distance between the groups' profiles"), "colours": (-1, 0), "limits": (0, limit)}
    return page.finish(_chart(title, distances, labels, labels, dendrogram=_dendrogram_lines(linkage), **style))


def sorted_heat_map(
    title: str, corner: str, values: np.ndarray, limit: float, linkage: np.ndarray, labels: Labels
) -> Sheet:
    """Draws [groups, units] of `values`, whose rows and columns are already sorted."""
    page = Page(title, f"groups by {values.shape[1]} units, like ones side by side", corner)
    _add_matrix_with_tree(page, values / limit, linkage, labels, max(320, _SMALLEST_LINE * len(labels)))
    page.colour_bar(limit, "profile")
    style = {"labels": ("units, like ones side by side", "profile"), "colours": (-1, 1), "limits": (-limit, limit)}
    return page.finish(_chart(title, values, labels, None, dendrogram=_dendrogram_lines(linkage), **style))


def contingency(title: str, corner: str, counts: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Sheet:
    """Draws each row of `counts` that is not empty as shares of its total. The row with the highest share is first."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    order = [row for row in np.argsort(-shares.max(1), kind="stable") if counts[row].any()]
    labels = list(enumerate(rows[row] for row in order))
    width, height = (_SMALLEST_LINE + 2) * len(columns), (_SMALLEST_LINE + 2) * len(order)
    page = Page(title, "a row for each predicted symbol", corner, max(WIDTH, width + _label_width(labels) + 2 * PAD))
    grid = Grid(PAD, page.add_space(height + 8), width, height, -shares[order])
    page.panel(grid)
    _label_rows(page, grid, labels)
    _label_columns(page, grid, list(enumerate(columns)))
    page.legend("0", "1", "share of the row", low=0, high=-1)
    style = {"labels": ("a row for each predicted symbol", "share of the row"), "colours": (0, -1), "limits": (0, 1)}
    return page.finish(_chart(f"{title}, {corner}", shares[order], labels, list(enumerate(columns)), **style))


def _chart(title: str, values: np.ndarray, rows: Labels, columns: Labels | None, **style: Any) -> Chart:
    draw = partial(axes.matrix, title=title, values=values, rows=rows, columns=columns, **style)
    return Chart([draw], (max(7, 3.5 + 0.16 * len(columns or ())), max(5, 1.8 + 0.16 * len(rows))))


def _add_matrix_with_tree(page: Page, values: np.ndarray, linkage: np.ndarray, labels: Labels, height: int) -> Grid:
    grid = Grid(PAD + _TREE, page.add_space(height + 8), page.inner - _TREE - _label_width(labels), height, values)
    page.panel(grid)
    _label_rows(page, grid, labels)
    limit = _distance_limit(linkage)
    for line in _dendrogram_lines(linkage):
        xs = grid.x - 4 - (line[:, 0] / limit).clip(max=1) * (_TREE - 6)
        page.add(Line(np.c_[xs, grid.y + (line[:, 1] + 0.5) / len(values) * height], 0.25, 1 + (len(values) < 100)))
    return grid


def _dendrogram_lines(linkage: np.ndarray) -> list[np.ndarray]:
    """The dendrogram's lines, each as [4, 2] of distances and rows. SciPy's `dendrogram` recurses, so is not used."""
    xs, ys, lines = [0.0] * (len(linkage) + 1), np.argsort(hierarchy.leaves_list(linkage)).tolist(), []
    for first, second, distance in ((int(a), int(b), d) for a, b, d, _ in linkage):
        xs.append(distance)
        ys.append((ys[first] + ys[second]) / 2)
        lines.append(
            np.array([(xs[first], ys[first]), (distance, ys[first]), (distance, ys[second]), (xs[second], ys[second])])
        )
    return lines


def _label_rows(page: Page, grid: Grid, labels: Labels) -> None:
    size, room = _font_size(grid.height, labels), _label_width(labels) - 8
    for place, name in labels:
        page.text(grid.x + grid.width + 8, grid.y + (place + 0.5) / len(grid.values) * grid.height, name, size, room)


def _label_columns(page: Page, grid: Grid, labels: Labels) -> None:
    size, margin = _font_size(grid.width, labels), _label_width(labels)
    top = page.add_space(margin)
    for place, name in labels:
        page.text(grid.x + (place + 0.5) / grid.values.shape[1] * grid.width, top, name, size, margin - 8, 1, up=True)


def _distance_limit(linkage: np.ndarray) -> float:
    """The end of the scale of distances. It is capped so that one outlying group does not flatten all others."""
    return float(min(linkage[-1, 2], 3 * np.median(linkage[:, 2])) or linkage[-1, 2] or 1)


def _label_width(labels: Labels) -> int:
    return int(min(max(width_of(name, NOTE) for _, name in labels), 180)) + 12


def _font_size(length: int, labels: Labels) -> int:
    return int(min(NOTE, 0.85 * length / len(labels)))
