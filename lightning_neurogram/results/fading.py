"""The sampling error of maps, and how much a map is faded because of it.

The *noise* of a map is the expected Euclidean distance between its values and those that unlimited data would give. Its
*relative error* is the noise over the norm of its values. Its *strength* is the share of its colour that it is drawn
with.
"""

import numpy as np

# The strength falls linearly from 1 at a relative error of 0.4 to 0.1 at an error of 0.7.
ERRORS, STRENGTHS = (0.4, 0.7), (1, 0.1)
FAINT = 0.5  # A map below this strength is called faint, and is ignored when a colour limit is chosen.
FEWEST_EXAMPLES = 10  # In a matrix of maps, a cell with fewer examples is faint whatever its error.


def noise_of_one_example(values: np.ndarray, error: np.ndarray, counts: np.ndarray) -> float:
    """The noise that the median group's map would have with one example. NaN if no group's error is known."""
    variances = (error * np.linalg.norm(values, axis=1)) ** 2 * counts
    return float(np.sqrt(np.median(known))) if len(known := variances[np.isfinite(variances)]) else np.nan


def pooled_noise(values: np.ndarray, error: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each group's noise, from [groups, units] of values and [groups] of relative errors and counts.

    An error that is measured between two halves of a group can be small by luck. So each group's variance is averaged
    with that of the median group, scaled to the same count.
    """
    own = error * np.linalg.norm(values, axis=1)
    typical = noise_of_one_example(values, error, counts) / np.sqrt(counts.clip(min=1))
    return np.sqrt((np.where(np.isfinite(own), own, typical) ** 2 + typical**2) / 2)


def relative_error(noise: np.ndarray | float, values: np.ndarray) -> np.ndarray:
    """The noise over the norm of `values`, whose last axis is the units. NaN for a map that is all zero."""
    sizes = np.linalg.norm(values, axis=-1)
    return noise / np.where(sizes > 0, sizes, np.nan)


def strength(noise: np.ndarray | float, values: np.ndarray) -> np.ndarray:
    """The strength of each map. One whose error is not known gets its full colour."""
    return np.interp(np.nan_to_num(relative_error(noise, values)), ERRORS, STRENGTHS)
