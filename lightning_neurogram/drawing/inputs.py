"""Draws a model's inputs as images, spectrograms or text: their profiles, single examples and explanations."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.fonts import width_of
from lightning_neurogram.drawing.limits import largest
from lightning_neurogram.drawing.page import NOTE, PAD, SOFT, WIDTH, Page
from lightning_neurogram.drawing.palette import PURPLE, SERIES
from lightning_neurogram.drawing.sheet import Box, Chart, Grid, Line, Photo, Sheet
from lightning_neurogram.results.example_table import Preview
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.finding import Place
from lightning_neurogram.results.profiles import Spectrogram

_AXIS_ROOM = 64
_PITCH = 150
_MARKED_HZ = (500, 1000, 2000, 4000, 7000, 16000)


def input_gallery(
    title: str,
    subtitle: str,
    corner: str,
    labels: Sequence[tuple[str, str]],
    naps: np.ndarray,
    limit: float,
    spectrogram: Spectrogram | None = None,
) -> Sheet:
    """Draws a panel for each group's [channels, *positions] profile. `labels` has each one's name and note."""
    columns = max(math.ceil(math.sqrt(len(naps))), 2)
    left = PAD if spectrogram is None else PAD + _AXIS_ROOM
    page = Page(title, subtitle, corner, WIDTH if spectrogram is None else max(WIDTH, left + PAD + 170 * columns))
    pitch = (page.sheet.width - left - PAD) // columns
    for number, ((name, note), nap) in enumerate(zip(labels, naps, strict=True)):
        if not number % columns:
            top = page.add_space(pitch - 8 + 26 * (spectrogram is not None))
            name_y, note_y = page.line(NOTE + 2), page.line(NOTE)
        x = left + number % columns * pitch
        if spectrogram is None:
            _profile(page, x + 5, top, pitch - 10, nap, limit)
        else:
            _spectrogram(page, x + 5, top, pitch - 10, nap, limit, spectrogram, leftmost=not number % columns)
        page.text(x + pitch / 2, name_y, name, NOTE + 2, pitch - 6, align=0.5)
        page.text(x + pitch / 2, note_y - 4, note, NOTE - 2, pitch - 6, align=0.5, grey=SOFT)
    meaning = ""
    if spectrogram is not None:
        meaning = "up: Hz" if spectrogram.band_hz else "up: bands"
        meaning += "; across: ms from the centre" * bool(spectrogram.step_ms and naps.ndim > 2)
    page.colour_bar(limit, meaning, greys=_is_colour(naps[0]))
    return page.finish()


def input_chart(title: str, nap: np.ndarray, limit: float, spectrogram: Spectrogram | None, caption: str) -> Chart:
    """Draws one group's profile on axes. A colour image is shown as the mean of its channels."""
    picture = as_picture(nap, spectrogram is not None)
    draw = partial(
        axes.matrix, title=title, values=picture.mean(0) if picture.ndim == 3 else picture, rows=[], columns=None,
        labels=(caption.partition(":")[0], "profile"), colours=(-1, 1), limits=(-limit, limit),
    )  # fmt: skip
    return Chart([draw], (4.8, 4))


def preview_chart(titles: Sequence[str], previews: Sequence[Preview]) -> Chart:
    panels = [partial(axes.preview, title=title, content=one) for title, one in zip(titles, previews, strict=True)]
    if isinstance(previews[0], str):
        return Chart(panels, (7.5, len(panels) * (0.5 + 0.16 * (max(map(len, previews)) // 100 + 1))))
    height = min(max(one.shape[0] / one.shape[1] for one in previews if not isinstance(one, str)), 1)
    columns = min(6 if height > 0.5 else 3, len(panels))
    width = 1.6 if height > 0.5 else 3.2
    return Chart(panels, (width * columns, (width * height + 0.6) * math.ceil(len(panels) / columns)), columns)


def explanation_sheet(found: Explanation) -> Sheet:
    """Draws the examples and the optimised input in a row, and each example's saliency below it."""
    if found.optimised is None:
        return _token_explanation(found)
    headings = [f"#{index}: {drive:.3g}" for index, drive in zip(found.indices, found.drives, strict=True)]
    headings.append(f"best: {found.optimised_drive:.3g}")
    left = PAD if found.spectrogram is None else PAD + _AXIS_ROOM
    subtitle = "example and its drive; below, its saliency; best: an optimised input" + "; Hz by ms" * (
        found.spectrogram is not None
    )
    page = Page(found.layer, subtitle, _units(found), max(left + _PITCH * len(headings) + PAD, WIDTH))
    y = page.line(NOTE)
    for number, heading in enumerate(headings):
        page.text(left + (number + 0.5) * _PITCH, y, heading, NOTE, _PITCH - 6, align=0.5)
    for arrays, is_saliency in (([*found.inputs, found.optimised], False), (list(found.saliency), True)):
        top = page.add_space(_PITCH + 26 * (found.spectrogram is not None))
        for number, array in enumerate(arrays):
            box = left + number * _PITCH + 5, top, _PITCH - 10
            if found.spectrogram is None:
                _example(page, *box, array, is_saliency)
            else:
                _spectrogram(page, *box, array, largest(array) or 1, found.spectrogram, leftmost=not number)
    return page.finish()


def _token_explanation(found: Explanation) -> Sheet:
    """Draws a line of tokens for each example. The more a token activates the units, the redder it is."""
    widths = [[max(round(width_of(token, NOTE)) + 4, 8) for token in tokens] for tokens in found.tokens or ()]
    left, limit = PAD + _PITCH, largest(found.saliency) or 1
    width = max(left + max(map(sum, widths), default=0) + PAD, WIDTH)
    has_tokens = any(np.ptp(drives[: len(own)]) for drives, own in zip(found.saliency, widths, strict=True))
    meaning = "red tokens drive the units" if has_tokens else "the layer has one value for all of its tokens"
    page = Page(found.layer, f"example and its drive; {meaning}", _units(found), width)
    for row, tokens in enumerate(found.tokens or ()):
        top, x = page.add_space(2 * NOTE), left
        page.text(PAD, top + NOTE - 2, f"#{found.indices[row]}: {found.drives[row]:.3g}", NOTE, _PITCH - 6, grey=SOFT)
        for token, room, drive in zip(tokens, widths[row], found.saliency[row], strict=False):
            page.add(Grid(x, top, room, 2 * NOTE - 4, np.full((1, 1), 0.45 * has_tokens * drive / limit)))
            page.text(x + room / 2, top + NOTE - 2, token, NOTE, room + 4, align=0.5)
            x += room
    return page.finish()


def _units(found: Explanation) -> str:
    return f"unit {found.units[0]}" if len(found.units) == 1 else f"{len(found.units)} units"


def place_in_input(title: str, corner: str, place: Place) -> Sheet:
    """Draws the outline of an input along its two longest axes, with `place` marked in it."""
    page = Page(title, f"purple: {place} of an input of {' x '.join(map(str, place.shape))}", corner)
    longest = sorted(np.argsort(place.shape, kind="stable")[-2:].tolist())
    shape, start, stop = (  # An input with one axis is drawn as a single row.
        [first, *(ends[axis] for axis in longest)][-2:]
        for first, ends in ((1, place.shape), (0, place.start), (1, place.stop))
    )
    height = 320 if min(shape) > 1 else 60
    width = int(np.clip(height * shape[1] / shape[0], 160, page.inner))
    left, top = (page.sheet.width - width) // 2, page.add_space(height + 8)
    scales = (height / shape[0], width / shape[1])
    (y, x), (bottom, right) = (
        [round(end * scale) for end, scale in zip(ends, scales, strict=True)] for ends in (start, stop)
    )
    page.add(Box(left, top, width, height, 0.92), Box(left + x, top + y, max(right - x, 3), max(bottom - y, 3), PURPLE))
    page.add(Box(left, top, width, height, SOFT, frame=2))
    return page.finish()


def as_picture(nap: np.ndarray, is_spectrogram: bool) -> np.ndarray:
    """Converts [channels, *positions] to [height, width], top row first, or to [3, height, width] if it is RGB."""
    if is_spectrogram:
        return nap.reshape(-1, 1 if nap.size == max(nap.shape) else nap.shape[-1])[::-1]
    if nap.ndim == 2:  # Channels over time.
        return nap[::-1]
    return nap if _is_colour(nap) else nap.reshape(-1, *nap.shape[-2:]).mean(0)


def _profile(page: Page, x: int, y: int, side: int, nap: np.ndarray, limit: float) -> None:
    if np.isnan(nap).any():
        page.panel(Grid(x, y, side, side, np.zeros((1, 1))))
    elif _is_colour(nap):
        page.panel(Photo(x, y, side, side, _as_rgb((nap / limit + 1) / 2)))
    elif nap.ndim > 2 or len(nap) > 3:
        page.panel(Grid(x, y, side, side, as_picture(nap, is_spectrogram=False) / limit, span=(-limit, limit)))
    else:
        page.panel(Grid(x, y, side, side, np.zeros((1, 1))))
        for signal, colour in zip(nap / limit, SERIES[2::4], strict=False):
            page.add(Line(np.c_[np.linspace(x, x + side, len(signal)), y + (1 - signal) * side / 2], colour, 1))


def _example(page: Page, x: int, y: int, side: int, array: np.ndarray, is_saliency: bool) -> None:
    root = math.isqrt(array.size)
    array = array.reshape(1, root, root) if array.ndim == 1 and root**2 == array.size else np.atleast_2d(array)
    stretched = (array - array.min()) / (np.ptp(array) or 1)
    if _is_colour(array) and not is_saliency:
        page.panel(Photo(x, y, side, side, _as_rgb(stretched)))
    else:
        plane = stretched.reshape(-1, *array.shape[-2:]).mean(0)
        page.panel(Grid(x, y, side, side, plane if is_saliency else 2 * plane - 1, greys=not is_saliency))


def _spectrogram(
    page: Page, x: int, y: int, side: int, nap: np.ndarray, limit: float, meaning: Spectrogram, leftmost: bool
) -> None:
    bands = as_picture(nap, is_spectrogram=True)
    page.panel(Grid(x, y, side, side, np.nan_to_num(bands) / limit, span=(-limit, limit)))
    if meaning.step_ms and bands.shape[1] > 1:
        window_ms = meaning.step_ms * bands.shape[1]
        for ms in float(f"{0.3 * window_ms:.1g}") * np.array([-1, 0, 1]):
            at = x + side * (0.5 + ms / window_ms)
            page.add(Box(round(at), y + side, 1, 5, SOFT))
            page.text(at, y + side + 16, f"{ms:g}", NOTE - 2, side / 3, 0.5, 0.2)
    if meaning.band_hz and len(meaning.band_hz) == len(bands):
        for hz in (hz for hz in _MARKED_HZ if meaning.band_hz[0] <= hz <= meaning.band_hz[-1]):
            at = y + side * (1 - (np.interp(hz, meaning.band_hz, range(len(bands))) + 0.5) / len(bands))
            page.add(Box(x - 5, round(at), 5, 1, SOFT))
            page.text(x - 8, at, str(hz) * leftmost, NOTE - 2, _AXIS_ROOM, 1, 0.2)


def _is_colour(array: np.ndarray) -> bool:
    return array.ndim == 3 and len(array) == 3


def _as_rgb(image: np.ndarray) -> np.ndarray:
    """Converts [3, height, width] in [0, 1] to uint8 [height, width, 3]."""
    return np.ascontiguousarray((image.transpose(1, 2, 0).clip(0, 1) * 255).round(), np.uint8)
