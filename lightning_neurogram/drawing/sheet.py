"""A picture as a list of marks. Coordinates are pixels from the top left corner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_neurogram.results.fading import FAINT

Colour = float | tuple[int, int, int]  # A grey from 0 (black) to 1, the palette's PURPLE, or one of its SERIES.

OUTLINE_GREY = 0.35
MAP_MARGIN = 2
SCALE = "scale"  # The label by which `vector` recognises a colour bar.


class Text(NamedTuple):
    """One line of text, centred vertically on `y`. `align` is 0 if it starts at `x`, 0.5 if centred, 1 if it ends."""

    x: float
    y: float
    text: str
    size: int
    align: float = 0
    grey: float = 0
    upwards: bool = False
    end_of_scale: int = 0  # -1 or 1 for the number at the low or the high end of a colour bar.


class Box(NamedTuple):
    """A filled rectangle or, if `frame` is above 0, an outline of that width."""

    x: int
    y: int
    width: int
    height: int
    colour: Colour
    frame: int = 0


class Map(NamedTuple):
    """A topographic map in a square of `size` pixels.

    Attributes:
        layout: [units, 2] in [0, 1], with y up.
        values: [units], from -1 (blue) to 1 (red). None draws only the outline.
        span: The data values that -1 and 1 stand for.
        dots: Draw a dot for each unit instead of interpolating between them.
        strength: The share of its colour that it gets; see `results.fading`.
        label: The label of its matplotlib axes.
    """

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
        """Converts [points, 2] from layout coordinates to pixels on the sheet."""
        scale = self.size - 1 - 2 * MAP_MARGIN
        return np.c_[points[:, 0], 1 - points[:, 1]] * scale + MAP_MARGIN + 0.5 + (self.x, self.y)


class Grid(NamedTuple):
    """A matrix of values in [-1, 1], top row first, coloured like a `Map` or with `greys` from black to white."""

    x: int
    y: int
    width: int
    height: int
    values: np.ndarray
    greys: bool = False
    span: tuple[float, float] = (-1, 1)
    label: str = ""


class Photo(NamedTuple):
    """An RGB image of uint8 [height, width, 3]. A `backdrop` is enlarged smoothly and lies behind the other marks."""

    x: int
    y: int
    width: int
    height: int
    pixels: np.ndarray
    backdrop: bool = False


class Line(NamedTuple):
    """A line through [points, 2]."""

    points: np.ndarray
    colour: Colour
    width: int = 4


class Dots(NamedTuple):
    """Dots at [points, 2]. `colour` is one for all, or a value for each that is coloured as on a `Map`."""

    points: np.ndarray
    radius: float
    colour: Colour | np.ndarray


Mark = Text | Box | Map | Grid | Photo | Line | Dots
_LENGTHS = {"x", "y", "width", "height", "size", "frame", "points", "radius"}  # The fields that are in pixels.


@dataclass(frozen=True)
class Chart:
    """How to draw a picture on real matplotlib axes. Each of `panels` is a function that takes its axes."""

    panels: Sequence[Callable[[Any], None]]
    inches: tuple[float, float] = (6.6, 4.4)
    columns: int = 1


@dataclass
class Sheet:
    """A picture. If it has a `chart`, matplotlib draws that instead of the marks."""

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
