"""Draws the figures of Sim's SCAN paper: sensitivities, the shared space, and what pruning leaves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.limits import entropy_floor
from lightning_neurogram.drawing.page import NOTE, PAD, WIDTH, Page
from lightning_neurogram.drawing.palette import PURPLE, SERIES
from lightning_neurogram.drawing.sheet import Box, Chart, Dots, Grid, Photo, Sheet

_SIDE = 620
_LEFT = (WIDTH - _SIDE) // 2
_REGION_PIXELS, _MARGIN = 200, 0.05


def distribution_profiles(corner: str, names: Sequence[str], profiles: np.ndarray) -> Sheet:
    """Draws a panel for each group of `profiles`, which is [groups, sorted units, layers]."""
    page = Page("Activity distribution", "across: layers; up: their units, sorted by sensitivity", corner)
    highest = float(np.quantile(profiles, 0.99)) or 1
    for (x, y, side), name, profile in zip(_panels(page, names, 3), names, profiles, strict=True):
        page.panel(Grid(x, y, side, side, profile[::-1] / highest, span=(-highest, highest), label=name))
    page.legend("0", f"{highest:.3g}", "sensitivity", low=0)
    return page.finish()


def entropy_scatter(corner: str, points: np.ndarray, entropy: np.ndarray) -> Sheet:
    page = Page("Shared space", f"{len(points)} units of all layers", corner)
    lowest = entropy_floor(entropy)
    places, radius = _placed(points, _LEFT, page.add_space(_SIDE), _SIDE), _radius(len(points), _SIDE)
    page.add(Dots(places, radius + 1, 0.7), Dots(places, radius, (entropy - 1) / (1 - lowest)))
    page.legend(f"{lowest:.3g}", "1", "entropy: 1 tells no group apart", high=0)
    draw = partial(axes.entropies, title="Shared space", points=points, entropy=entropy, lowest=lowest)
    return page.finish(Chart([draw], (6.6, 5.6)))


def regions(corner: str, points: np.ndarray, sensitivity: np.ndarray, names: Sequence[str]) -> Sheet:
    """Colours each pixel by the group that the nearby units are most sensitive to, and names the regions.

    The colour is paler where that group's sensitivity is close to the average. `sensitivity` is [groups, units].
    """
    favoured = np.unique(sensitivity.argmax(0))
    cells = tuple(_placed(points, 0, 0, _REGION_PIXELS).astype(int).T[::-1])
    density, *strengths = _smoothed(cells, np.r_[np.ones((1, len(points))), sensitivity[favoured]])
    winner = np.where(density > 0.45 * np.median(density[cells]), np.argmax(strengths, 0), -1)
    lead = np.max(strengths, 0) / density.clip(min=1e-12) - sensitivity.mean()
    strong = np.quantile(lead[winner >= 0], 0.9) or 1
    cover = (winner >= 0) * (0.15 + 0.6 * np.sqrt((lead / strong).clip(0, 1)))
    colours = np.array(SERIES)[5 * winner % len(SERIES)]
    page = Page("Shared space", "regions, named for the group that their units favour", corner)
    top, scale = page.add_space(_SIDE), _SIDE / _REGION_PIXELS
    pixels = (255 + cover[..., None] * (colours - 255)).astype(np.uint8)
    page.add(Photo(_LEFT, top, _SIDE, _SIDE, pixels, True))
    # Each name goes to the point of its region that is farthest from the border, if the region is wide enough.
    is_inner = ndimage.minimum_filter(winner, 2) == ndimage.maximum_filter(winner, 2)
    depth = ndimage.distance_transform_edt(np.pad(is_inner & (winner >= 0), 1))[1:-1, 1:-1]
    middles = [
        np.unravel_index(own[0][depth.flat[own[0]].argmax()], depth.shape)
        for own in ndimage.value_indices(ndimage.label(depth)[0].ravel(), ignore_value=0).values()
    ]
    named, labels = set(), []
    for at in sorted(middles, key=lambda at: -depth[at]):
        if depth[at] >= (7 if winner[at] in named else 3):
            named.add(winner[at])
            name, size = names[int(favoured[winner[at]])], int(np.clip(12 + depth[at], 15, 26))
            page.text(_LEFT + at[1] * scale, top + at[0] * scale, name, size, 150, align=0.5)
            down, across = np.divide(at, _REGION_PIXELS) * (1 + 2 * _MARGIN) - _MARGIN
            labels.append((across, 1 - down, name, 0.6 * size))
    draw = partial(axes.named_regions, title="Shared space", pixels=pixels, margin=_MARGIN, names=labels)
    return page.finish(Chart([draw], (6.6, 6.6)))


def projections(corner: str, by_layer: Mapping[str, np.ndarray]) -> Sheet:
    """Draws a panel for each layer, which shows where its units lie among all units."""
    page, everything = Page("Shared space", "each layer's units", corner), np.concatenate(list(by_layer.values()))
    for (x, y, side), points in zip(_panels(page, list(by_layer), 2), by_layer.values(), strict=True):
        radius = _radius(len(everything), side)
        page.add(Dots(_placed(everything, x, y, side), radius, 0.88), Dots(_placed(points, x, y, side), radius, PURPLE))
    panels = [partial(axes.some_units, title=name, points=own, everything=everything) for name, own in by_layer.items()]
    columns = math.ceil(math.sqrt(len(panels)))
    return page.finish(Chart(panels, (6.6, 6.9 * math.ceil(len(panels) / columns) / columns), columns))


def remains(title: str, layers: Sequence[str], amounts: Sequence[str], shares: np.ndarray) -> Sheet:
    """Draws a network for each amount, with its input at the bottom.

    `shares` is [layers, amounts]: how much of each layer is kept, which sets the width of its bar.
    """
    page, left, line = Page(title, "a column for each share of units removed"), 190, 34 if len(layers) <= 12 else 20
    pitch = (WIDTH - left - PAD) / len(amounts)
    middles = left + (np.arange(len(amounts)) + 0.5) * pitch
    for name, row in zip(layers[::-1], shares[::-1], strict=True):
        top = page.add_space(line)
        page.text(left - 8, top + line / 2, name, min(line - 3, NOTE), left - 20, align=1)
        for middle, share in zip(middles, row, strict=True):
            for width, colour in ((0.9 * pitch, 0.9), (max(0.9 * pitch * share, 1), PURPLE)):
                page.add(Box(round(middle - width / 2), top + line // 6, round(width), 2 * line // 3, colour))
    y = page.line(NOTE)
    for middle, amount in zip(middles, amounts, strict=True):
        page.text(middle, y, amount, NOTE, pitch - 4, 0.5, 0.2)
    draw = partial(axes.remains, title=title, layers=layers, amounts=amounts, shares=shares)
    return page.finish(Chart([draw], (6.6, 1.4 + 0.3 * len(layers))))


def _panels(page: Page, names: Sequence[str], fewest_columns: int) -> Iterator[tuple[int, int, int]]:
    """Adds a grid of labelled squares to the page, and yields the x, y and side of each."""
    columns = max(math.ceil(math.sqrt(len(names))), fewest_columns)
    pitch = page.inner // columns
    for number, name in enumerate(names):
        if not number % columns:
            top = page.add_space(pitch + 24)
        x = PAD + number % columns * pitch
        page.text(x + pitch / 2, top + pitch + 4, name, NOTE, pitch - 6, align=0.5)
        yield x + 5, top, pitch - 10


def _smoothed(cells: tuple[np.ndarray, ...], values: np.ndarray) -> np.ndarray:
    """Spreads each row of [rows, units] over the image with a Gaussian, and returns [rows, height, width].

    `cells` has the pixel row and the pixel column of each unit.
    """
    pixels, width = np.arange(_REGION_PIXELS), _REGION_PIXELS * max(0.8 / math.sqrt(values.shape[1]), 0.012)
    kernel = np.exp(np.maximum(-0.5 * ((pixels[:, None] - pixels) / width) ** 2, -20)).astype(np.float32)
    grids = np.zeros((_REGION_PIXELS, _REGION_PIXELS, len(values)), np.float32)
    np.add.at(grids, cells, values.T)
    return kernel @ np.ascontiguousarray(grids.transpose(2, 0, 1)) @ kernel


def _placed(points: np.ndarray, x: int, y: int, side: int) -> np.ndarray:
    return (np.c_[points[:, 0], 1 - points[:, 1]] + _MARGIN) / (1 + 2 * _MARGIN) * side + (x, y)


def _radius(count: int, side: float) -> float:
    return float(np.clip(0.3 * side / math.sqrt(count), 1, 8))
