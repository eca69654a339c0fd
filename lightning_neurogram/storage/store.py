"""Writes a run: starts or resumes it, adds snapshots, and keeps it within its storage bound."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np

from lightning_neurogram.options import Views
from lightning_neurogram.results.example_table import ExampleTable
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.examples import StoredExamples, read_examples
from lightning_neurogram.storage.folder import (
    CANDIDATES,
    EXAMPLES,
    EXAMPLES_CSV,
    INFO,
    MAPS,
    PRUNING,
    RESUMED,
    RUNS,
    SNAPSHOT,
    Folder,
    Manifest,
    file_name,
)
from lightning_neurogram.storage.snapshot import FORMAT, encode, encode_maps


class Store:
    def __init__(self, folder: Folder, manifest: Manifest, budget: float) -> None:
        self.folder, self.manifest, self.budget = folder, manifest, budget
        self.sizes = folder.steps()
        self.thinned = False
        folder.write_manifest(manifest)

    @classmethod
    def start(cls, log_folder: Folder, name: str, manifest: Manifest, budget: float) -> "Store":
        """A new run, beside any earlier one of that name."""
        taken = (log_folder / RUNS).sizes()
        numbers = (int(entry.partition(".")[2] or 1) for entry in taken if _is_run_of(name, entry))
        for number in itertools.count(max(numbers, default=0) + 1):
            folder = log_folder / RUNS / (name if number == 1 else f"{name}.{number}")
            try:
                folder.fs.makedirs(folder.path, exist_ok=False)
            except FileExistsError:  # Another job got there first.
                continue
            return cls(folder, manifest, budget)
        raise AssertionError

    @classmethod
    def resume(
        cls, earlier: Folder, manifest: Manifest, step: int, log_folder: Folder, name: str, views: Views, budget: float
    ) -> "Store":
        """Go on from `step`. The first fit to do so in the run's log folder goes on in place, any other on a copy."""
        examples = read_examples(earlier) if manifest.format > 1 else None
        examples = examples if examples and examples.step <= step else None
        if earlier.parent.parent.url != log_folder.url or not earlier.claim(f"{RESUMED}-{step:09d}"):
            store = cls.start(log_folder, name, Manifest(manifest.id, views), budget)
            for kept in (kept for kept in earlier.steps() if kept <= step):
                store._write(kept, earlier.read(file_name(kept), lambda file: file.read()))
            if examples:
                store.add_examples(examples)
            store.folder.claim(f"{RESUMED}-{step:09d}")
            return store
        stale = [(later, kind) for kind in (MAPS, SNAPSHOT) for later in reversed(earlier.steps(kind)) if later > step]
        store = cls(
            earlier, replace(manifest, views=views, rewinds=manifest.rewinds + bool(stale), format=FORMAT), budget
        )
        of_other_weights = {PRUNING, CANDIDATES, EXAMPLES_CSV, *[EXAMPLES] * (not examples)}
        for outdated in of_other_weights & earlier.sizes().keys():
            earlier.remove(outdated)
        for claim in earlier.sizes():
            if claim.startswith(RESUMED) and claim > f"{RESUMED}-{step:09d}":  # Such checkpoints will be new ones.
                earlier.remove(claim)
        for later, kind in stale:
            earlier.remove(file_name(later, kind))
            store.sizes.pop(later, None)
        return store

    def add(self, snapshot: Snapshot, only: list[str] | None = None) -> None:
        self._write(snapshot.step, encode(snapshot, only))
        while sum(self.sizes.values()) > self.budget and len(self.sizes) > 2:
            step = _least_missed(self.sizes)
            self.folder.remove(file_name(step))
            del self.sizes[step]
            self.thinned = True

    def add_info(self, info: RunInfo) -> None:
        self.folder.write(INFO, json.dumps(asdict(info), indent=2).encode())

    def add_maps(self, snapshot: Snapshot, only: str | None = None) -> None:
        """Whole feature maps, of all layers or `only` of one. They are kept for one step."""
        outdated = self.folder.steps(MAPS).keys() - {snapshot.step}
        if content := encode_maps(snapshot.profiles, only):
            self.folder.write(file_name(snapshot.step, MAPS), content)
        for step in outdated:
            self.folder.remove(file_name(step, MAPS))

    def add_examples(self, examples: StoredExamples) -> None:
        """In place of those before."""
        self.folder.write(EXAMPLES, examples.encode())

    def add_examples_csv(self, table: ExampleTable) -> None:
        self.folder.write(EXAMPLES_CSV, table.as_csv())

    def _write(self, step: int, content: bytes) -> None:
        self.folder.write(file_name(step), content)
        self.sizes[step] = len(content)


def _is_run_of(name: str, entry: str) -> bool:
    stem, dot, number = entry.partition(".")
    return stem == name and (not dot or number.isdecimal())


def _least_missed(steps: Iterable[int]) -> int:
    """The inner step that leaves the smallest gap. On a root scale, since maps change most at the start."""
    rising = np.array(sorted(steps))
    return int(rising[1:-1][(np.sqrt(rising[2:]) - np.sqrt(rising[:-2])).argmin()])
