"""How well a layer tells groups apart, and in how many directions its examples differ."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from lightning_neurogram.analysis.evidence import Activations

_FEWEST_A_GROUP, _MOST_GROUPS = 4, 100
_ONE_POINT = 0.005
_PASSES, _DAMPING = 16, 0.2


def measures(rows: Activations, most_rows: int, layers: Sequence[str] | None = None) -> dict[str, dict[str, float]]:
    """By layer, its `separation` and `effective_rank`, from the rows of the largest groups."""
    sizes = np.bincount(rows.groups[rows.groups >= 0])
    grouped = np.flatnonzero(np.isin(rows.groups, np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]))
    chosen = grouped if len(grouped) >= _FEWEST_A_GROUP else np.arange(len(rows))
    if len(chosen) > most_rows:
        chosen = np.sort(np.random.default_rng(0).choice(chosen, most_rows, replace=False))
    groups, is_first = np.unique(rows.groups[chosen], return_inverse=True)[1], rows.halves[chosen] > 0
    found = {}
    for name in (layers or rows.sketches) if len(chosen) > 1 else ():
        layer = Standardised(rows.sketches[name][chosen])
        found[name] = {"effective_rank": layer.effective_rank, "separation": layer.separation(groups, is_first)}
    return found


class Standardised:
    """A layer's rows, [examples, dimensions], without the dimensions that do not vary."""

    def __init__(self, rows: np.ndarray) -> None:
        largest = abs(rows).max(0)
        rows = rows / largest.clip(min=1e-30)  # Squares of a diverging layer would overflow.
        means = rows.mean(0)
        rows = rows - means
        spreads = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        varies = spreads > 1e-5
        self.rows = rows[:, varies] / spreads[varies]
        self._spreads = (spreads * largest)[varies]
        self._is_one_point = np.linalg.norm(self._spreads.astype(float)) <= _ONE_POINT * np.linalg.norm(
            means * largest.astype(float)
        )
        self._correlations = self.rows.T @ self.rows / len(rows)

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the principal components' shares of the variance.

        It is 0 where the examples differ by next to nothing, for the size of their activations.
        """
        if self._is_one_point:
            return 0.0
        scales = self._spreads / self._spreads.max()
        variances = linalg.eigvalsh(self._correlations * scales * scales[:, None], check_finite=False, driver="ev")
        shares = variances[variances > 0] / variances[variances > 0].sum()
        return float(np.exp(-shares @ np.log(shares)))

    def separation(self, groups: np.ndarray, is_first: np.ndarray) -> float:
        """Each half is scored by a read-out of the other. NaN if there are too few groups, or too few rows for them."""
        count = int(groups.max()) + 1
        if count < 2 or len(groups) < _FEWEST_A_GROUP * count or is_first.all() or not is_first.any():
            return np.nan
        return float(np.mean(self.cross_fitted(groups, is_first).argmax(1) == groups))

    def cross_fitted(self, groups: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """[rows, groups]: each row's logits, by a read-out of the other half."""
        count, width = int(groups.max()) + 1, self.rows.shape[1]
        curvature = np.eye(width + 1, dtype=np.float32)
        curvature[:width, :width] = self._correlations + _DAMPING * np.eye(width)
        whitening = linalg.solve_triangular(linalg.cholesky(curvature), np.eye(width + 1, dtype=np.float32))
        rows, logits = np.c_[self.rows, np.ones(len(groups), np.float32)], np.empty((len(groups), count), np.float32)
        for fitting in (is_first, ~is_first):
            logits[~fitting] = rows[~fitting] @ _logistic_regression(rows[fitting], groups[fitting], count, whitening)
        return logits


def _logistic_regression(rows: np.ndarray, groups: np.ndarray, count: int, whitening: np.ndarray) -> np.ndarray:
    """With scikit-learn's default penalty. In whitened coordinates it takes a tenth of the steps that that does."""
    own = groups, np.arange(len(rows))

    def weights_of(flat: np.ndarray) -> np.ndarray:
        return whitening @ flat.astype(np.float32).reshape(-1, count)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = weights_of(flat)
        logits = weights.T @ rows.T  # Classes first: NumPy reduces a short last axis slowly.
        logits -= logits.max(0)
        odds = np.exp(logits.clip(min=-60))
        totals = odds.sum(0)
        errors = odds / totals
        errors[own] -= 1
        gradient = (errors @ rows).T
        gradient[:-1] += weights[:-1]
        loss = (np.log(totals) - logits[own]).sum(dtype=float) + np.square(weights[:-1]).sum() / 2
        return loss / len(rows), (whitening.T @ gradient).ravel().astype(float) / len(rows)

    start, options = np.zeros(rows.shape[1] * count), {"maxfun": _PASSES, "maxcor": 5}
    return weights_of(optimize.minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options).x)
