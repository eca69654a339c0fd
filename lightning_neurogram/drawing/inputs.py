"""Input profiles, drawn as the images or spectrograms that they are."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_neurogram.drawing.compose import WIDTH, largest
from lightning_neurogram.drawing.page import LABEL_SIZE, Page
from lightning_neurogram.drawing.sheet import diverging
from lightning_neurogram.profiles.results import Spectrogram


def input_gallery(
    title: str,
    subtitle: str,
    corner: str,
    labels: Sequence[tuple[str, str]],
    naps: np.ndarray,
    spectrogram: Spectrogram | None = None,
) -> Figure:
    """One panel for each group's [channels, *positions] profile, over its name and note."""
    columns = max(math.ceil(math.sqrt(len(naps))), 2)
    left, below = (12, 44) if spectrogram is None else (84, 70)
    width = WIDTH if spectrogram is None else max(WIDTH, left + 12 + 170 * columns)
    pitch, limit = (width - left - 12) // columns, largest(naps) or 1
    page = Page(title, corner, 150 + math.ceil(len(naps) / columns) * (pitch + below), subtitle, width)
    for number, ((name, note), nap) in enumerate(zip(labels, naps, strict=True)):
        x, y = left + number % columns * pitch, 84 + number // columns * (pitch + below)
        axes = page.axes(x + 5, y, pitch - 10, pitch - 10)
        if spectrogram is None:
            _panel(axes, nap / limit)
        else:
            spectrogram_panel(axes, nap / limit, spectrogram, leftmost=number % columns == 0)
        y += pitch + below - 44
        page.text(x + pitch / 2, y + 6, name, LABEL_SIZE + 2, pitch - 6, ha="center")
        page.text(x + pitch / 2, y + 28, note, LABEL_SIZE - 2, pitch - 6, ha="center", color="0.35")
    if spectrogram is not None:
        units = [
            "up: Hz" if spectrogram.band_hz else "up: bands",
            "across: ms from the centre" * bool(spectrogram.step_ms and naps.ndim > 2),
        ]
        page.text(340, page.height - 48, "; ".join(filter(None, units)), LABEL_SIZE, width - 350, color="0.35")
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


def spectrogram_panel(axes: Axes, nap: np.ndarray, meaning: Spectrogram, leftmost: bool) -> None:
    is_one_frame = nap.size == max(nap.shape)
    bands = nap.reshape(-1, 1 if is_one_frame else nap.shape[-1])
    window_ms = 0 if is_one_frame else (meaning.step_ms or 0) * bands.shape[1]
    half = (window_ms or 1) / 2
    extent = (-half, half, -0.5, len(bands) - 0.5)
    axes.imshow(diverging(np.nan_to_num(bands)), origin="lower", aspect="auto", interpolation="nearest", extent=extent)
    tick = float(f"{0.6 * half:.1g}")
    axes.set(xticks=[-tick, 0, tick] if window_ms else [], yticks=[])
    if meaning.band_hz and len(meaning.band_hz) == len(bands):
        marked = [hz for hz in (500, 1000, 2000, 4000, 7000, 16000) if meaning.band_hz[0] <= hz <= meaning.band_hz[-1]]
        axes.set_yticks(np.interp(marked, meaning.band_hz, range(len(bands))), [str(hz) * leftmost for hz in marked])


def _is_colour(nap: np.ndarray) -> bool:
    return nap.ndim == 3 and len(nap) == 3


def _rgb(nap: np.ndarray) -> np.ndarray:
    if _is_colour(nap):
        return (nap.transpose(1, 2, 0).clip(-1, 1) + 1) / 2
    return diverging(nap.reshape(-1, *nap.shape[-2:]).mean(0))
