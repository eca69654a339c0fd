"""Opens the stored run that a fit writes to: a new one, or the one that its checkpoint belongs to."""

from dataclasses import replace

from lightning_neurogram.errors import NeurogramError, warn
from lightning_neurogram.options import Views
from lightning_neurogram.storage.folder import RUNS, Folder, Manifest
from lightning_neurogram.storage.store import Store


def open_store(
    folder: Folder, name: str, views: Views, budget: float, saved: dict | None, step: int, moved: Folder | None = None
) -> Store:
    """`saved` is what the checkpoint holds of the run, and `moved` the log folder that the checkpoint lies in."""
    earlier = saved and _earlier_run(saved, folder, moved)
    try:
        if earlier:
            return Store.resume(*earlier, step, folder, name, views, budget)
        return Store.start(folder, name, Manifest(views=views), budget)
    except OSError as error:
        raise NeurogramError(f"Cannot store the run in {folder.url}: {error}. Log to another folder.") from error


def _earlier_run(saved: dict, folder: Folder, moved: Folder | None) -> tuple[Folder, Manifest] | None:
    """In this log folder, where the checkpoint says, or beside the checkpoint, in case the logs were moved."""
    beside = _runs_in(moved) if moved else []
    own = Folder(saved["folder"])
    # A copy of a run has its id, so the name tells them apart.
    for candidate in sorted((*_runs_in(folder), own, *beside), key=lambda one: one.name != own.name):
        manifest = candidate.manifest() if candidate.is_run() else None
        if manifest and (manifest.id == saved["id"] or (not manifest.id and candidate.url == own.url)):
            return candidate, replace(manifest, id=saved["id"])
    warn(f"The checkpoint's snapshots are no longer in {saved['folder']}, so the history starts anew.")
    return None


def _runs_in(folder: Folder) -> list[Folder]:
    return [folder / RUNS / entry for entry in (folder / RUNS).sizes()]
