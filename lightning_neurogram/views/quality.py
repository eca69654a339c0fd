"""The quality measures of each layer's maps, as scalars."""

from collections.abc import Iterator
from dataclasses import asdict

from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.records import Record


def quality_scalars(snapshot: Snapshot) -> Iterator[Record]:
    from lightning_neurogram.layouts.quality import map_quality

    for name, layer in snapshot.profiles.hidden.items():
        if layer.units >= 3:
            for measure, value in asdict(map_quality(layer.nap, snapshot.layouts[name], layer.values)).items():
                yield Record(("quality", measure, name), snapshot.logged_step, value)
