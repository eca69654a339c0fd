"""Measures how easy the maps of a layout are to read."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
from scipy.integrate import trapezoid

from lightning_neurogram.errors import NeurogramError, require
from lightning_neurogram.layouts.features import filled_groups, map_values, unit_vectors
from lightning_neurogram.layouts.interpolation import Interpolator
from lightning_neurogram.layouts.points import checked_points, to_unit_square
from lightning_neurogram.layouts.steadiness import roughness

_SIDE, _CIRCLE_AREA = 100, 7854  # In pixels: the picture's side, and the area of the circle within it.
_THRESHOLD = 230  # A pixel counts as coloured if its red or blue channel is at most this.
_SMALLEST_COMPONENT = 10  # In pixels.
_MOST_FOR_TRUSTWORTHINESS = 4096


@dataclass(frozen=True)
class MapQuality:
    """Seven measures of how easy a layout's maps are to read, as `map_quality` returns them.

    The first five are from Krug's thesis. They are taken on a 100 x 100 picture of each group's map, and averaged over
    the groups. The last two compare distances on the map with distances between profiles.

    Attributes:
        blur_error: How much blurring changes the picture: the area under the mean squared error over ten radii. Lower
            is better.
        resize_error: The same for shrinking the picture to ten sizes and enlarging it again. Lower is better.
        components: The number of connected red or blue regions of at least 10 pixels. Lower is better.
        component_area: The mean area of those regions, as a share of the map's circle. Higher is better.
        convexity: The mean over those regions of their area times the length of their convex hull over their
            perimeter. Higher is better.
        trustworthiness: From 0 to 1: how far a unit's 10 nearest neighbours on the map are also its nearest by profile,
            as scikit-learn defines it. Higher is better.
        roughness: The mean squared distance between the profiles of neighbours on the map, over that between all pairs
            of units. A random layout has about 1. Lower is better.

    Example:
        >>> from lightning_neurogram import demo, map_quality
        >>> run = demo.stored_run()
        >>> quality = map_quality(run[run.steps[-1]]["dense.relu"].nap, run.layout("dense.relu"))
        >>> quality.roughness < 1, quality.trustworthiness > 0.5  # Better than a random layout.
        (True, True)
    """

    blur_error: float
    resize_error: float
    components: float
    component_area: float
    convexity: float
    trustworthiness: float
    roughness: float


def map_quality(nap: np.ndarray, layout: np.ndarray, values: np.ndarray | None = None) -> MapQuality:
    """Measures how smooth and easy to read the maps of a layout are. It needs the `layouts` extra.

    Args:
        nap: [groups, units, *positions]: a layer's activation profile, such as `profiles[layer].nap`. Groups that are
            all NaN are left out.
        layout: [units, 2], from `compute_layout` or `run.layout(layer)`.
        values: [groups, units]: the numbers that the maps show. By default, the mean of `nap` over its positions.

    Returns:
        A `MapQuality`, which describes its seven measures.

    Raises:
        NeurogramError: If the shapes do not agree, there are fewer than 3 units, or OpenCV is not installed.

    Example:
        >>> import numpy as np
        >>> from lightning_neurogram import compute_layout, compute_profiles, demo, map_quality
        >>> nap = compute_profiles(*demo.trained())["dense.relu"].nap
        >>> layout = compute_layout(nap)
        >>> shuffled = np.random.default_rng(0).permutation(layout)
        >>> map_quality(nap, layout).components < map_quality(nap, shuffled).components
        True
    """
    nap = filled_groups(nap)
    vectors, colours = unit_vectors(nap), map_values(nap, values)
    layout = checked_points("layout", layout, len(vectors))
    if len(vectors) < 3:
        raise NeurogramError(f"Measuring a map takes at least 3 units, not {len(vectors)}.")
    by_group = [
        (_blur_error(picture), _resize_error(picture), *regions(picture)) for picture in pictures(colours, layout)
    ]
    return MapQuality(*np.mean(by_group, 0).tolist(), trustworthiness(vectors, layout), roughness(vectors, layout))  # type: ignore[call-arg]


def pictures(values: np.ndarray, layout: np.ndarray) -> list[Image.Image]:
    """Each group's map as Krug's thesis draws it: 100 x 100 in matplotlib's `bwr`, and white outside the hull."""
    from matplotlib import colormaps

    interpolate, limit = Interpolator(to_unit_square(layout), _SIDE), abs(values).max() or 1
    return [
        Image.fromarray(colormaps["bwr"](interpolate(row) / limit / 2 + 0.5, bytes=True)[..., :3]) for row in values
    ]


def regions(picture: Image.Image) -> tuple[int, float, float]:
    """The number of red and blue components, their mean area as a share of the circle, and their convexity."""
    cv2 = require("cv2", "layouts")
    areas, convexities = [], []
    for channel in np.asarray(picture).transpose(2, 0, 1)[[0, 2]]:
        _, numbered, statistics, _ = cv2.connectedComponentsWithStats((channel <= _THRESHOLD).astype(np.uint8))
        weighted = []
        for number in np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= _SMALLEST_COMPONENT) + 1:
            component = (numbered == number).astype(np.uint8)
            edge = cv2.findContours(component, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
            areas.append(statistics[number, cv2.CC_STAT_AREA] / _CIRCLE_AREA)
            weighted.append(areas[-1] * cv2.arcLength(cv2.convexHull(edge), True) / cv2.arcLength(edge, True))
        convexities += [np.mean(weighted)] if weighted else []
    return len(areas), float(np.mean(areas or 0)), float(np.mean(convexities or 0))


def trustworthiness(vectors: np.ndarray, layout: np.ndarray) -> float:
    from sklearn import manifold

    kept = np.sort(np.random.default_rng(0).permutation(len(vectors))[:_MOST_FOR_TRUSTWORTHINESS])
    return float(manifold.trustworthiness(vectors[kept], layout[kept], n_neighbors=min(10, (len(kept) - 1) // 2)))


def _blur_error(picture: Image.Image) -> float:
    return _area_under_error(picture, [picture.filter(ImageFilter.GaussianBlur(radius)) for radius in range(2, 21, 2)])


def _resize_error(picture: Image.Image) -> float:
    shrunk = [picture.resize((side, side), Image.Resampling.BICUBIC) for side in range(55, 9, -5)]
    return _area_under_error(picture, [small.resize(picture.size, Image.Resampling.BICUBIC) for small in shrunk])


def _area_under_error(picture: Image.Image, altered: list[Image.Image]) -> float:
    differences = (np.asarray(altered, dtype=np.float32) - np.asarray(picture, dtype=np.float32)) / 255
    return float(trapezoid((differences**2).mean((1, 2, 3))))
