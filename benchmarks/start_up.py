"""Importing the package and making the callback, in a fresh interpreter that has imported Lightning."""

from collections.abc import Iterator

import numpy as np

from benchmarks.figure import Figure
from benchmarks.settings import Settings
from benchmarks.timing import python

PROGRAM = """
from time import perf_counter as now
start = now()
import {}
between = now()
from lightning_neurogram import Neurogram
Neurogram()
print(between - start, now() - between)
"""


def figures(settings: Settings) -> Iterator[Figure]:
    for package in ("pytorch_lightning", "lightning.pytorch"):
        theirs, ours = np.median([list(map(float, python("-c", PROGRAM.format(package)).split())) for _ in range(5)], 0)
        yield Figure("import, and `Neurogram()`", ours, f"`import {package}`", ours / theirs, round(0.3 / theirs, 3))
