"""A picture as a list of marks, which `raster` paints fast and `vector` draws for print. Units are pixels, y down."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_neurogram.results.fading import FAINT

Colour = float | tuple[int, int, int]  # A grey from 0 (black) to 1; or the palette's PURPLE, or one of its SERIES.

OUTLINE_GREY = 0.35
MAP_MARGIN = 2
SCALE = "scale"  # The label of a colour bar.


class Text(NamedTuple):
    """The middle of the line goes through (x, y). `align` says with which part: 0 its start, 1 its end."""

    x: float
    y: float
    text: str
    size: int
    align: float = 0
    grey: float = 0
    upwards: bool = False
    end_of_scale: int = 0  # -1 or 1, if it gives the limit at that end of a colour bar.


class Box(NamedTuple):
    """Filled, or else a frame of that width."""

    x: int
    y: int
    width: int
    height: int
    colour: Colour
    frame: int = 0


class Map(NamedTuple):
    """`values` run from -1 (blue) to 1 (red), for which `span` has the data. None draws the outline alone."""

    x: int
    y: int
    size: int
    layout: np.ndarray
    values: np.ndarray | None
    span: tuple[float, float] = (-1, 1)
    dots: bool = False
    strength: float = 1
    label: str = ""

    @property
    def is_faint(self) -> bool:
        return self.strength < FAINT

    def to_sheet(self, points: np.ndarray) -> np.ndarray:
        """Layout coordinates as places on the sheet."""
        scale = self.size - 1 - 2 * MAP_MARGIN
        return np.c_[points[:, 0], 1 - points[:, 1]] * scale + MAP_MARGIN + 0.5 + (self.x, self.y)


class Grid(NamedTuple):
    """A matrix, top row first, coloured as a `Map` is, or from black to white."""

    x: int
    y: int
    width: int
    height: int
    values: np.ndarray
    greys: bool = False
    span: tuple[float, float] = (-1, 1)
    label: str = ""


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
    """At [points, 2], in one colour or each by its value, as on a `Map`."""

    points: np.ndarray
    radius: float
    colour: Colour | np.ndarray


Mark = Text | Box | Map | Grid | Photo | Line | Dots
_LENGTHS = {"x", "y", "width", "height", "size", "frame", "points", "radius"}


@dataclass(frozen=True)
class Chart:
    """What matplotlib draws in place of a sheet's marks. Each of `panels` takes the axes to draw into."""

    panels: Sequence[Callable[[Any], None]]
    inches: tuple[float, float] = (6.6, 4.4)
    columns: int = 1


@dataclass
class Sheet:
    width: int
    height: int = 0
    marks: list[Mark] = field(default_factory=list)
    chart: Chart | None = None

    def enlarged(self, factor: int) -> "Sheet":
        marks = [
            mark._replace(**{name: getattr(mark, name) * factor for name in _LENGTHS.intersection(mark._fields)})
            for mark in self.marks
        ]
        return Sheet(self.width * factor, self.height * factor, marks)
