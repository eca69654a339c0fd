"""python -m recipes.sample_size --config configs/sample_size.yaml --runs '[lightning_logs/version_0]'"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_neurogram import Options, compute_profiles
from recipes.command import print_table, run
from recipes.vision.trained import load_trained


def compare(runs: list[Path], sizes: list[int], seeds: int = 3, align: bool = True) -> None:
    """How far a sample's profiles are from those of the whole test set, and how well split halves foretell that.

    Args:
        runs: Log folders of MNIST recipes.
        sizes: Examples per class.
        seeds: Each figure is the mean over this many samples, and over the classes.
        align: Whether feature maps are aligned.
    """
    for log_dir in runs:
        model, data = load_trained(log_dir)
        profiles = partial(compute_profiles, model, data.test_set, ["input", "auto"], "label", align=align)
        whole = profiles(None, options=Options(max_examples=len(data.test_set)))
        last = list(whole)[-1]
        rows: list[list[Any]] = []
        for size in sizes:
            samples = [
                profiles(size, options=Options(seed=seed, max_examples=len(data.test_set))) for seed in range(seeds)
            ]
            inputs = np.mean([_error(sample["input"].nap, whole["input"].nap) for sample in samples])
            real = np.mean([_error(sample[last].values, whole[last].values) for sample in samples])
            foretold = np.mean([sample[last].error for sample in samples])
            rows.append([size, *(f"{error:.1%}" for error in (inputs, real, foretold))])
        print(log_dir)
        print_table(["examples per class", "input profiles", f"{last} maps", "their split-half estimate"], rows)


def _error(sample: np.ndarray, whole: np.ndarray) -> float:
    off, size = (np.linalg.norm(array.reshape(len(whole), -1), axis=1) for array in (sample - whole, whole))
    return float(np.mean(off / size))


if __name__ == "__main__":
    run(compare)
