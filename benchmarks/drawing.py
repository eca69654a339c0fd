"""How many times as fast labelled maps become a PNG as with `griddata` and matplotlib."""

import io
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure as Canvas
from scipy.interpolate import griddata

from benchmarks.figure import Figure
from benchmarks.inputs import activity
from benchmarks.settings import Settings
from benchmarks.timing import in_turns
from lightning_neurogram import compute_layout
from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.views.outputs import image_bytes


def figures(settings: Settings) -> Iterator[Figure]:
    for groups, units in ((10, 128), (10, 2048), (36, 512)):
        values = activity(groups, units, settings.seed)
        values -= values.mean(0)
        layout, rng = compute_layout(values), np.random.default_rng(settings.seed)
        ours, theirs = in_turns(*(partial(_anew, draw, values, layout, rng) for draw in (_ours, _plainly)), rounds=9)
        yield Figure(f"{groups} maps of {units:,} units", ours, "`griddata`, matplotlib", theirs / ours, least=20)


def _anew(draw, values: np.ndarray, layout: np.ndarray, rng: np.random.Generator) -> None:
    """As from one snapshot to the next: the units change places, and the notes their numbers."""
    draw(values, rng.permutation(layout), [f"n=200 \u00b1{error}%" for error in rng.integers(100, size=len(values))])


def _ours(values: np.ndarray, layout: np.ndarray, notes: list[str]) -> bytes:
    page, limit = MapPage("layer", "by label", "step 100"), abs(values).max()
    page.gallery([Cell(layout, row, limit, str(group), notes[group]) for group, row in enumerate(values)])
    page.colour_bar(limit, "activation")
    return image_bytes(page.finish())


def _plainly(values: np.ndarray, layout: np.ndarray, notes: list[str]) -> bytes:
    """At the thesis's 100 x 100 pixels a map, which is fewer than ours have."""
    figure, limit, pixels = Canvas((len(values), 1.6), dpi=100), abs(values).max(), np.mgrid[0:1:100j, 0:1:100j]
    panels = figure.subplots(1, len(values))
    for group, (axes, row) in enumerate(zip(panels, values, strict=True)):
        image = axes.imshow(griddata(layout, row, tuple(pixels)), cmap="bwr", vmin=-limit, vmax=limit)
        axes.set_title(f"{group}\n{notes[group]}", fontsize=8)
        axes.set_axis_off()
    figure.colorbar(image, ax=panels)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
