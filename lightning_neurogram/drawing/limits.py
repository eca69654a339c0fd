"""Chooses the limits of colour scales."""

import numpy as np


def largest(values: np.ndarray) -> float:
    """The largest absolute value, ignoring NaN."""
    return float(np.fmax.reduce(abs(values), axis=None, initial=0))


def entropy_floor(entropy: np.ndarray) -> float:
    """The low end of the colour scale for entropies. It follows the data, as many layers have none below 0.9."""
    known = entropy[np.isfinite(entropy)]
    return 1 - float(f"{max(1 - np.quantile(known, 0.02), 1e-3):.1g}") if len(known) else 0.0


def colour_limit(values: np.ndarray) -> float:
    """The largest absolute value of [maps, units], capped so that a few outliers do not turn all else white."""
    sizes = np.nan_to_num(abs(np.atleast_2d(values)))
    if not sizes.any():
        return 1.0
    peaks = sizes.max(-1)
    return float(min(peaks.max(), 2 * np.quantile(sizes[sizes > 0], 0.99), 1.6 * np.median(peaks[peaks > 0])))
