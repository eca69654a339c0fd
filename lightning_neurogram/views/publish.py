"""Sends a run's records to outputs, under tags in which steps only rise."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from lightning_neurogram.profiles.folder import Folder, Manifest
from lightning_neurogram.profiles.run import DEFAULT_NAME, Run
from lightning_neurogram.views.arrangement import MOST_PAGES
from lightning_neurogram.views.final import confidence_over_training, final_view
from lightning_neurogram.views.history import History
from lightning_neurogram.views.live import LiveView
from lightning_neurogram.views.outputs import EventOutput, FigureOutput
from lightning_neurogram.views.records import Output, Record


def publish(records: Iterable[Record], outputs: Sequence[Output], prefix: Sequence[str] = ()) -> None:
    for record in records if outputs else ():
        for output in outputs:
            output(record.tag(prefix), record)


def live_prefix(folder: Folder, manifest: Manifest) -> list[str]:
    return _run_prefix(folder) + ([f"resumed_{manifest.rewinds}"] if manifest.rewinds else [])


def claim_final_prefix(folder: Folder) -> list[str]:
    """A prefix that no earlier final view of this run has had."""
    manifest = folder.manifest()
    folder.write_manifest(replace(manifest, final_views=manifest.final_views + 1))
    return _run_prefix(folder) + ([f"drawing_{manifest.final_views + 1}"] if manifest.final_views else [])


def closing_records(
    run: Run, history: History, class_name: str | None = None, most_pages: int | None = MOST_PAGES
) -> Iterable[Record]:
    views = run.manifest.views
    if len(run) < 2:
        return ()
    return chain(confidence_over_training(history, views, class_name), final_view(history, views, most_pages))


def render_events(run: Run, class_name: str | None = None) -> str:
    """Draw the run into its log folder, which is returned."""
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    log_folder, records = run.folder.parent.parent.url, list(_everything(run, class_name, MOST_PAGES))
    writer = EventFileWriter(log_folder, filename_suffix=".neurogram")
    try:
        publish(records, [EventOutput(writer)], claim_final_prefix(run.folder))
    finally:
        writer.close()
    return log_folder


def render_figures(run: Run, folder: Path, formats: Sequence[str], class_name: str | None = None) -> list[Path]:
    output = FigureOutput(folder, formats)
    publish(_everything(run, class_name, None), [output])
    return output.written


def _everything(run: Run, class_name: str | None, most_pages: int | None) -> Iterable[Record]:
    """The final view, and the last snapshot's pictures, filed with it so that they meet no live tag."""
    history = History(run)
    last = LiveView(run.manifest.views, most_pages).pictures(history.last)
    filed = (replace(record, path=("final", "last_step", *record.path)) for record in last)
    return chain(closing_records(run, history, class_name, most_pages), filed)


def _run_prefix(folder: Folder) -> list[str]:
    return [] if folder.name == DEFAULT_NAME else [folder.name]
