"""Where a colour scale ends."""

import numpy as np


def largest(values: np.ndarray) -> float:
    """Among the values that are not NaN, by size."""
    return float(np.fmax.reduce(abs(values), axis=None, initial=0))


def entropy_floor(entropy: np.ndarray) -> float:
    """Where the scale of entropies begins. Many layers have none below 0.9."""
    known = entropy[np.isfinite(entropy)]
    return 1 - float(f"{max(1 - np.quantile(known, 0.02), 1e-3):.1g}") if len(known) else 0.0


def colour_limit(values: np.ndarray) -> float:
    """The largest size in [maps, units], unless a few units or maps are so far out that all others would be white."""
    sizes = np.nan_to_num(abs(np.atleast_2d(values)))
    if not sizes.any():
        return 1.0
    peaks = sizes.max(-1)
    return float(min(peaks.max(), 2 * np.quantile(sizes[sizes > 0], 0.99), 1.6 * np.median(peaks[peaks > 0])))
