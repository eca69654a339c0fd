"""Input profiles, drawn as the images that they are."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_neurogram.drawing.charts import LABEL_SIZE, Page
from lightning_neurogram.drawing.compose import WIDTH, largest
from lightning_neurogram.drawing.sheet import diverging


def input_gallery(
    title: str, subtitle: str, corner: str, labels: Sequence[tuple[str, str]], naps: np.ndarray
) -> Figure:
    """One panel for each group's [channels, *positions] profile, over its name and note."""
    columns = max(math.ceil(math.sqrt(len(naps))), 2)
    pitch, limit = (WIDTH - 24) // columns, largest(naps) or 1
    rows = math.ceil(len(naps) / columns)
    page = Page(title, corner, 150 + rows * (pitch + 44), subtitle)
    for number, ((name, note), nap) in enumerate(zip(labels, naps, strict=True)):
        x, y = 12 + number % columns * pitch, 84 + number // columns * (pitch + 44)
        _panel(page.axes(x + 5, y, pitch - 10, pitch - 10), nap / limit)
        page.text(x + pitch / 2, y + pitch + 6, name, LABEL_SIZE + 2, pitch - 6, ha="center")
        page.text(x + pitch / 2, y + pitch + 28, note, LABEL_SIZE - 2, pitch - 6, ha="center", color="0.35")
    bar = page.axes(104, page.height - 56, 170, 16)
    ramp = np.linspace(-1, 1, 128)[None]
    bar.imshow(_rgb(np.stack([ramp] * (3 if _is_colour(naps[0]) else 1))), aspect="auto", extent=(-1, 1, 0, 1))
    bar.set(yticks=[], xticks=[-1, 1], xticklabels=[f"-{limit:.3g}", f"+{limit:.3g}"])
    return page.figure


def _panel(axes: Axes, nap: np.ndarray) -> None:
    axes.set(xticks=[], yticks=[])
    if np.isnan(nap).any():
        return
    if nap.ndim > 2:
        axes.imshow(_rgb(nap), interpolation="nearest")
    elif len(nap) <= 3:
        axes.plot(nap.T, linewidth=1)
        axes.set_ylim(-1, 1)
    else:  # Channels over time, such as a spectrogram.
        axes.imshow(diverging(nap), origin="lower", aspect="auto", interpolation="nearest")


def _is_colour(nap: np.ndarray) -> bool:
    return nap.ndim == 3 and len(nap) == 3


def _rgb(nap: np.ndarray) -> np.ndarray:
    if _is_colour(nap):
        return (nap.transpose(1, 2, 0).clip(-1, 1) + 1) / 2
    return diverging(nap.reshape(-1, *nap.shape[-2:]).mean(0))
