"""What is shown as text and numbers: the quality of the maps, and when they settled."""

from collections.abc import Iterator
from dataclasses import asdict

from lightning_neurogram.analysis.history import SETTLED, History
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.records import Record, Table

_MOST_ROWS = 100


def quality_scalars(snapshot: Snapshot) -> Iterator[Record]:
    from lightning_neurogram.layouts.quality import map_quality

    for name, layer in snapshot.profiles.hidden.items():
        if layer.units >= 3:
            for measure, value in asdict(map_quality(layer.nap, snapshot.layouts[name], layer.values)).items():
                yield Record(("quality", measure, name), snapshot.logged_step, value)


def settling_table(history: History) -> Iterator[Record]:
    profiles = history.last.profiles
    layers = list(profiles.hidden)
    settled = [
        [None if step is None else history.logged_steps[step] for step in history.settled[name]] for name in layers
    ]
    rows = [
        [group, *("not yet" if steps[number] is None else steps[number] for steps in settled)]
        for number, group in enumerate(profiles.groups)
        if profiles.counts[number]
    ]
    caption = f"The step from which each map keeps a cosine of at least {SETTLED} with its final form."
    caption += f" The first {_MOST_ROWS} groups; settled_steps(run) has them all." if len(rows) > _MOST_ROWS else ""
    yield Record(
        ("final", "settled"), history.last.logged_step, Table(caption, [profiles.grouping, *layers], rows[:_MOST_ROWS])
    )
