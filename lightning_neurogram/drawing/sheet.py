"""A picture as a list of marks, which `raster` paints fast and `vector` draws for print. Units are pixels, y down."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Colour = float | tuple[int, int, int]  # A grey from 0 (black) to 1; PURPLE; or one of SERIES.

PURPLE = (142, 36, 170)
SERIES = [  # Paul Tol's rainbow, which is ordered and suits colour-blind readers.
    (136, 46, 114), (174, 118, 163), (25, 101, 176), (82, 137, 199), (123, 175, 222), (78, 178, 101),
    (144, 201, 135), (246, 193, 65), (241, 147, 45), (232, 96, 28), (220, 5, 12), (114, 25, 14),
]  # fmt: skip
OUTLINE_GREY = 0.35
MAP_MARGIN = 2


class Text(NamedTuple):
    """The middle of the line goes through (x, y). `align` says with which part: 0 its start, 1 its end."""

    x: float
    y: float
    text: str
    size: int
    align: float = 0
    grey: float = 0
    upwards: bool = False


class Box(NamedTuple):
    """Filled, or else a frame of that width."""

    x: int
    y: int
    width: int
    height: int
    colour: Colour
    frame: int = 0


class Map(NamedTuple):
    """`values` run from -1 (blue, or black if `greys`) to 1 (red, or white). None draws the outline alone."""

    x: int
    y: int
    size: int
    layout: np.ndarray
    values: np.ndarray | None
    greys: bool = False
    dots: bool = False
    faint: bool = False

    def to_sheet(self, points: np.ndarray) -> np.ndarray:
        """Layout coordinates as places on the sheet."""
        scale = self.size - 1 - 2 * MAP_MARGIN
        return np.c_[points[:, 0], 1 - points[:, 1]] * scale + MAP_MARGIN + 0.5 + (self.x, self.y)


class Grid(NamedTuple):
    """A matrix, top row first, coloured as a `Map` is."""

    x: int
    y: int
    width: int
    height: int
    values: np.ndarray
    greys: bool = False


class Photo(NamedTuple):
    """RGB bytes. A backdrop is enlarged smoothly, and lies behind the other marks."""

    x: int
    y: int
    width: int
    height: int
    pixels: np.ndarray
    backdrop: bool = False


class Line(NamedTuple):
    """Through [points, 2]."""

    points: np.ndarray
    colour: Colour
    width: int = 4


class Dots(NamedTuple):
    """At [points, 2], in one colour or each in its own grey."""

    points: np.ndarray
    radius: float
    colour: Colour | np.ndarray


Mark = Text | Box | Map | Grid | Photo | Line | Dots
_LENGTHS = {"x", "y", "width", "height", "size", "frame", "points", "radius"}


@dataclass
class Sheet:
    width: int
    height: int = 0
    marks: list[Mark] = field(default_factory=list)

    def enlarged(self, factor: int) -> "Sheet":
        marks = [
            mark._replace(**{name: getattr(mark, name) * factor for name in _LENGTHS.intersection(mark._fields)})
            for mark in self.marks
        ]
        return Sheet(self.width * factor, self.height * factor, marks)


def diverging(values: np.ndarray) -> np.ndarray:
    """Blue, white, red: [..., 3] in [0, 1]."""
    return 1 - np.stack([-values, abs(values), values], -1).clip(0, 1)
