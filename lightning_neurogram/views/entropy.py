"""Entropy profiles, and the units that entropy marks for pruning."""

from collections.abc import Collection, Iterator

import numpy as np

from lightning_neurogram.analysis.candidates import CANDIDATE_SHARE, pruning_candidates
from lightning_neurogram.drawing.charts import line_chart
from lightning_neurogram.drawing.map_page import MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.maps import at_step
from lightning_neurogram.views.records import Histogram, Record, Table


def entropy_scalars(snapshot: Snapshot) -> Iterator[Record]:
    for name, entropy in _entropies(snapshot.profiles).items():
        yield Record(("entropy", "mean", name), snapshot.logged_step, float(entropy.mean()))
    for name, layer in snapshot.profiles.hidden.items():
        yield Record(("entropy", "dead_units", name), snapshot.logged_step, float(layer.dead.sum()))


def entropy_records(snapshot: Snapshot) -> Iterator[Record]:
    profiles, step = snapshot.profiles, snapshot.logged_step
    entropies = _entropies(profiles)
    if not entropies:
        return
    candidates, rows = pruning_candidates(entropies, profiles), []
    for name, entropy in entropies.items():
        layer, units = profiles[name], candidates[name]
        yield Record(("entropy", "histogram", name), step, Histogram(entropy))
        rows.append([name, layer.units, layer.dead.sum(), layer.rare.sum(), len(units), shortlist(units, 40)])
    caption = (
        f"The {CANDIDATE_SHARE:.0%} of units with the highest entropy over all layers, and all dead ones. "
        "Entropy alone can choose worse than chance, and the cost of removing these is not yet measured: "
        "when the fit ends, see the table 'measured'."
    )
    header = ["layer", "units", "dead", "rare", "candidates", "highest entropy first"]
    yield Record(("pruning", "candidates"), step, Table(caption, header, rows))


def entropy_pictures(snapshot: Snapshot, layers: Collection[str], has_profile: bool) -> Iterator[Record]:
    profiles, step = snapshot.profiles, snapshot.logged_step
    if not (entropies := _entropies(profiles)):
        return
    if has_profile:
        yield Record(("entropy", "profile"), step, entropy_profile(profiles, step))
    candidates = pruning_candidates(entropies, profiles)
    for name in layers:
        subtitle = f"purple: {len(candidates[name])} of {profiles[name].units} units, candidates for pruning"
        sheet = MapPage(name, subtitle, at_step(step))
        sheet.entropy_map(snapshot.layouts[name], entropies[name], candidates[name])
        yield Record(("pruning", "map", name), step, sheet.finish())


def entropy_profile(profiles: Profiles, step: int | None = None) -> Sheet:
    percent = np.linspace(0, 100, 201)
    lines = {name: (percent, np.quantile(values, percent / 100)) for name, values in _entropies(profiles).items()}
    labels = ("units, sorted (%)", f"entropy over {profiles.grouping}")
    return line_chart("Entropy profile", at_step(step), lines, labels)


def _entropies(profiles: Profiles) -> dict[str, np.ndarray]:
    if profiles.table.filled.sum() < 2:
        return {}
    return {name: layer.entropy for name, layer in profiles.hidden.items()}
