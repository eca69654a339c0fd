"""The figures of Sim's paper."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from lightning_neurogram.drawing.compose import WIDTH
from lightning_neurogram.drawing.fonts import fitted
from lightning_neurogram.drawing.page import LABEL_SIZE, Page
from lightning_neurogram.drawing.vector import ACCENT, as_text

_TOP, _SIDE = 84, 620
_REGION_PIXELS, _MARGIN = 200, 0.05


def bars(title: str, corner: str, subtitle: str, names: Sequence[str], lengths: np.ndarray) -> Figure:
    line = 26 if len(names) <= 20 else 18
    page = Page(title, corner, _TOP + line * len(names) + 50, subtitle)
    axes = page.axes(170, _TOP, WIDTH - 200, line * len(names))
    axes.barh(range(len(names)), lengths, color="0.45")
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    for row, name in enumerate(names):
        page.text(162, _TOP + (row + 0.5) * line, name, min(line - 3, LABEL_SIZE), 150, ha="right")
    return page.figure


def distribution_profiles(corner: str, names: Sequence[str], profiles: np.ndarray) -> Figure:
    """`profiles` is [groups, sorted units, layers]."""
    columns = math.ceil(math.sqrt(len(names)))
    pitch, highest = (WIDTH - 24) // max(columns, 3), float(np.quantile(profiles, 0.99)) or 1
    height = _TOP + math.ceil(len(names) / columns) * (pitch + 24) + 70
    page = Page("Activity distribution", corner, height, "across: layers; up: their units, sorted by sensitivity")
    for number, (name, profile) in enumerate(zip(names, profiles, strict=True)):
        x, y = 12 + number % columns * pitch, _TOP + number // columns * (pitch + 24)
        axes = _bare(page.axes(x + 5, y, pitch - 10, pitch - 10))
        image = axes.imshow(profile, origin="lower", aspect="auto", interpolation="nearest", vmin=0, vmax=highest)
        page.text(x + pitch / 2, y + pitch + 4, name, LABEL_SIZE, pitch - 6, ha="center")
    page.colour_bar(image, "sensitivity")
    return page.figure


def entropy_scatter(corner: str, points: np.ndarray, entropy: np.ndarray) -> Figure:
    page = Page("Shared space", corner, _TOP + _SIDE + 80, f"{len(points)} units of all layers")
    lowest = min(np.floor(20 * np.quantile(entropy, 0.02)) / 20, 0.95)
    dots = _space(page).scatter(
        points[:, 0],
        points[:, 1],
        c=entropy,
        s=_dot(len(points), _SIDE),
        cmap="gray",
        vmin=lowest,
        vmax=1,
        edgecolors="0.6",
        lw=0.3,
    )
    page.colour_bar(dots, "entropy: 1 tells no group apart")
    return page.figure


def regions(corner: str, points: np.ndarray, sensitivity: np.ndarray, names: Sequence[str]) -> Figure:
    """Each place takes the group that the units around it favour most, and is paler the less they do."""
    cells = tuple(((points[:, ::-1] + _MARGIN) / (1 + 2 * _MARGIN) * _REGION_PIXELS).astype(int).T)
    width = _REGION_PIXELS * max(0.8 / math.sqrt(len(points)), 0.012)

    def around(values: np.ndarray) -> np.ndarray:
        grid = np.zeros((_REGION_PIXELS,) * 2)
        np.add.at(grid, cells, values)
        return ndimage.gaussian_filter(grid, width, mode="constant")

    density, favoured = around(np.ones(len(points))), np.unique(sensitivity.argmax(0))
    strengths = np.array([around(sensitivity[group]) for group in favoured])
    winner = np.where(density > 0.45 * np.median(density[cells]), strengths.argmax(0), -1)
    lead = strengths.max(0) / density.clip(min=1e-12) - sensitivity.mean()
    colours = colormaps["tab20"](winner % 20)
    colours[..., 3] = (winner >= 0) * (0.15 + 0.85 * (lead / (np.quantile(lead[winner >= 0], 0.9) or 1)).clip(0, 1))
    page = Page("Shared space", corner, _TOP + _SIDE + 20, "regions, named for the group that their units favour")
    axes = _space(page)
    axes.imshow(colours, origin="lower", extent=(-_MARGIN, 1 + _MARGIN) * 2, interpolation="bilinear")
    for number in np.unique(winner[winner >= 0]):
        patches, count = ndimage.label(winner == number)
        depth = ndimage.distance_transform_edt(np.pad(patches, 1))[1:-1, 1:-1]
        for middle in ndimage.maximum_position(depth, patches, range(1, count + 1)):
            if depth[middle] >= (3 if depth[middle] == depth.max() else 7):
                x, y = (np.array(middle[::-1]) + 0.5) / _REGION_PIXELS * (1 + 2 * _MARGIN) - _MARGIN
                text = fitted(names[favoured[number]], int(np.clip(12 + depth[middle], 15, 26)), 150)
                axes.text(x, y, **as_text(*text), ha="center", va="center")
    return page.figure


def projections(corner: str, by_layer: Mapping[str, np.ndarray]) -> Figure:
    columns, everything = max(math.ceil(math.sqrt(len(by_layer))), 2), np.concatenate(list(by_layer.values()))
    pitch = (WIDTH - 24) // columns
    page = Page(
        "Shared space", corner, _TOP + math.ceil(len(by_layer) / columns) * (pitch + 24) + 8, "each layer's units"
    )
    for number, (name, points) in enumerate(by_layer.items()):
        x, y = 12 + number % columns * pitch, _TOP + number // columns * (pitch + 24)
        axes = _bare(page.axes(x + 5, y, pitch - 10, pitch - 10))
        for shown, colour in ((everything, "0.88"), (points, ACCENT)):
            axes.scatter(shown[:, 0], shown[:, 1], s=_dot(len(everything), pitch), color=colour, lw=0, rasterized=True)
        page.text(x + pitch / 2, y + pitch + 4, name, LABEL_SIZE, pitch - 6, ha="center")
    return page.figure


def remains(title: str, layers: Sequence[str], amounts: Sequence[str], shares: np.ndarray) -> Figure:
    """A network for each amount, its input at the bottom, with each layer as wide as its share of `shares`."""
    line, left = 34 if len(layers) <= 12 else 20, 190
    page = Page(title, "", _TOP + line * len(layers) + 50, "a column for each share of units removed")
    axes = page.axes(left, _TOP, WIDTH - left - 12, line * len(layers))
    rows, columns = np.indices(shares.shape).reshape(2, -1)
    for widths, colour in ((np.ones(shares.size), "0.9"), (shares.ravel(), ACCENT)):
        axes.barh(rows, 0.9 * widths, 0.7, columns - 0.45 * widths, color=colour)
    axes.set(xlim=(-0.5, len(amounts) - 0.5), ylim=(-0.5, len(layers) - 0.5), yticks=[], frame_on=False)
    axes.set_xticks(range(len(amounts)), amounts)
    for row, name in enumerate(reversed(layers)):
        page.text(left - 8, _TOP + (row + 0.5) * line, name, min(line - 3, LABEL_SIZE), left - 20, ha="right")
    return page.figure


def _space(page: Page) -> Axes:
    axes = page.axes((WIDTH - _SIDE) / 2, _TOP, _SIDE, _SIDE)
    axes.set(xlim=(-_MARGIN, 1 + _MARGIN), ylim=(-_MARGIN, 1 + _MARGIN), autoscale_on=False)
    axes.set_axis_off()
    return axes


def _bare(axes: Axes) -> Axes:
    axes.set_axis_off()  # Ticks, even hidden ones, are most of what an axes costs.
    return axes


def _dot(count: int, side: float) -> float:
    return float(np.clip(0.2 * side**2 / count, 1, 120))
