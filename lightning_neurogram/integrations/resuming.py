"""Opens the stored run that a Trainer writes to: a new one, or the one that its checkpoint belongs to."""

from dataclasses import replace

from pytorch_lightning import Trainer

from lightning_neurogram.errors import NeurogramError, warn
from lightning_neurogram.integrations.loggers import log_folder
from lightning_neurogram.options import Views
from lightning_neurogram.storage.folder import RUNS, Folder, Manifest
from lightning_neurogram.storage.store import Store


def open_store(trainer: Trainer, name: str, views: Views, budget: float, saved: dict | None, step: int) -> Store:
    """`saved` is what the checkpoint holds of the run."""
    folder = log_folder(trainer)
    earlier = saved and _earlier_run(trainer, saved, folder)
    try:
        if earlier:
            return Store.resume(*earlier, step, folder, name, views, budget)
        return Store.start(folder, name, Manifest(views=views), budget)
    except OSError as error:
        raise NeurogramError(f"Cannot store the run in {folder.url}: {error}. Log to another folder.") from error


def _earlier_run(trainer: Trainer, saved: dict, folder: Folder) -> tuple[Folder, Manifest] | None:
    """In this log folder, where the checkpoint says, or beside the checkpoint, in case the logs were moved."""
    beside = _runs_in(Folder(trainer.ckpt_path).parent.parent) if trainer.ckpt_path else []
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
