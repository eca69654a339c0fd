"""Ranks wrong labels, by how the model has taken each example at every snapshot so far.

A model that trains on learns wrong labels too, each snapshot other ones. Their mean keeps what they agree on.
"""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence

_POWER = 12  # A snapshot with a tenth more loss counts for a third as much.
_SAME_EXAMPLES = 0.9  # Means over other snapshots cannot be ranked together, so those of a smaller sample are dropped.
_HIGHEST_LOSS = 4  # Of one example, in that weight.
_NEIGHBOURS, _MOST_TO_SEARCH, _ROWS_AT_ONCE = 20, 4000, 1000
_NEIGHBOURS_WEIGHT, _NO_NEIGHBOUR = 0.35, 0.03


@dataclass(frozen=True, eq=False)
class DoubtSums:
    """For each example of the last snapshot: what identifies it, its label, and a weighted sum over the snapshots."""

    keys: np.ndarray
    labels: np.ndarray
    totals: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence, is_stream: bool = False, before: "DoubtSums | None" = None) -> "DoubtSums":
        """Of the label's probability; or, where there are no single classes, of the loss."""
        outcomes, is_classes = evidence.outcomes, evidence.targets == "class"
        # A position in a stream may hold another example each time.
        keys = outcomes.fingerprints if is_stream and outcomes.fingerprints is not None else outcomes.indices
        loss = outcomes.loss.astype(float)
        usual = outcomes.mean(np.minimum(loss, _HIGHEST_LOSS) if is_classes else loss)
        weights = np.isfinite(loss) * np.clip(np.nan_to_num(usual, nan=1), 1e-12, 1e12) ** -_POWER
        totals = np.nan_to_num(np.exp(-loss) if is_classes else loss) * weights
        if before is not None:
            order = np.argsort(before.keys)
            rows = order[np.searchsorted(before.keys, keys, sorter=order).clip(max=len(order) - 1)]
            is_same = (before.keys[rows] == keys) & (before.labels[rows] == outcomes.labels) & (keys != -1)
            is_same &= (before.keys[rows] == keys).mean() >= _SAME_EXAMPLES
            totals, weights = totals + is_same * before.totals[rows], weights + is_same * before.weights[rows]
        return cls(keys, outcomes.labels, totals, weights)

    def is_a_part_of(self, other: "DoubtSums") -> bool:
        return (
            len(self.keys) < _SAME_EXAMPLES * len(other.keys)
            and np.isin(self.keys, other.keys).mean() >= _SAME_EXAMPLES
        )

    def doubt(self, evidence: Evidence, asks_neighbours: bool) -> np.ndarray:
        """In the units of a loss. `evidence` is that of the last snapshot."""
        means = self.totals / np.where(self.weights > 0, self.weights, np.nan)
        doubt = -np.log(means.clip(min=1e-300)) if evidence.targets == "class" else means
        if not asks_neighbours or (shares := _like_neighbours(evidence)) is None:
            return doubt
        surprise = -np.log((shares + _NO_NEIGHBOUR) / (1 + _NO_NEIGHBOUR))
        if np.isnan(doubt).all():
            return surprise
        # With two classes, the last layer knows nothing that the logit does not.
        return doubt + _NEIGHBOURS_WEIGHT * surprise * (len(evidence.class_names) > 2)


def _like_neighbours(evidence: Evidence) -> np.ndarray | None:
    """The share of each example's nearest others in the last layer that have its label, if all have a row there."""
    rows, labels = evidence.activations, evidence.outcomes.labels
    if labels.dtype.kind != "i" or len(rows) != len(labels) or (labels >= 0).sum() < 5 * _NEIGHBOURS:
        return None
    vectors = rows.narrow(rows.deepest)
    vectors = vectors / max(abs(vectors).max(), 1e-30)
    vectors = vectors - vectors.mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    known = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MOST_TO_SEARCH]
    shares = []
    for part in np.array_split(np.arange(len(labels)), -(-len(labels) // _ROWS_AT_ONCE)):
        likeness = vectors[part] @ vectors[known].T
        likeness[part[:, None] == known] = -np.inf
        nearest = known[np.argpartition(likeness, -_NEIGHBOURS)[:, -_NEIGHBOURS:]]
        shares.append((labels[nearest] == labels[part, None]).mean(1))
    return np.where(labels >= 0, np.concatenate(shares), np.nan)
