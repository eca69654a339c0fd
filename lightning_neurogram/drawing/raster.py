"""Paints a sheet into a palette image: one byte a pixel, so it is quick to make, to encode and to animate."""

import io
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from lightning_neurogram.drawing.fonts import drawable, font
from lightning_neurogram.drawing.sheet import (
    MAP_MARGIN,
    OUTLINE_GREY,
    PURPLE,
    SERIES,
    Box,
    Grid,
    Line,
    Map,
    Photo,
    Sheet,
    Text,
    diverging,
)
from lightning_neurogram.layouts.interpolation import Interpolator

_COLOURS, _GREYS = 127, 48
_PURPLE = _COLOURS + _GREYS
_RGB = np.r_[diverging(np.linspace(-1, 1, _COLOURS)), np.linspace(0, 1, _GREYS)[:, None].repeat(3, 1)]
_PALETTE = np.r_[(_RGB * 255).round(), [PURPLE, *SERIES]].astype(np.uint8).tobytes()
_LIGHTNESS = np.r_[np.ones(_COLOURS), np.linspace(0, 1, _GREYS), 0.3].astype(np.float32)


def paint(sheet: Sheet) -> Image.Image:
    canvas = np.full((sheet.height, sheet.width), _PURPLE - 1, np.uint8)
    stencils: dict[tuple, _Stencil] = {}
    for mark in sheet.marks:
        if isinstance(mark, Text):
            _paint_text(canvas, mark)
        elif isinstance(mark, Box):
            _paint_box(canvas, mark)
        elif isinstance(mark, Grid):
            cells = Image.fromarray(_indices(mark.values, mark.greys)).resize(
                (mark.width, mark.height), Image.Resampling.NEAREST
            )
            canvas[mark.y : mark.y + mark.height, mark.x : mark.x + mark.width] = np.asarray(cells)
        elif isinstance(mark, Map):
            key = (id(mark.layout), mark.size, mark.dots)
            if key not in stencils:
                stencils[key] = _Stencil(mark)
            stencils[key].paint(canvas, mark)
    image = Image.fromarray(canvas)
    image.putpalette(_PALETTE)
    for line in (mark for mark in sheet.marks if isinstance(mark, Line)):
        ImageDraw.Draw(image).line(line.points.ravel().tolist(), _PURPLE + 1 + line.colour, line.width)
    for photo in (mark for mark in sheet.marks if isinstance(mark, Photo)):
        image = image.convert("RGB") if image.mode == "P" else image
        image.paste(Image.fromarray(photo.pixels).resize((photo.size, photo.size)), (photo.x, photo.y))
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


class _Stencil:
    """What the maps of one layout and size have in common."""

    def __init__(self, mark: Map) -> None:
        self.interpolate = Interpolator(mark.layout, mark.size, MAP_MARGIN, mark.dots)
        beyond = self.interpolate.beyond_edge
        self.inside = beyond < -0.25
        self.edge = np.nonzero((beyond >= -0.25) & (beyond < 1.5))
        self.ink = (1.5 - beyond[self.edge]).clip(0, 1)

    def paint(self, canvas: np.ndarray, mark: Map) -> None:
        tile = canvas[mark.y : mark.y + mark.size, mark.x : mark.x + mark.size]
        if mark.values is not None:
            np.copyto(tile, _indices(self.interpolate(mark.values), mark.greys), where=self.inside)
        ink = self.ink * 0.3 if mark.faint else self.ink
        tile[self.edge] = _inked(tile[self.edge], ink, OUTLINE_GREY)
        if mark.marked is not None:
            radius = mark.marker_radius
            offsets = np.argwhere(np.hypot(*np.mgrid[-7:8, -7:8]) <= radius) - 7
            x, y = (mark.to_sheet(mark.layout[mark.marked]).astype(int)[:, None] + offsets).reshape(-1, 2).T
            canvas[y.clip(0, len(canvas) - 1), x.clip(0, canvas.shape[1] - 1)] = _PURPLE


def _indices(values: np.ndarray, greys: bool) -> np.ndarray:
    first, levels = (_COLOURS, _GREYS) if greys else (0, _COLOURS)
    half = (levels - 1) / 2
    return (values.clip(-1, 1) * half + (first + half + 0.5)).astype(np.uint8)


def _inked(pixels: np.ndarray, ink: np.ndarray, grey: float) -> np.ndarray:
    lightness = _LIGHTNESS[pixels]
    return ((lightness + (grey - lightness) * ink) * (_GREYS - 1) + (_COLOURS + 0.5)).astype(np.uint8)


def _paint_box(canvas: np.ndarray, box: Box) -> None:
    area = canvas[box.y : box.y + box.height, box.x : box.x + box.width]
    if box.grey is not None:
        area[:] = _COLOURS + round(box.grey * (_GREYS - 1))
    if box.frame:
        area[: box.frame] = area[-box.frame :] = area[:, : box.frame] = area[:, -box.frame :] = _PURPLE


def _paint_text(canvas: np.ndarray, mark: Text) -> None:
    ink = _ink(mark.text, mark.size)
    x, y = max(round(mark.x - mark.align * ink.shape[1]), 0), max(round(mark.y - len(ink) / 2), 0)
    area = canvas[y : y + len(ink), x : x + ink.shape[1]]
    ink = ink[: len(area), : area.shape[1]]
    np.copyto(area, _inked(area, ink, mark.grey), where=ink > 0)


@lru_cache(maxsize=2048)
def _ink(text: str, size: int) -> np.ndarray:
    text, path = drawable(text)
    face = font(path, size)
    image = Image.new("L", (int(face.getlength(text)) + 2, round(size * 1.4)))
    ImageDraw.Draw(image).text((1, image.height / 2), text, 255, face, anchor="lm")
    return np.asarray(image, np.float32) / 255
