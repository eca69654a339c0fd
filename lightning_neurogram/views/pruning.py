"""The measured cost of pruning, as tables and pictures."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.drawing.charts import line_chart
from lightning_neurogram.drawing.scan import remains
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Views
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views import pruning_advice as advice
from lightning_neurogram.views.entropy import entropy_map
from lightning_neurogram.views.records import Record, Table

_HEADER = ["layer", "units", "can go", "which"]


def pruning_views(
    measured: PruningCurves | str, last: Snapshot, info: RunInfo | None, views: Views
) -> Iterator[Record]:
    """Yields the tables and pictures. `measured` is the curves, or the reason why there are none."""
    step = last.logged_step
    if isinstance(measured, str):
        table = Table(advice.unmeasured(measured), [], [], advice.line_to_measure(info, None))
        yield Record(("pruning", "measured"), step, table)
        return
    best, line = measured.within(), advice.line_to_prune(measured, info)
    left_alone = [[name, "", 0, f"left alone: {reason}"] for name, reason in measured.left_alone.items()]
    table = Table(advice.verdict(measured), _HEADER, [*advice.by_layer(measured, best), *left_alone], line)
    yield Record(("pruning", "measured"), step, table)
    if (by_entropy := advice.entropy_candidates(measured)) is not None:
        table = Table(
            advice.entropy_verdict(measured),
            [*_HEADER[:2], "candidates", "which"],
            advice.by_layer(measured, by_entropy),
        )
        yield Record(("pruning", "candidates"), step, table)
    yield Record(("pruning", measured.measure.name.replace(" ", "_")), step, accuracy_chart(measured))
    on_maps = advice.on_maps(measured, best, last.profiles.hidden)
    for name in list(on_maps)[0 if views.pictures == "all" else -1 :]:
        yield Record(("pruning", "map", name), step, entropy_map(last, name, np.array(on_maps[name]), "can go"))
    if views.pictures == "all" and measured.points:
        yield Record(("pruning", "remains"), step, remains_diagram(measured))


def accuracy_chart(curves: PruningCurves) -> Sheet:
    return line_chart("What pruning costs", "", curves.lines(), ("hidden units removed (%)", curves.measure.axis))


def remains_diagram(curves: PruningCurves) -> Sheet:
    """Draws what is left of each layer, as in Sim's paper: by entropy if it was measured, else by the first method."""
    methods = curves.by_method()
    if not methods:
        raise NeurogramError("No smaller model was measured.")
    method = "entropy" if "entropy" in methods else next(iter(methods))
    shares = np.array(
        [[len(point.kept[name]) / units for point in methods[method]] for name, units in curves.units.items()]
    )
    return remains(
        f"What remains, by {method}",
        list(map(curves.name_of, curves.units)),
        [f"{point.amount:.0%}" for point in methods[method]],
        shares,
    )
