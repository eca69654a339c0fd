"""The units' entropies: as scalars, histograms, sorted curves and maps."""

from collections.abc import Collection, Iterator

import numpy as np

from lightning_neurogram.drawing.charts import line_chart
from lightning_neurogram.drawing.map_page import MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.labels import at_step
from lightning_neurogram.views.records import Histogram, Record


def entropy_scalars(snapshot: Snapshot) -> Iterator[Record]:
    for name, entropy in _entropies(snapshot.profiles).items():
        yield Record(("entropy", "mean", name), snapshot.logged_step, float(entropy.mean()))
    for name, layer in snapshot.profiles.hidden.items():
        yield Record(("entropy", "dead_units", name), snapshot.logged_step, float(layer.dead.sum()))


def entropy_histograms(snapshot: Snapshot) -> Iterator[Record]:
    for name, entropy in _entropies(snapshot.profiles).items():
        yield Record(("entropy", "histogram", name), snapshot.logged_step, Histogram(entropy))


def entropy_pictures(snapshot: Snapshot, layers: Collection[str], has_profile: bool) -> Iterator[Record]:
    """Yields a map for each of `layers` and, if `has_profile`, the chart of all layers' sorted entropies."""
    profiles, step = snapshot.profiles, snapshot.logged_step
    if not _entropies(profiles):
        return
    if has_profile:
        yield Record(("entropy", "profile"), step, entropy_profile(profiles, step))
    for name in layers:
        unused = np.flatnonzero(profiles[name].dead | profiles[name].rare)
        yield Record(("entropy", "map", name), step, entropy_map(snapshot, name, unused, "are dead or rare"))


def entropy_map(snapshot: Snapshot, name: str, marked: np.ndarray, what: str) -> Sheet:
    """Draws a layer's entropies with the `marked` units in purple. `what` ends the sentence "units that ..."."""
    layer = snapshot.profiles[name]
    sheet = MapPage(name, f"purple: {len(marked)} of {layer.units} units that {what}", at_step(snapshot.logged_step))
    sheet.entropy_map(snapshot.layouts[name], np.nan_to_num(layer.entropy, nan=1), marked)
    return sheet.finish()


def entropy_profile(profiles: Profiles, step: int | None = None) -> Sheet:
    percent = np.linspace(0, 100, 201)
    lines = {name: (percent, np.quantile(values, percent / 100)) for name, values in _entropies(profiles).items()}
    labels = ("units, sorted (%)", f"entropy over {profiles.grouping}")
    return line_chart("Entropy profile", at_step(step), lines, labels)


def _entropies(profiles: Profiles) -> dict[str, np.ndarray]:
    if profiles.table.filled.sum() < 2:
        return {}
    return {name: layer.entropy for name, layer in profiles.hidden.items()}
