"""Checks whether layers encode a metadata field, by a permutation test against random groups of the same sizes."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

LEVEL = 0.01  # The chance of any false report, over all layers and attributes of a snapshot.
_DRAWS, _MOST_ROWS = 200, 2000
_GROWN, _SHRUNK = 1.5, 1 / 1.5  # The explained share now, over that at the first snapshot.


def explained_shares(evidence: Evidence) -> dict[str, dict[str, float]]:
    """By field and layer, the share of the variance that the field's groups explain, less that of random groups."""
    found = {}
    for field, codes, sketches in _known_rows(evidence):
        chance = (len(set(codes)) - 1) / max(len(codes) - 1, 1)
        shares = _explained(sketches, codes, 1, np.random.default_rng(0))[0] - chance
        found[field] = dict(zip(evidence.activations.hidden, shares.clip(min=0).tolist(), strict=True))
    return found


def encoded_attributes(case: Case) -> Iterator[Finding]:
    """Yields a note for each metadata field that some layer encodes."""
    layers, fields = case.held_out.activations.hidden, len(case.held_out.outcomes.attributes)
    if case.trend and not case.trend[-1].step:  # Untrained layers encode whatever is in the inputs.
        return
    for field, codes, sketches in _known_rows(case.held_out):
        shares = _explained(sketches, codes, _DRAWS * fields, np.random.default_rng(case.seed))
        scores = (shares - shares.mean(0)) / shares.std(0).clip(min=1e-9)
        # Comparing with each permutation's most extreme layer corrects for testing many layers.
        p_values = (scores.max(1)[:, None] >= scores[0]).mean(0) * fields
        encoding = [number for number in range(len(layers)) if p_values[number] <= LEVEL + 1e-9]
        if not encoding:
            continue
        best, chance = max(encoding, key=lambda number: shares[0, number]), shares[1:].mean(0)
        figures = {"explained": float(shares[0, best]), "by_chance": float(chance[best]), "p": float(p_values[best])}
        change, before = "", case.points[0].scores.explained.get(field, {}).get(layers[best])
        if before is not None and len(case.trend) > 1:
            figures["at_first"], ratio = before + figures["by_chance"], shares[0, best] / (before + chance[best])
            verb = "strengthened" if ratio > _GROWN else "weakened" if ratio < _SHRUNK else "not changed"
            change = (
                f" Training has {verb} that: from {figures['at_first']:.1%} to {shares[0, best]:.1%} of the variance."
            )
        yield Finding(
            "encoded_attribute",
            f'"{field}" is encoded in {shortlist(layers[number] for number in encoding)}.{change}',
            f"Its groups account for {shares[0, best]:.1%} of the variance in {layers[best]}, and random groups of the "
            f"same sizes for {chance[best]:.1%} (permutation test, p \u2264 {p_values[best]:.2g}).",
            "If predictions should not depend on it, compare error rates between its groups, and check whether it "
            "goes with the label in the training data.",
            layers[best],
            [field],
            figures,
            grouping=field if field in case.profiles.groupings else None,
        )


def _known_rows(evidence: Evidence) -> Iterator[tuple[str, np.ndarray, list[np.ndarray]]]:
    """For each field with several values: its name, a sample of the examples that have a value, and their sketches.

    It yields nothing if rows are positions: those of one example are not independent, as the test requires.
    """
    rows, outcomes = evidence.activations, evidence.outcomes
    if not outcomes.attributes or not rows.hidden or (np.diff(rows.keys) == 0).any():
        return
    rows = rows.among(np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]))
    sketches = [rows.narrow(name) for name in rows.hidden]
    for field, codes in outcomes.attributes.items():
        known = (codes := codes[outcomes.rows_of(rows.keys)]) >= 0
        if len(set(codes[known])) > 1:
            yield field, codes[known], [sketch[known] for sketch in sketches]


def _explained(sketches: list[np.ndarray], codes: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """[draws, layers]: the share of the variance between groups. Row 0 is of the real groups, the rest of shuffles."""
    vectors = np.hstack([sketch - sketch.mean(0) for sketch in sketches])
    starts = np.cumsum([0, *(sketch.shape[1] for sketch in sketches[:-1])])
    sizes = np.unique(codes, return_counts=True)[1]
    bounds, ones = np.r_[0, sizes.cumsum()], np.ones(len(codes), np.float32)
    between = []
    for draw in range(draws):
        members = rng.permutation(len(codes)) if draw else np.argsort(codes)
        sums = sparse.csr_array((ones, members, bounds), (len(sizes), len(codes))) @ vectors
        between.append(np.add.reduceat((sums**2 / sizes[:, None]).sum(0), starts))
    return np.array(between) / np.add.reduceat((vectors.astype(float) ** 2).sum(0), starts).clip(min=1e-30)
