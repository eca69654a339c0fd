"""The colours of every picture, and of the TensorBoard tab."""

import numpy as np

# Colours from -1 to 1, for a light and a dark page. Blue against orange-red suits colour-blind readers.
# Quantities without a sign use the blue half.
LIGHT = ["#0b3c8c", "#3f8fd8", "#ffffff", "#f0603c", "#8f0b1e"]
DARK = ["#b5e2ff", "#2f8fe0", "#303030", "#f0682a", "#ffdcae"]
PURPLE = (142, 36, 170)
SERIES = [  # Paul Tol's rainbow, which is ordered.
    (136, 46, 114), (174, 118, 163), (25, 101, 176), (82, 137, 199), (123, 175, 222), (78, 178, 101),
    (144, 201, 135), (246, 193, 65), (241, 147, 45), (232, 96, 28), (220, 5, 12), (114, 25, 14),
]  # fmt: skip
DEEPEST_TILE = 0.55  # How far into the blue a shaded cell goes, so that its number can still be read.

_STOPS = np.array([list(bytes.fromhex(stop[1:])) for stop in LIGHT]) / 255


def diverging(values: np.ndarray) -> np.ndarray:
    """Converts values in [-1, 1] to RGB of shape [..., 3] in [0, 1]."""
    return np.stack([np.interp(values, np.linspace(-1, 1, len(_STOPS)), channel) for channel in _STOPS.T], -1)


def line_colours(count: int) -> list[tuple[int, int, int]]:
    """Colours for `count` lines, spread evenly over `SERIES`."""
    return [
        SERIES[place]
        for place in np.linspace(2 * (count < 8), len(SERIES) - 2 + (count > 10), count).round().astype(int)
    ]
