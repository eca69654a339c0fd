"""Opens the stored run that a fit writes to: a new one, or the one that its checkpoint belongs to."""

from dataclasses import replace

from lightning_neurogram.errors import NeurogramError, warn
from lightning_neurogram.options import Views
from lightning_neurogram.storage.folder import RUNS, Folder, Manifest
from lightning_neurogram.storage.store import Store


def open_store(
    folder: Folder,
    name: str,
    views: Views,
    max_bytes: float,
    saved: dict | None,
    step: int,
    checkpoint_logs: Folder | None = None,
) -> Store:
    """Resumes the run that a checkpoint belongs to or, if there is none, starts a new one.

    Args:
        folder: The log folder.
        name: The run's name, such as "fit".
        views: How the run is drawn.
        max_bytes: The disk space for its snapshots.
        saved: The run's state from the checkpoint, if any.
        step: The step that the checkpoint was saved at.
        checkpoint_logs: The log folder that the checkpoint lies in, to find the run if the logs have been moved.
    """
    earlier = saved and _earlier_run(saved, folder, checkpoint_logs)
    try:
        if earlier:
            return Store.resume(*earlier, step, folder, name, views, max_bytes)
        return Store.start(folder, name, Manifest(views=views), max_bytes)
    except OSError as error:
        raise NeurogramError(f"Cannot store the run in {folder.url}: {error}. Log to another folder.") from error


def _earlier_run(saved: dict, folder: Folder, checkpoint_logs: Folder | None) -> tuple[Folder, Manifest] | None:
    """Looks for the run's id in this log folder, at the path in the checkpoint, and beside the checkpoint."""
    near_checkpoint = _runs_in(checkpoint_logs) if checkpoint_logs else []
    original = Folder(saved["folder"])
    # Copies of a run share its id, so folders of the original's name come first.
    for candidate in sorted((*_runs_in(folder), original, *near_checkpoint), key=lambda one: one.name != original.name):
        manifest = candidate.manifest() if candidate.is_run() else None
        # A damaged manifest has no id. Then only the original path counts.
        if manifest and (manifest.id == saved["id"] or (not manifest.id and candidate.url == original.url)):
            return candidate, replace(manifest, id=saved["id"])
    warn(f"The checkpoint's snapshots are no longer in {saved['folder']}, so the history starts anew.")
    return None


def _runs_in(folder: Folder) -> list[Folder]:
    return [folder / RUNS / entry for entry in (folder / RUNS).sizes()]
