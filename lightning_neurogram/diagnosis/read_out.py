"""Measures a layer's separation, which is the accuracy of a linear probe (a read-out), and its effective rank."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from lightning_neurogram.analysis.evidence import Activations

_FEWEST_PER_GROUP, _MOST_GROUPS = 4, 100
_FEWEST_FOR_A_RANK = 100
_LEAST_RELATIVE_SPREAD = 0.005  # Examples that differ by less than this share of their mean count as identical.
_MOST_EVALUATIONS, _DAMPING = 16, 0.2


def measures(rows: Activations, most_rows: int, layers: Sequence[str] | None = None) -> dict[str, dict[str, float]]:
    """By layer, its `separation` and `effective_rank`, on up to `most_rows` rows of the 100 largest groups."""
    sizes = np.bincount(rows.groups[rows.groups >= 0])
    grouped = np.flatnonzero(np.isin(rows.groups, np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]))
    chosen = grouped if len(grouped) >= _FEWEST_PER_GROUP else np.arange(len(rows))
    chosen = _at_most(most_rows, chosen)
    # A few rows have a low rank whatever the layer does, as when a CTC model predicts hardly anything but blanks.
    are_few = len(grouped) < min(_FEWEST_FOR_A_RANK, len(rows) / 2)
    of_any_group = _at_most(most_rows, np.arange(len(rows))) if are_few else chosen
    groups, is_first = np.unique(rows.groups[chosen], return_inverse=True)[1], rows.halves[chosen] > 0
    found = {}
    for name in (layers or rows.sketches) if len(chosen) > 1 else ():
        layer = StandardisedLayer(rows.sketches[name][chosen])
        rank = (StandardisedLayer(rows.sketches[name][of_any_group]) if are_few else layer).effective_rank
        found[name] = {"effective_rank": rank, "separation": layer.separation(groups, is_first)}
    return found


def _at_most(count: int, rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


class StandardisedLayer:
    """A layer's rows, [examples, dimensions], scaled to mean 0 and variance 1. Constant dimensions are dropped."""

    def __init__(self, rows: np.ndarray) -> None:
        largest = abs(rows).max(0)
        rows = rows / largest.clip(min=1e-30)  # Squares of a diverging layer would overflow.
        means = rows.mean(0)
        rows = rows - means
        spreads = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        varies = spreads > 1e-5
        self.rows = rows[:, varies] / spreads[varies]
        self._spreads = (spreads * largest)[varies]
        size = np.linalg.norm(means * largest.astype(float))
        self._is_constant = np.linalg.norm(self._spreads.astype(float)) <= _LEAST_RELATIVE_SPREAD * size
        self._correlations = self.rows.T @ self.rows / len(rows)

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the principal components' shares of the variance.

        It is 0 if the examples hardly differ, relative to the size of their activations.
        """
        if self._is_constant:
            return 0.0
        scales = self._spreads / self._spreads.max()
        variances = linalg.eigvalsh(self._correlations * scales * scales[:, None], check_finite=False, driver="ev")
        shares = variances[variances > 0] / variances[variances > 0].sum()
        return float(np.exp(-shares @ np.log(shares)))

    def separation(self, groups: np.ndarray, is_first: np.ndarray) -> float:
        """The accuracy of `cross_fitted`. NaN if there are fewer than two groups, or too few rows for them."""
        count = int(groups.max()) + 1
        if count < 2 or len(groups) < _FEWEST_PER_GROUP * count or is_first.all() or not is_first.any():
            return np.nan
        return float(np.mean(self.cross_fitted(groups, is_first).argmax(1) == groups))

    def cross_fitted(self, groups: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """[rows, groups]: each row's logits, from a logistic regression on the other half. `is_first` marks a half."""
        count, width = int(groups.max()) + 1, self.rows.shape[1]
        curvature = np.eye(width + 1, dtype=np.float32)
        curvature[:width, :width] = self._correlations + _DAMPING * np.eye(width)
        whitening = linalg.solve_triangular(linalg.cholesky(curvature), np.eye(width + 1, dtype=np.float32))
        rows, logits = np.c_[self.rows, np.ones(len(groups), np.float32)], np.empty((len(groups), count), np.float32)
        for fitting in (is_first, ~is_first):
            logits[~fitting] = rows[~fitting] @ _logistic_regression(rows[fitting], groups[fitting], count, whitening)
        return logits


def _logistic_regression(rows: np.ndarray, groups: np.ndarray, count: int, whitening: np.ndarray) -> np.ndarray:
    """Returns the weights, [dimensions, classes]. The last column of `rows` must be ones, for the bias.

    It has scikit-learn's default penalty. It optimises in whitened coordinates, which takes a tenth of the steps.
    """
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

    start, options = np.zeros(rows.shape[1] * count), {"maxfun": _MOST_EVALUATIONS, "maxcor": 5}
    return weights_of(optimize.minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options).x)
