"""Writes a run: starts or resumes it, adds snapshots, and keeps it within its limit of disk space."""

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
    """Writes to one run's folder.

    Attributes:
        max_bytes: When the snapshots take more space than this, some between the first and the last are deleted.
        sizes: The size in bytes of each snapshot, by step.
        thinned: Whether a snapshot has been deleted for that reason.
    """

    def __init__(self, folder: Folder, manifest: Manifest, max_bytes: float) -> None:
        self.folder, self.manifest, self.max_bytes = folder, manifest, max_bytes
        self.sizes = folder.steps()
        self.thinned = False
        folder.write_manifest(manifest)

    @classmethod
    def start(cls, log_folder: Folder, name: str, manifest: Manifest, max_bytes: float) -> "Store":
        """Starts a new run. If the log folder has runs of that name, the new one gets the next number."""
        number = max((number for number, other, _ in log_folder.numbered_runs() if other == name), default=0)
        while True:
            number += 1
            folder = log_folder / RUNS / (name if number == 1 else f"{name}.{number}")
            try:
                folder.fs.makedirs(folder.path, exist_ok=False)
            except FileExistsError:  # Another job got there first.
                continue
            return cls(folder, manifest, max_bytes)

    @classmethod
    def resume(
        cls,
        earlier: Folder,
        manifest: Manifest,
        step: int,
        log_folder: Folder,
        name: str,
        views: Views,
        max_bytes: float,
    ) -> "Store":
        """Continues the `earlier` run from `step`.

        The first fit that resumes from this step in the run's own log folder continues in place, and deletes the later
        snapshots. Any other fit gets a new run with a copy of the history, so that it overwrites no other fit's.
        """
        examples = read_examples(earlier) if manifest.format > 1 else None
        examples = examples if examples and examples.step <= step else None
        marker = f"{RESUMED}-{step:09d}"
        if earlier.parent.parent.url != log_folder.url or not earlier.claim(marker):
            store = cls.start(log_folder, name, Manifest(manifest.id, views), max_bytes)
            for kept in (kept for kept in earlier.steps() if kept <= step):
                store._write(kept, earlier.read(file_name(kept), lambda file: file.read()))
            if examples:
                store.add_examples(examples)
            store.folder.claim(marker)
            return store
        stale = [(later, kind) for kind in (MAPS, SNAPSHOT) for later in reversed(earlier.steps(kind)) if later > step]
        manifest = replace(manifest, views=views, rewinds=manifest.rewinds + bool(stale), format=FORMAT)
        store = cls(earlier, manifest, max_bytes)
        outdated = {PRUNING, CANDIDATES, EXAMPLES_CSV} | (set() if examples else {EXAMPLES})
        for entry in earlier.sizes():
            # This fit writes new checkpoints at the later steps, so nothing has resumed from those yet.
            is_later_marker = entry.startswith(RESUMED) and entry > marker
            if entry in outdated or is_later_marker:
                earlier.remove(entry)
        for later, kind in stale:
            earlier.remove(file_name(later, kind))
            store.sizes.pop(later, None)
        return store

    def add(self, snapshot: Snapshot, only: list[str] | None = None) -> None:
        """Stores a snapshot without its feature maps. `only` limits it to those groupings, with no findings."""
        self._write(snapshot.step, encode(snapshot, only))
        while sum(self.sizes.values()) > self.max_bytes and len(self.sizes) > 2:
            step = _step_to_drop(self.sizes)
            self.folder.remove(file_name(step))
            del self.sizes[step]
            self.thinned = True

    def add_info(self, info: RunInfo) -> None:
        self.folder.write(INFO, json.dumps(asdict(info), indent=2).encode())

    def add_maps(self, snapshot: Snapshot, only: str | None = None) -> None:
        """Stores the whole feature maps of all layers, or `only` of one, and deletes those of other steps."""
        outdated = self.folder.steps(MAPS).keys() - {snapshot.step}
        if content := encode_maps(snapshot.profiles, only):
            self.folder.write(file_name(snapshot.step, MAPS), content)
        for step in outdated:
            self.folder.remove(file_name(step, MAPS))

    def add_examples(self, examples: StoredExamples) -> None:
        """Replaces the table of examples."""
        self.folder.write(EXAMPLES, examples.encode())

    def add_examples_csv(self, table: ExampleTable) -> None:
        self.folder.write(EXAMPLES_CSV, table.as_csv())

    def _write(self, step: int, content: bytes) -> None:
        self.folder.write(file_name(step), content)
        self.sizes[step] = len(content)


def _step_to_drop(steps: Iterable[int]) -> int:
    """Returns the step whose removal leaves the smallest gap, and never the first or the last.

    Gaps are measured between the square roots of the steps, which keeps more of the start, where maps change most.
    """
    rising = np.array(sorted(steps))
    return int(rising[1:-1][(np.sqrt(rising[2:]) - np.sqrt(rising[:-2])).argmin()])
