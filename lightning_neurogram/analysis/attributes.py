"""Whether layers encode a metadata attribute: its groups against random groups of the same sizes."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import INPUT

LEVEL = 0.01  # The chance of any false report, over all layers and attributes of a snapshot.
_DRAWS = 200


def findings_about_attributes(evidence: Evidence, seed: int) -> Iterator[Finding]:
    layers = [name for name in evidence.sketches if name != INPUT]
    for field, codes in evidence.attributes.items() if layers else ():
        known = codes >= 0
        if len(set(codes[known])) < 2:
            continue
        sketches = [evidence.sketches[name][known] for name in layers]
        shares = _explained(sketches, codes[known], _DRAWS * len(evidence.attributes), np.random.default_rng(seed))
        scores = (shares - shares.mean(0)) / shares.std(0).clip(min=1e-9)
        # Against the most extreme layer of each draw, so that looking at many layers finds nothing by itself.
        p_values = (scores.max(1)[:, None] >= scores[0]).mean(0) * len(evidence.attributes)
        encoding = [number for number in range(len(layers)) if p_values[number] <= LEVEL + 1e-9]
        if not encoding:
            continue
        best, chance = max(encoding, key=lambda number: shares[0, number]), shares[1:].mean(0)
        yield Finding(
            "encoded_attribute",
            f'"{field}" is encoded in {shortlist(layers[number] for number in encoding)}.',
            f"Its groups account for {shares[0, best]:.1%} of the variance in {layers[best]}, and random groups of the "
            f"same sizes for {chance[best]:.1%} (permutation test, p \u2264 {p_values[best]:.2g}).",
            "If predictions should not depend on it, compare error rates between its groups, and check whether it "
            "goes with the label in the training data.",
            layers[best],
            [field],
            {"explained": float(shares[0, best]), "by_chance": float(chance[best]), "p": float(p_values[best])},
        )


def _explained(sketches: list[np.ndarray], codes: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """[draws, layers]: the share of variance between groups; for the real groups first, then for shuffled ones."""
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
