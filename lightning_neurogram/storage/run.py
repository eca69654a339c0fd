"""`Run` and `load_run`: finding a stored run, and reading it."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from typing import IO, TYPE_CHECKING, Literal, TypeVar

import numpy as np

from lightning_neurogram.errors import NeurogramError, UnknownName, shortlist, unknown
from lightning_neurogram.results import plotting
from lightning_neurogram.results.example_table import ExampleTable
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import INPUT, Profiles
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Outline, Snapshot
from lightning_neurogram.storage.examples import read_examples
from lightning_neurogram.storage.folder import MAPS, PRUNING, RUNS, Folder, file_name, warn_if_damaged
from lightning_neurogram.storage.pruning import decode_pruning
from lightning_neurogram.storage.snapshot import decode, decode_outline, open_arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

DEFAULT_NAME = "fit"
_LEVELS_TO_SEARCH = 3  # Enough to get from a Trainer's root to lightning_logs/version_0.


class Run:
    """The snapshots, findings and examples that `Neurogram` or `Monitor` stored. Get one from `load_run`.

    `run[step]` gives the `Profiles` at a step, and iterating gives the steps. Snapshots are read from disk when they
    are asked for; to see those stored after the run was opened, open it again. In a notebook, a run is displayed as
    the Neurogram tab.

    Args:
        folder: The run's own folder, such as "lightning_logs/version_0/neurogram/fit".

    Attributes:
        steps: The training step of each snapshot, in rising order. For a Trainer, this is its `global_step`.

    Example:
        >>> from lightning_neurogram import demo
        >>> run = demo.stored_run("shortcut")  # Every 3 of the training set has a white patch.
        >>> run.findings[0].kind, run.findings[0].groups
        ('shortcut', ['3'])
        >>> run.steps[0], run.steps[-1]
        (0, 408)
        >>> run[408]["dense.relu"].values.shape  # [classes, units]
        (10, 128)
        >>> len(run.examples["loss"])
        718
        >>> figure = run.plot(kind="overview")
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = folder = folder if isinstance(folder, Folder) else Folder(folder)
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
        """Reads one snapshot.

        Args:
            step: One of `steps`. By default, the last that can be read.
            maps: Also read the whole feature maps, which `LayerProfile.nap` then holds. Only the last snapshot of a
                finished run has them.
            only: The name of a layer, to read no other. If the snapshot has no such layer, all are read.

        Returns:
            The profiles and the layouts at that step.

        Raises:
            KeyError: If there is no snapshot at `step`.
            NeurogramError: If its file is damaged, or the run has no snapshot.
        """
        if step is None:
            if (last := next(self.snapshots(self.steps[::-1], maps, only), None)) is None:
                raise NeurogramError(
                    f"The run in {self.folder.url} has no snapshot{' that can be read' if self._stored else ' yet'}."
                )
            return last
        if step not in self._stored:
            if isinstance(step, int) and step < 0:
                raise KeyError(f"A run is indexed by training step. To count from the end, use run[run.steps[{step}]].")
            raise UnknownName("step", step, self.steps)
        return self._read(step, maps and [step] == self.steps[-1:], only)

    def input_snapshot(self) -> Snapshot | None:
        """Returns the layer "input" with its whole feature maps, from the newest snapshot that has them, or None.

        Unlike other layers' feature maps, these are stored while training is still going on.
        """
        for outline in read_outlines(self, sorted(self._steps_with_maps & self._stored, reverse=True)):
            with warn_if_damaged():
                return self._read(outline.point.step, True, INPUT) if INPUT in outline.layers else None
        return None

    def _read(self, step: int, maps: bool, only: str | None) -> Snapshot:
        def wanted(file: IO[bytes]) -> dict[str, np.ndarray]:
            arrays = open_arrays(file)
            # A key ends in its layer's number, and the input is layer 0.
            return {key: arrays[key] for key in arrays if only != INPUT or key.endswith("/0")}

        whole: dict[str, np.ndarray] = {}
        if maps and step in self._steps_with_maps:
            with warn_if_damaged():
                whole = self.folder.read(file_name(step, MAPS), wanted)
        return self.folder.read(file_name(step), lambda file: decode(open_arrays(file), whole, only))

    def snapshots(self, steps: Iterable[int], maps: bool = False, only: str | None = None) -> Iterator[Snapshot]:
        """Reads several snapshots, one at a time. A damaged one is skipped with a warning, and removed from `steps`.

        Args:
            steps: The steps to read, such as `run.steps`.
            maps: As for `snapshot`.
            only: As for `snapshot`.
        """
        return self._readable(steps, lambda step: self.snapshot(step, maps, only))

    def _readable(self, steps: Iterable[int], read: Callable[[int], T]) -> Iterator[T]:
        for step in list(steps):
            found = None
            with warn_if_damaged():
                found = read(step)
            if found is None:
                self.steps = [other for other in self.steps if other != step]
            else:
                yield found

    @property
    def damaged_steps(self) -> list[int]:
        """The steps whose snapshots have been found unreadable so far."""
        return sorted(self._stored.difference(self.steps))

    @property
    def info(self) -> RunInfo | None:
        """How the model and its data were read, and what was left out. None for a run stored in format 1."""
        with warn_if_damaged():
            return self.folder.info()
        return None

    @property
    def findings(self) -> list[Finding]:
        """The problems and notes of the last snapshot that was checked for them, the most serious first."""
        examined = (snapshot.profiles.findings for snapshot in self.snapshots(reversed(self.steps)))
        return next((findings for findings in examined if findings is not None), [])

    @property
    def examples(self) -> ExampleTable | None:
        """A row for each held-out example, with its label, prediction and loss, at the same snapshot as `findings`.

        None if the run has no such table, as in format 1.
        """
        stored = read_examples(self.folder)
        return stored.table if stored else None

    @property
    def pruning(self) -> PruningCurves | None:
        """How the model's score falls as units are removed, at the last step. None if that was not measured."""
        if not self.folder.has(PRUNING):
            return None

        with warn_if_damaged():
            step, curves = self.folder.read(PRUNING, decode_pruning)
            return curves if [step] == self.steps[-1:] else None
        return None

    def layout(self, layer: str) -> np.ndarray:
        """Returns the positions of a layer's units on the last snapshot's maps: [units, 2], in [0, 1].

        Args:
            layer: The layer's name.
        """
        snapshot = self.snapshot(maps=False)
        return snapshot.layouts[snapshot.profiles[layer].name]

    def plot(
        self, layer: str | None = None, kind: Literal["filmstrip", "layers", "overview"] = "filmstrip"
    ) -> "Figure":
        """Draws the run as a matplotlib figure. For the maps at one step, use `run[step].plot()`.

        Args:
            layer: The layer of a filmstrip. By default, the last.
            kind: "filmstrip" shows one layer's maps at several steps. "layers" shows how well each layer separates the
                groups over training. "overview" shows the problems, the accuracy by group, and all maps in small.

        Returns:
            The figure. Save it with `savefig`.
        """
        return plotting.backend().plot_run(self, layer, kind)

    def _repr_html_(self) -> str | None:
        return plotting.backend().html_of(self) if self.steps else None

    def __repr__(self) -> str:
        if not self.steps:
            return f"Run({self.folder.url!r}, no snapshots)"
        span = f"{len(self)} snapshots from step {self.steps[0]} to {self.steps[-1]}"
        return f"Run({self.folder.url!r}, {span})\n{self.snapshot(maps=False).profiles!r}"


def read_outlines(run: Run, steps: Iterable[int]) -> Iterator[Outline]:
    """Reads only the scores and the names of the snapshots at `steps`, which is faster than `Run.snapshots`."""

    def read(step: int) -> Outline:
        if step not in run._outlines:
            run._outlines[step] = run.folder.read(file_name(step), lambda file: decode_outline(open_arrays(file)))
        return run._outlines[step]

    return run._readable(steps, read)


def load_run(path: str | PathLike[str], name: str | None = None) -> Run:
    """Opens what `Neurogram` or `Monitor` stored, during training or after it. This does not import torch.

    Args:
        path: The logger's `log_dir`, such as "lightning_logs/version_0". Or a folder with exactly one such folder below
            it, or a run's own folder. It may be an fsspec URL.
        name: Which run of that log folder: "fit", "validate", "test", or "fit-NAME" for `Neurogram(name="NAME")`. A
            second fit in the same folder is "fit.2", and "fit" opens the newest. By default, the only run or "fit".

    Returns:
        The run. A snapshot whose file is cut short is left out of its steps, with a warning.

    Raises:
        NeurogramError: If there is no such run, several log folders below `path` hold runs, or the run was stored in a
            newer format.

    Example:
        >>> from lightning_neurogram import demo, load_run
        >>> path = demo.stored_run().folder.url  # After a fit of your own: trainer.log_dir
        >>> run = load_run(path)
        >>> list(run[run.steps[-1]])
        ['conv.relu', 'dense.relu']
        >>> [finding.kind for finding in run.findings if finding.severity == "problem"]
        []
    """
    run = Run(_find_run(Folder(path), name))
    for step in run.folder.truncated_steps():
        next(run.snapshots([step]), None)  # Trying to read it gives the warning, and removes it from the steps.
    return run


def _find_run(folder: Folder, name: str | None) -> Folder:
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
    for _ in range(_LEVELS_TO_SEARCH):
        if found := [candidate for candidate in level if candidate.runs()]:
            if len(found) > 1:
                raise NeurogramError(f"Several log folders hold runs; name one: {shortlist(f.url for f in found)}.")
            return found[0]
        level = [child for parent in level for child in parent.folders()]
    raise NeurogramError(
        f"Found no Neurogram run in {folder.url}, or up to {_LEVELS_TO_SEARCH - 1} folders below it. "
        "Pass the logger's log_dir, such as lightning_logs/version_0."
    )
