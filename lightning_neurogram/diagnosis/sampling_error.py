"""Z-tests: differences between two samples, in units of their standard error."""

import numpy as np
from scipy import special

LEVEL = 1e-4  # The chance of a false report from one check at one snapshot.


def needed_z(tests: int = 1) -> float:
    """The z that a difference needs to be significant at `LEVEL`, with a Bonferroni correction for so many tests."""
    return float(-special.ndtri(LEVEL / max(tests, 1)))


def z_of_means(one: np.ndarray, other: np.ndarray) -> float:
    """How many standard errors the first mean lies above the second. NaNs are left out."""
    one, other = (values[~np.isnan(values)].astype(float) for values in (one, other))
    if min(len(one), len(other)) < 2:
        return 0.0
    pooled = np.r_[one, other].var()
    # A small sample that happens not to vary must not look certain.
    variance = sum(max(values.var(), pooled * (len(values) < 100)) / len(values) for values in (one, other))
    return float((one.mean() - other.mean()) / np.sqrt(variance + 1e-30))


def z_of_shares(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
    """How many standard errors the first proportion lies above the second."""
    if not trials or not other_trials:
        return 0.0
    pooled = (hits + other_hits) / (trials + other_trials)
    variance = pooled * (1 - pooled) * (1 / trials + 1 / other_trials)
    return float((hits / trials - other_hits / other_trials) / np.sqrt(variance + 1e-30))
