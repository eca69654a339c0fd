"""The `neurogram` command from start to exit, against a program that only imports what it cannot do without."""

import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.figure import Figure
from benchmarks.inputs import write_run
from benchmarks.settings import Settings
from benchmarks.timing import in_turns, python

NEUROGRAM = "-c", "from lightning_neurogram.cli import main; main()"
SIZES = {"a small run": (27, 1, 10, 128), "a large run": (100, 8, 60, 1024)}


def figures(settings: Settings) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield _figure("`demo`", "pytorch_lightning", "demo", "--logdir", f"{folder}/demo")
        for name, size in SIZES.items():
            write_run(run := f"{folder}/{name}", *size)
            yield _figure(f"`render`, {name}", "scipy.spatial", "render", run)
            yield _figure(f"`render --out`, {name}", "scipy.spatial", "render", run, "--out", f"{run}/figures")
            yield _figure(f"`report`, {name}", "scipy.spatial", "report", run, "--out", f"{run}/report.html")


def _figure(what: str, library: str, *arguments: str) -> Figure:
    ours, theirs = in_turns(
        partial(python, *NEUROGRAM, *arguments), partial(python, "-c", f"import {library}"), rounds=1
    )
    return Figure(what, ours, f"`import {library}`", ours / theirs)
