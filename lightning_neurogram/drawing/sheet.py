"""A picture as a list of marks, which `raster` paints fast and `vector` draws for print. Units are pixels, y down."""

from dataclasses import dataclass, field

import numpy as np

PURPLE = (142, 36, 170)
SERIES = [  # Paul Tol's rainbow, which is ordered and suits colour-blind readers.
    (136, 46, 114), (174, 118, 163), (25, 101, 176), (82, 137, 199), (123, 175, 222), (78, 178, 101),
    (144, 201, 135), (246, 193, 65), (241, 147, 45), (232, 96, 28), (220, 5, 12), (114, 25, 14),
]  # fmt: skip
OUTLINE_GREY = 0.35
MAP_MARGIN = 2


@dataclass(frozen=True)
class Text:
    """`y` is the middle of the line. `align` says which part of it is at `x`: 0 its left end, 1 its right."""

    x: float
    y: float
    text: str
    size: int
    align: float = 0
    grey: float = 0


@dataclass(frozen=True)
class Box:
    """A grey rectangle, or a purple frame."""

    x: int
    y: int
    width: int
    height: int
    grey: float | None = None
    frame: int = 0


@dataclass(frozen=True, eq=False)
class Map:
    """`values` run from -1 (blue, or black if `greys`) to 1 (red, or white). None draws the outline alone."""

    x: int
    y: int
    size: int
    layout: np.ndarray
    values: np.ndarray | None
    greys: bool = False
    dots: bool = False
    faint: bool = False
    marked: np.ndarray | None = None

    @property
    def marker_radius(self) -> float:
        return float(np.clip(0.2 * self.size / np.sqrt(len(self.layout)), 1.5, 7))

    def to_sheet(self, points: np.ndarray) -> np.ndarray:
        """Layout coordinates as places on the sheet."""
        scale = self.size - 1 - 2 * MAP_MARGIN
        return np.c_[points[:, 0], 1 - points[:, 1]] * scale + MAP_MARGIN + 0.5 + (self.x, self.y)


@dataclass(frozen=True, eq=False)
class Photo:
    """A square RGB picture."""

    x: int
    y: int
    size: int
    pixels: np.ndarray


@dataclass(frozen=True, eq=False)
class Line:
    """Through [points, 2], in one of the `SERIES` colours."""

    points: np.ndarray
    colour: int
    width: int = 4


@dataclass(frozen=True, eq=False)
class Grid:
    """A matrix, top row first, coloured as a `Map` is: a colour bar, or a spectrogram."""

    x: int
    y: int
    width: int
    height: int
    values: np.ndarray
    greys: bool = False


Mark = Text | Box | Map | Photo | Line | Grid


@dataclass
class Sheet:
    width: int
    height: int = 0
    marks: list[Mark] = field(default_factory=list)


def diverging(values: np.ndarray) -> np.ndarray:
    """Blue, white, red: [..., 3] in [0, 1]."""
    return 1 - np.stack([-values, abs(values), values], -1).clip(0, 1)
