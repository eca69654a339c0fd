"""Paints a sheet into an image with a palette. At one byte a pixel, it is quick to make, encode and animate."""

import io
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from lightning_neurogram.drawing import sheet as marks
from lightning_neurogram.drawing.fonts import drawable, font
from lightning_neurogram.drawing.palette import PURPLE, SERIES, diverging
from lightning_neurogram.layouts.interpolation import Interpolator

# The palette has 127 colours from blue to red, then 48 greys, then the named colours.
_COLOURS, _GREYS = 127, 48
_NAMED = [PURPLE, *SERIES]
_RGB = np.r_[diverging(np.linspace(-1, 1, _COLOURS)), np.linspace(0, 1, _GREYS)[:, None].repeat(3, 1)]
_PALETTE = np.r_[(_RGB * 255).round(), _NAMED].astype(np.uint8).tobytes()
_LIGHTNESS = np.r_[_RGB @ [0.3, 0.59, 0.11], [0.3] * len(_NAMED)].astype(np.float32)


def paint(sheet: marks.Sheet) -> Image.Image:
    canvas = np.full((sheet.height, sheet.width), _index(1.0), np.uint8)
    painters: dict[tuple, _MapPainter] = {}
    for mark in sheet.marks:
        match mark:
            case marks.Text():
                _paint_text(canvas, mark)
            case marks.Box():
                _paint_box(canvas, mark)
            case marks.Grid(x, y, width, height, values, greys):
                cells = Image.fromarray(values.astype(np.float32)).resize((width, height), Image.Resampling.BOX)
                canvas[y : y + height, x : x + width] = _indices(np.asarray(cells), greys)
            case marks.Dots():
                _paint_dots(canvas, mark)
            case marks.Map():
                if (key := (id(mark.layout), mark.size, mark.dots)) not in painters:
                    painters[key] = _MapPainter(mark)
                painters[key].paint(canvas, mark)
    image = Image.fromarray(canvas)
    image.putpalette(_PALETTE)
    for line in (mark for mark in sheet.marks if isinstance(mark, marks.Line)):
        ImageDraw.Draw(image).line(line.points.ravel().tolist(), _index(line.colour), line.width)
    for photo in (mark for mark in sheet.marks if isinstance(mark, marks.Photo)):
        image = image.convert("RGB") if image.mode == "P" else image
        _paste(image, photo)
    return image


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def gif(frames: Iterable[Image.Image], milliseconds: list[int]) -> bytes:
    buffer = io.BytesIO()
    first, *rest = frames
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0, optimize=False)
    return buffer.getvalue()


class _MapPainter:
    """Paints maps of one layout and size, which share their interpolation and their outline."""

    def __init__(self, mark: marks.Map) -> None:
        self.interpolate = Interpolator(mark.layout, mark.size, marks.MAP_MARGIN, mark.dots, is_round=True)
        beyond = self.interpolate.beyond_edge
        self.inside = beyond < -0.25
        self.edge = np.divmod(np.flatnonzero(~self.inside & (beyond < 1.5)), mark.size)
        self.opacity = (1.5 - beyond[self.edge]).clip(0, 1)
        self._outlines: dict[tuple[int, bool], np.ndarray] = {}

    def paint(self, canvas: np.ndarray, mark: marks.Map) -> None:
        tile = canvas[mark.y : mark.y + mark.size, mark.x : mark.x + mark.size]
        if (key := (tile[0, 0], mark.is_faint)) not in self._outlines:
            self._outlines[key] = _blended(tile[0, 0], self.opacity * (0.3 if mark.is_faint else 1), marks.OUTLINE_GREY)
        if mark.values is not None:
            half, middle = _scale(greys=False)
            levels = self.interpolate(mark.values.clip(-1, 1) * (half * mark.strength))
            levels += middle
            np.copyto(tile, levels.astype(np.uint8), where=self.inside)
        tile[self.edge] = self._outlines[key]


def _index(colour: marks.Colour) -> int:
    if isinstance(colour, tuple):
        return _COLOURS + _GREYS + _NAMED.index(colour)
    return _COLOURS + round(colour * (_GREYS - 1))


def _scale(greys: bool) -> tuple[float, float]:
    """The factor and the offset that turn a value in [-1, 1] into its palette index, after rounding down."""
    first, levels = (_COLOURS, _GREYS) if greys else (0, _COLOURS)
    return (levels - 1) / 2, first + levels / 2


def _indices(values: np.ndarray, greys: bool) -> np.ndarray:
    half, middle = _scale(greys)
    return (values.clip(-1, 1) * half + middle).astype(np.uint8)


def _blended(background: int, opacity: np.ndarray, grey: float) -> np.ndarray:
    """The palette's greys for drawing `grey` over a `background` index, with each pixel's `opacity`."""
    lightness = _LIGHTNESS[background]
    return _indices(2 * (lightness + (grey - lightness) * opacity) - 1, greys=True)


def _paint_box(canvas: np.ndarray, box: marks.Box) -> None:
    area, colour = canvas[box.y : box.y + box.height, box.x : box.x + box.width], _index(box.colour)
    if box.frame:
        area[: box.frame] = area[-box.frame :] = area[:, : box.frame] = area[:, -box.frame :] = colour
    else:
        area[:] = colour


def _paint_dots(canvas: np.ndarray, dots: marks.Dots) -> None:
    reach = int(dots.radius)
    offsets = np.argwhere(np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= dots.radius) - reach
    x, y = (dots.points.astype(int)[:, None] + offsets).transpose(2, 0, 1)
    shades = dots.colour
    colours = _indices(shades[:, None], False) if isinstance(shades, np.ndarray) else _index(shades)
    canvas[y.clip(0, len(canvas) - 1), x.clip(0, canvas.shape[1] - 1)] = colours


def _paste(image: Image.Image, photo: marks.Photo) -> None:
    box = (photo.x, photo.y, photo.x + photo.width, photo.y + photo.height)
    resampling = Image.Resampling.BILINEAR if photo.backdrop else Image.Resampling.BOX
    picture = Image.fromarray(photo.pixels).resize((photo.width, photo.height), resampling)
    image.paste(ImageChops.multiply(image.crop(box), picture) if photo.backdrop else picture, box)


def _paint_text(canvas: np.ndarray, mark: marks.Text) -> None:
    background = canvas[min(round(mark.y), len(canvas) - 1), min(round(mark.x), canvas.shape[1] - 1)]
    pixels, is_covered = _rendered_text(mark.text, mark.size, mark.grey, mark.upwards, background)
    across, down = (0.5, 1 - mark.align) if mark.upwards else (mark.align, 0.5)
    x, y = max(round(mark.x - across * pixels.shape[1]), 0), max(round(mark.y - down * len(pixels)), 0)
    area = canvas[y : y + len(pixels), x : x + pixels.shape[1]]
    shown = np.s_[: len(area), : area.shape[1]]
    np.copyto(area, pixels[shown], where=is_covered[shown])


@lru_cache(maxsize=2048)
def _rendered_text(text: str, size: int, grey: float, upwards: bool, background: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the text as palette indices, and a mask of the pixels that it covers."""
    text, path = drawable(text)
    face = font(path, size)
    image = Image.new("L", (int(face.getlength(text)) + 2, round(size * 1.4)))
    ImageDraw.Draw(image).text((1, image.height / 2), text, 255, face, anchor="lm")
    opacity = np.rot90(np.asarray(image, np.float32) / 255, upwards)
    return _blended(background, opacity, grey), opacity > 0
