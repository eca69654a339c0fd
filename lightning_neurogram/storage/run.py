"""Reads a stored run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import IO, TYPE_CHECKING, Literal, TypeVar

import numpy as np

from lightning_neurogram.errors import NeurogramError, UnknownName, shortlist, unknown, warn
from lightning_neurogram.results import plotting
from lightning_neurogram.results.example_table import ExampleTable
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import INPUT, Profiles
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Outline, Snapshot
from lightning_neurogram.storage.examples import StoredExamples
from lightning_neurogram.storage.folder import EXAMPLES, MAPS, PRUNING, RUNS, Damaged, Folder, file_name
from lightning_neurogram.storage.pruning import decode_pruning
from lightning_neurogram.storage.snapshot import decode, decode_outline, open_arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

DEFAULT_NAME = "fit"


class Run:
    """The snapshots that a run had when it was opened. Each is read when it is asked for."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        sizes = folder.sizes()
        self.steps: list[int] = list(folder.steps(sizes=sizes))
        self._stored, self._steps_with_maps = set(self.steps), set(folder.steps(MAPS, sizes))
        self._outlines: dict[int, Outline] = {}

    def __getitem__(self, step: int) -> Profiles:
        return self.snapshot(step).profiles

    def __iter__(self) -> Iterator[int]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def snapshot(self, step: int | None = None, maps: bool = True, only: str | None = None) -> Snapshot:
        """By default the last. Only that one has whole feature maps, and only if the run came to its end.

        `only` names the one layer to read.
        """
        if step is None:
            if (last := next(self.snapshots(self.steps[::-1], maps, only), None)) is None:
                raise NeurogramError(
                    f"The run in {self.folder.url} has no snapshot{' that can be read' if self._stored else ' yet'}."
                )
            return last
        if step not in self._stored:
            raise UnknownName("step", step, self.steps)
        return self._read(step, maps and [step] == self.steps[-1:], only)

    def input_snapshot(self) -> Snapshot | None:
        """The newest one with the whole profiles of the layer "input", also while the run goes on; that layer alone."""
        for outline in self.outlines(sorted(self._steps_with_maps & self._stored, reverse=True)):
            with self._unless_damaged():
                return self._read(outline.point.step, True, INPUT) if INPUT in outline.layers else None
        return None

    def _read(self, step: int, maps: bool, only: str | None) -> Snapshot:
        def wanted(file: IO[bytes]) -> dict[str, np.ndarray]:
            arrays = open_arrays(file)  # The input is the first layer.
            return {key: arrays[key] for key in arrays if only != INPUT or key.endswith("/0")}

        whole: dict[str, np.ndarray] = {}
        if maps and step in self._steps_with_maps:
            with self._unless_damaged():
                whole = self.folder.read(file_name(step, MAPS), wanted)
        return self.folder.read(file_name(step), lambda file: decode(open_arrays(file), whole, only))

    def snapshots(self, steps: Iterable[int], maps: bool = False, only: str | None = None) -> Iterator[Snapshot]:
        """Those that can be read. A damaged one is named in a warning, and leaves `steps`."""
        return self._readable(steps, lambda step: self.snapshot(step, maps, only))

    def outlines(self, steps: Iterable[int]) -> Iterator[Outline]:
        """As `snapshots`, without their profiles."""

        def read(step: int) -> Outline:
            if step not in self._outlines:
                self._outlines[step] = self.folder.read(file_name(step), lambda file: decode_outline(open_arrays(file)))
            return self._outlines[step]

        return self._readable(steps, read)

    def _readable(self, steps: Iterable[int], read: Callable[[int], T]) -> Iterator[T]:
        for step in list(steps):
            found = None
            with self._unless_damaged():
                found = read(step)
            if found is None:
                self.steps = [other for other in self.steps if other != step]
            else:
                yield found

    @property
    def damaged_steps(self) -> list[int]:
        """Those that have been found unreadable so far."""
        return sorted(self._stored.difference(self.steps))

    @property
    def info(self) -> RunInfo | None:
        """How the model was read, and what was left out. None for a run of format 1."""
        with self._unless_damaged():
            return self.folder.info()
        return None

    @property
    def findings(self) -> list[Finding]:
        """Those of the last snapshot that was examined, gravest first."""
        examined = (snapshot.profiles.findings for snapshot in self.snapshots(reversed(self.steps)))
        return next((findings for findings in examined if findings is not None), [])

    @property
    def examples(self) -> ExampleTable | None:
        """A row for each held-out example, at the last snapshot that was examined. None for a run of format 1."""
        stored = self.stored_examples()
        return stored.table if stored else None

    def stored_examples(self) -> StoredExamples | None:
        if EXAMPLES in self.folder.sizes():
            with self._unless_damaged():
                return self.folder.read(EXAMPLES, StoredExamples.decode)
        return None

    @property
    def pruning(self) -> PruningCurves | None:
        """What pruning was measured to cost at the last step, if it was."""
        if PRUNING not in self.folder.sizes():
            return None

        with self._unless_damaged():
            step, curves = self.folder.read(PRUNING, decode_pruning)
            return curves if [step] == self.steps[-1:] else None
        return None

    def layout(self, layer: str) -> np.ndarray:
        """[units, 2]: the last snapshot's layout."""
        snapshot = self.snapshot(maps=False)
        return snapshot.layouts[snapshot.profiles[layer].name]

    def plot(
        self, layer: str | None = None, kind: Literal["filmstrip", "layers", "overview"] = "filmstrip"
    ) -> "Figure":
        """One layer's "filmstrip", by default the last one's; all "layers" by steps; or the run's "overview"."""
        return plotting.backend().plot_run(self, layer, kind)

    @contextmanager
    def _unless_damaged(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            warn(f"{error} It is passed over.")

    def _repr_html_(self) -> str | None:
        return plotting.backend().html_of(self) if self.steps else None

    def __repr__(self) -> str:
        if not self.steps:
            return f"Run({self.folder.url!r}, no snapshots)"
        span = f"{len(self)} snapshots from step {self.steps[0]} to {self.steps[-1]}"
        return f"Run({self.folder.url!r}, {span})\n{self.snapshot(maps=False).profiles!r}"


def load_run(path: str | PathLike[str], name: str | None = None) -> Run:
    """Open the run in a logger's `log_dir`.

    Args:
        path: A log folder, a run's own folder, or a folder with exactly one log folder below it. May be an fsspec URL.
        name: Which of a log folder's runs, such as "test" or "fit.2". By default the last "fit", or the only one.
    """
    run = Run(_find(Folder(path), name))
    for step in run.folder.cut_short():
        next(run.snapshots([step]), None)  # Names it, and takes it off the steps.
    return run


def _find(folder: Folder, name: str | None) -> Folder:
    if folder.is_run():
        return folder
    log_folder = folder if folder.runs() else _only_log_folder_below(folder)
    runs = log_folder.runs()
    if name is None:
        name = next(iter(runs)) if len(runs) == 1 else DEFAULT_NAME
    if name not in runs and name not in (log_folder / RUNS).sizes():
        raise unknown("run name", name, runs)
    return runs.get(name, log_folder / RUNS / name)


def _only_log_folder_below(folder: Folder) -> Folder:
    if not folder.fs.isdir(folder.path):
        raise NeurogramError(f"There is no folder {folder.url}.")
    level = [folder.parent] if folder.name == RUNS else [folder]
    for _ in range(3):
        if found := [candidate for candidate in level if candidate.runs()]:
            if len(found) > 1:
                raise NeurogramError(f"Several log folders hold runs; name one: {shortlist(f.url for f in found)}.")
            return found[0]
        level = [child for parent in level for child in parent.folders()]
    raise NeurogramError(
        f"Found no Neurogram run in {folder.url}. Pass the log_dir of the TensorBoard logger, or else the first."
    )
