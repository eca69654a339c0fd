"""Turns a layer's profile into one feature vector for each unit."""

import numpy as np

from lightning_neurogram.errors import NeurogramError


def filled_groups(nap: np.ndarray) -> np.ndarray:
    """Checks a profile, and returns it as [groups, units, positions] in float32, without the empty (all-NaN) groups."""
    nap = np.asarray(nap.detach().cpu() if hasattr(nap, "detach") else nap, dtype=np.float32)
    if nap.ndim < 2 or not nap.size:
        raise NeurogramError(f"A profile has the shape [groups, units, *positions], not {list(nap.shape)}.")
    nap = nap.reshape(*nap.shape[:2], -1)
    if np.isfinite([nap.min(), nap.max()]).all():
        return nap
    nap = nap[~np.isnan(nap).all((1, 2))]
    if not np.isfinite(nap).all():
        raise NeurogramError("The profile has NaN or infinite values in a group that is not empty.")
    return nap if len(nap) else np.zeros((1, *nap.shape[1:]), np.float32)


def unit_vectors(nap: np.ndarray) -> np.ndarray:
    """[units, groups x positions], from a profile without empty groups."""
    return nap.swapaxes(0, 1).reshape(nap.shape[1], -1)


def map_values(nap: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """[groups, units]: the numbers that the maps show, without the empty groups.

    They are `values` if given, or else the mean over positions of `nap`, which must come from `filled_groups`.
    """
    values = (nap if values is None else filled_groups(values)).mean(2)
    if values.shape[1] != nap.shape[1]:
        raise NeurogramError(f"values has {values.shape[1]} units, and nap has {nap.shape[1]}.")
    return values


def principal_components(vectors: np.ndarray, count: int) -> np.ndarray:
    """[units, up to `count`]: the leading principal components, scaled so that the total variance would be 1.

    Each is given a positive skew, so that its sign does not depend on the LAPACK build.
    """
    centred = vectors - vectors.mean(0)
    centred /= max(centred.max(), -centred.min(), np.finfo(np.float32).tiny)  # Keeps squares within float32's range.
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred).mean()) or 1
    if centred.shape[1] > 2 * count:  # Randomised PCA is exact enough, and linear in units and features.
        probes = np.random.default_rng(0).standard_normal((len(centred), count + 8), dtype=np.float32)
        span = np.linalg.qr(centred @ (centred.T @ probes))[0]
        sketch = span.T @ centred
        variances, axes = np.linalg.eigh(sketch @ sketch.T)
        components = span @ axes * np.sqrt(variances.clip(min=0))
    else:
        components = centred @ np.linalg.eigh(centred.T @ centred)[1]
    components = components[:, ::-1][:, :count] / spread
    return components * np.where((components**3).sum(0) < 0, -1, 1).astype(np.float32)


def cosine_distances(vectors: np.ndarray) -> np.ndarray:
    """[units, units]. A zero profile is at distance 1 from the others."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(norms > 0, norms, 1)
    distances = (1 - directions @ directions.T).clip(0, 2)
    np.fill_diagonal(distances, 0)
    return distances
