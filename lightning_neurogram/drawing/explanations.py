"""Examples over their saliency, beside an optimised input."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_neurogram.drawing.inputs import spectrogram_panel
from lightning_neurogram.drawing.page import LABEL_SIZE, Page
from lightning_neurogram.profiles.explanation import Explanation

_PITCH, _LEFT, _TOP = 150, 80, 120


def explanation_figure(found: Explanation) -> Figure:
    columns = [*zip(found.inputs, found.saliency, strict=True), (found.optimised, None)]
    headings = [f"#{index}: {drive:.2g}" for index, drive in zip(found.indices, found.drives, strict=True)]
    subtitle = "example and its drive; below, its saliency" + "; Hz by ms" * (found.spectrogram is not None)
    page = Page(
        found.layer,
        f"{len(found.units)} units",
        _TOP + 2 * _PITCH + 70,
        subtitle,
        max(_LEFT + _PITCH * len(columns) + 12, 720),
    )
    for number, (pair, heading) in enumerate(
        zip(columns, [*headings, f"optimised: {found.optimised_drive:.2g}"], strict=True)
    ):
        x = _LEFT + number * _PITCH
        page.text(x + _PITCH / 2, _TOP - 20, heading, LABEL_SIZE, _PITCH - 6, ha="center")
        for row, array in enumerate(array for array in pair if array is not None):
            axes = page.axes(x + 5, _TOP + row * (_PITCH + 26), _PITCH - 10, _PITCH - 10)
            if found.spectrogram is None:
                _image(axes, array, is_saliency=bool(row))
            else:
                spectrogram_panel(axes, array / (abs(array).max() or 1), found.spectrogram, leftmost=not number)
    return page.figure


def _image(axes: Axes, array: np.ndarray, is_saliency: bool) -> None:
    axes.set(xticks=[], yticks=[])
    side = math.isqrt(array.size)
    array = array.reshape(1, side, side) if array.ndim == 1 and side**2 == array.size else np.atleast_2d(array)
    stretched = (array - array.min()) / (np.ptp(array) or 1)
    if array.ndim == 3 and len(array) == 3 and not is_saliency:
        axes.imshow(stretched.transpose(1, 2, 0))
    else:
        axes.imshow(
            stretched.reshape(-1, *array.shape[-2:]).mean(0), cmap="Reds" if is_saliency else "gray", aspect="auto"
        )
