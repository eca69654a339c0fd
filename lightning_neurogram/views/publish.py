"""Sends records to outputs, and lists the views that are drawn when a run has ended.

TensorBoard cannot replace what it has stored. So whatever is drawn for a second time gets a new prefix in its tags.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lightning_neurogram.analysis.history import History
from lightning_neurogram.options import Views
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.profiles import UtteranceActivity
from lightning_neurogram.storage.folder import Folder, Manifest
from lightning_neurogram.storage.run import DEFAULT_NAME, Run
from lightning_neurogram.views.arrangement import MOST_PAGES
from lightning_neurogram.views.final import confidence_over_training, final_view, settling_table
from lightning_neurogram.views.layers import layers_view
from lightning_neurogram.views.live import LiveView
from lightning_neurogram.views.outputs import EventOutput, FigureOutput
from lightning_neurogram.views.overview import overview_record
from lightning_neurogram.views.pruning import pruning_views
from lightning_neurogram.views.records import Output, Record
from lightning_neurogram.views.scan import scan_views
from lightning_neurogram.views.side_by_side import beside_another_run
from lightning_neurogram.views.similarity import similarity_views


def publish(records: Iterable[Record], outputs: Sequence[Output], prefix: Sequence[str] = ()) -> None:
    for record in with_progress(records, "drawing") if outputs else ():
        for output in outputs:
            output(record.tag(prefix), record)


def live_prefix(folder: Folder, manifest: Manifest) -> list[str]:
    """The prefix of the tags during a run. It changes each time that the fit resumes from an earlier step."""
    return _run_prefix(folder) + ([f"resumed_{manifest.rewinds}"] if manifest.rewinds else [])


def claim_final_prefix(folder: Folder) -> list[str]:
    """Returns a prefix that no earlier final view of this run has used, and notes that in the run's manifest."""
    manifest = folder.manifest()
    folder.write_manifest(replace(manifest, final_views=manifest.final_views + 1))
    return _run_prefix(folder) + ([f"drawing_{manifest.final_views + 1}"] if manifest.final_views else [])


def closing_records(
    history: History,
    views: Views,
    class_name: str | None = None,
    most_pages: int | None = MOST_PAGES,
    utterance: UtteranceActivity | None = None,
    is_brief: bool = False,
) -> Iterator[Record]:
    """Yields the views of the whole run.

    Args:
        class_name: The class whose confidence maps are shown over training. By default the most overconfident.
        most_pages: As in `Arrangement.of`.
        utterance: The activations during one utterance, to animate.
        is_brief: As in `final_view`.
    """
    has_all = views.pictures == "all"
    yield from beside_another_run(history.last, views)
    if len(history.logged_steps) > 1:
        yield from confidence_over_training(history, views, class_name) if has_all else ()
        yield from final_view(history, views, most_pages, is_brief)
        yield from settling_table(history)
    yield from similarity_views(history.last) if has_all else ()
    yield from scan_views(history.last.profiles, history.last.logged_step, utterance, has_all)


def render_events(run: Run, views: Views, class_name: str | None = None) -> str:
    """Draws all pictures of a stored run into its TensorBoard log folder, and returns that folder."""
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    log_folder, records = run.folder.parent.parent.url, list(_everything(run, views, class_name, MOST_PAGES))
    writer = EventFileWriter(log_folder, filename_suffix=".neurogram")
    try:
        publish(records, [EventOutput(writer)], claim_final_prefix(run.folder))
    finally:
        writer.close()
    return log_folder


def render_figures(run: Run, views: Views, class_name: str | None, folder: Path, formats: Sequence[str]) -> list[Path]:
    """Writes all pictures of a stored run as files in `folder`, and returns their paths."""
    output = FigureOutput(folder, formats)
    publish(_everything(run, views, class_name, None), [output])
    return output.written


def _everything(run: Run, views: Views, class_name: str | None, most_pages: int | None) -> Iterator[Record]:
    """Yields all views of a stored run. Those of the last snapshot go under "final", apart from the live tags."""
    history, views = History(run), replace(views, pictures="all")
    yield overview_record(history.last, history.trend, run.info, views)
    yield from closing_records(history, views, class_name, most_pages)
    yield from layers_view(history.trend, ("final", "layers"))
    if (curves := run.pruning) is not None:
        yield from pruning_views(curves, history.last, run.info, views)
    for record in LiveView(views, most_pages).pictures(history.last):
        yield replace(record, path=("final", "last_step", *record.path))


def _run_prefix(folder: Folder) -> list[str]:
    return [] if folder.name == DEFAULT_NAME else [folder.name]
