"""The units that SCAN would prune first."""

import numpy as np

from lightning_neurogram.results.profiles import Profiles

CANDIDATE_SHARE = 0.1


def pruning_candidates(entropies: dict[str, np.ndarray], profiles: Profiles) -> dict[str, np.ndarray]:
    """By layer, highest entropy first: the top tenth over all layers, and any dead ones, but never a whole layer."""
    everything = np.concatenate(list(entropies.values()))
    chosen = np.zeros(len(everything), bool)
    chosen[np.argsort(-everything, kind="stable")[: round(CANDIDATE_SHARE * len(everything))]] = True
    ends = np.cumsum([len(entropy) for entropy in entropies.values()])
    candidates = {}
    for (name, entropy), mask in zip(entropies.items(), np.split(chosen, ends[:-1]), strict=True):
        units = np.argsort(-entropy, kind="stable")[:-1]
        candidates[name] = units[(mask | profiles[name].dead)[units]]
    return candidates
