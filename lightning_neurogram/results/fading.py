"""How strongly a map is drawn: one that is within its sampling error looks faint."""

import numpy as np

# A map has its full colour up to the first of these relative errors, and the least from the second on.
ERRORS, STRENGTHS = (0.4, 0.7), (1, 0.1)
FAINT = 0.5  # A map below this strength is called faint, and has no say in a colour scale.
FEWEST_EXAMPLES = 10  # In a matrix of maps, a cell with fewer is faint whatever its error.


def noise_of_one_example(values: np.ndarray, error: np.ndarray, counts: np.ndarray) -> float:
    """The length by which a typical group's map would be off, if it had one example. NaN if no group tells."""
    variances = (error * np.linalg.norm(values, axis=1)) ** 2 * counts
    return float(np.sqrt(np.median(known))) if len(known := variances[np.isfinite(variances)]) else np.nan


def pooled_noise(values: np.ndarray, error: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[groups]: the length by which each map is off. Two halves may agree by luck, so the other groups count too."""
    own = error * np.linalg.norm(values, axis=1)
    typical = noise_of_one_example(values, error, counts) / np.sqrt(counts.clip(min=1))
    return np.sqrt((np.where(np.isfinite(own), own, typical) ** 2 + typical**2) / 2)


def relative_error(noise: np.ndarray | float, values: np.ndarray) -> np.ndarray:
    """Of maps whose units are along the last axis; NaN for one that is zero."""
    sizes = np.linalg.norm(values, axis=-1)
    return noise / np.where(sizes > 0, sizes, np.nan)


def strength(noise: np.ndarray | float, values: np.ndarray) -> np.ndarray:
    """From 0 to 1. A map whose error is not known has its full colour."""
    return np.interp(np.nan_to_num(relative_error(noise, values)), ERRORS, STRENGTHS)
