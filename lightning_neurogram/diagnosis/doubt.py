"""Computes each example's doubt: a score that is high if its label is likely to be wrong.

It is the example's loss, averaged over the snapshots. The mistakes of a model change from one snapshot to the next,
whereas a wrong label has a high loss in all of them.
"""

from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence

_POWER = 12  # A snapshot's weight is its mean loss to the power of -12, so 10% more loss gives a third of the weight.
_HIGHEST_LOSS = 4  # In that mean, each example's cross-entropy is capped at this.
# Sums carry over only if this share of the examples is the same: means over different snapshots are not comparable.
_SAME_EXAMPLES = 0.9
_NEIGHBOURS, _MOST_TO_SEARCH, _ROWS_AT_ONCE = 20, 4000, 1000
_NEIGHBOURS_WEIGHT, _SMOOTHING = 0.35, 0.03


@dataclass(frozen=True, eq=False)
class DoubtSums:
    """A weighted sum over the snapshots so far, for each example of the latest.

    Attributes:
        keys: What identifies each example: its dataset index or, in a stream, its input's checksum.
        labels: An example whose label has changed starts its sum again.
        totals: The weighted sum of the label's probability or, if labels are not single classes, of the loss.
        weights: The sum of the weights.
    """

    keys: np.ndarray
    labels: np.ndarray
    totals: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence, is_stream: bool = False, before: "DoubtSums | None" = None) -> "DoubtSums":
        """The sums of this snapshot, added to those from `before` for the examples that both have."""
        outcomes, is_classes = evidence.outcomes, evidence.targets == "class"
        # A position in a stream may hold another example each time.
        keys = outcomes.fingerprints if is_stream and outcomes.fingerprints is not None else outcomes.indices
        loss = outcomes.loss.astype(float)
        mean_loss = outcomes.mean(np.minimum(loss, _HIGHEST_LOSS) if is_classes else loss)
        weights = np.isfinite(loss) * np.clip(np.nan_to_num(mean_loss, nan=1), 1e-12, 1e12) ** -_POWER
        totals = np.nan_to_num(np.exp(-loss) if is_classes else loss) * weights
        if before is not None:
            order = np.argsort(before.keys)
            rows = order[np.searchsorted(before.keys, keys, sorter=order).clip(max=len(order) - 1)]
            is_same = (before.keys[rows] == keys) & (before.labels[rows] == outcomes.labels) & (keys != -1)
            is_same &= (before.keys[rows] == keys).mean() >= _SAME_EXAMPLES
            totals, weights = totals + is_same * before.totals[rows], weights + is_same * before.weights[rows]
        return cls(keys, outcomes.labels, totals, weights)

    def is_a_part_of(self, other: "DoubtSums") -> bool:
        """Whether these examples are a smaller sample of the other's, as in a snapshot that had to save time."""
        return (
            len(self.keys) < _SAME_EXAMPLES * len(other.keys)
            and np.isin(self.keys, other.keys).mean() >= _SAME_EXAMPLES
        )

    def doubt(self, evidence: Evidence, uses_neighbours: bool) -> np.ndarray:
        """Each example's doubt, in the units of a loss. `evidence` is that of the latest snapshot.

        With `uses_neighbours`, it is higher if the nearest examples in the last layer have other labels.
        """
        means = self.totals / np.where(self.weights > 0, self.weights, np.nan)
        doubt = -np.log(means.clip(min=1e-300)) if evidence.targets == "class" else means
        if not uses_neighbours or (shares := _neighbours_with_same_label(evidence)) is None:
            return doubt
        surprise = -np.log((shares + _SMOOTHING) / (1 + _SMOOTHING))
        if np.isnan(doubt).all():
            return surprise
        # With two classes, the neighbours add nothing to what the logit says.
        return doubt + _NEIGHBOURS_WEIGHT * surprise * (len(evidence.class_names) > 2)


def _neighbours_with_same_label(evidence: Evidence) -> np.ndarray | None:
    """For each example, the share of its nearest neighbours in the last layer, by cosine, that have its label.

    None if some examples have no activations, or too few have a class.
    """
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
        similarities = vectors[part] @ vectors[known].T
        similarities[part[:, None] == known] = -np.inf
        nearest = known[np.argpartition(similarities, -_NEIGHBOURS)[:, -_NEIGHBOURS:]]
        shares.append((labels[nearest] == labels[part, None]).mean(1))
    return np.where(labels >= 0, np.concatenate(shares), np.nan)
