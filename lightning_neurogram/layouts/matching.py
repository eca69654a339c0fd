"""Rotates or mirrors a layout so that its maps look like those of another layer or run."""

import numpy as np
from scipy import ndimage

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.layouts.interpolation import Interpolator
from lightning_neurogram.layouts.points import checked_points, to_unit_square

_SIDE, _RINGS, _ANGLES = 64, 16, 180


def match_layout(
    values: np.ndarray, layout: np.ndarray, reference_values: np.ndarray, reference_layout: np.ndarray
) -> np.ndarray:
    """Rotates a layout, and mirrors it if that helps, so that its maps look most like those of a reference.

    The orientation of a layout is arbitrary, so the maps of two layers or two runs are hard to compare until one is
    turned. This tries angles in steps of two degrees, and takes the one with the least squared difference between the
    maps of all groups. The two layers may have different numbers of units.

    Args:
        values: [groups, units]: the `values` of the layer whose layout is to be turned.
        layout: [units, 2]: that layer's layout.
        reference_values: [groups, reference units]: the reference layer's `values`, for the same groups in the same
            order. A group that is empty (NaN) in either layer is ignored.
        reference_layout: [reference units, 2]: the reference layer's layout.

    Returns:
        The turned layout, [units, 2] in [0, 1].

    Raises:
        NeurogramError: If the numbers of groups differ, or a layout is not one finite point for each unit.

    Example:
        >>> import numpy as np
        >>> from lightning_neurogram import demo, match_layout
        >>> run = demo.stored_run()
        >>> values, layout = run[run.steps[-1]]["dense.relu"].values, run.layout("dense.relu")
        >>> upside_down = 1 - layout
        >>> np.allclose(match_layout(values, upside_down, values, layout), layout, atol=1e-3)
        True
    """
    values, reference_values = np.asarray(values), np.asarray(reference_values)
    if values.ndim != 2 or reference_values.ndim != 2 or len(values) != len(reference_values):
        raise NeurogramError(
            f"Matching needs [groups, units] for the same groups, not {values.shape} and {reference_values.shape}."
        )
    layout = checked_points("layout", layout, values.shape[1])
    reference_layout = checked_points("reference_layout", reference_layout, reference_values.shape[1])
    shared = ~(np.isnan(values).any(1) | np.isnan(reference_values).any(1))
    if not shared.any():
        return layout.astype(np.float32)
    own, reference = _spectra(values[shared], layout), _spectra(reference_values[shared], reference_layout)
    # A rotation leaves a map's sum of squares unchanged, so the squared difference is least where the circular
    # cross-correlation is highest. The first row is for the layout as it is, and the second for its mirror image.
    correlations = np.fft.irfft([(reference * own.conj()).sum((0, 1)), (reference * own).sum((0, 1))], _ANGLES)
    mirrored, turn = divmod(int(correlations.argmax()), _ANGLES)
    points = (layout - 0.5) @ [1, -1j if mirrored else 1j] * np.exp(2j * np.pi * turn / _ANGLES)
    turned = np.c_[points.real, points.imag] + 0.5
    return (turned.clip(0, 1) if abs(points).max() <= 0.5001 else to_unit_square(turned)).astype(np.float32)


def _spectra(values: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """[groups, rings, frequencies]: the Fourier transform of each map along concentric rings of equal area."""
    rings = np.sqrt((np.arange(_RINGS) + 0.5) / _RINGS)[:, None] * np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)
    pixels = (np.array([-rings.imag, rings.real]) + 1) / 2 * (_SIDE - 1)
    interpolate = Interpolator(layout, _SIDE)
    return np.fft.rfft([ndimage.map_coordinates(interpolate(row), pixels, order=1) for row in values])
