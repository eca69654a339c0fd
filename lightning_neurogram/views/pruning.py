"""What pruning was measured to cost."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.drawing.charts import line_chart
from lightning_neurogram.drawing.scan import remains
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import shortlist
from lightning_neurogram.options import Views
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.views.records import Record, Table

FULL_COMPARISON = "For the full comparison, call compare_pruning(model, data)."


def pruning_views(measured: PruningCurves | str, step: int, views: Views) -> Iterator[Record]:
    """`measured` is the curves, or why there are none."""
    if isinstance(measured, str):
        yield Record(("pruning", "measured"), step, Table(unmeasured(measured), [], []))
        return
    yield Record(("pruning", "measured"), step, _summary(measured))
    yield Record(("pruning", measured.measure.name.replace(" ", "_")), step, accuracy_chart(measured))
    if views.pictures == "all":
        yield Record(("pruning", "remains"), step, remains_diagram(measured))


def candidates(curves: PruningCurves) -> Table:
    """A row for each unit that can go within one point."""
    best = curves.within()
    rows = (
        [(name, unit, best.method) for name in best.kept for unit in _removed(curves, name, best.kept)] if best else []
    )
    return Table("", ["layer", "unit", "criterion"], rows)


def accuracy_chart(curves: PruningCurves) -> Sheet:
    return line_chart(
        "Pruning, with no retraining", "", curves.lines(), ("hidden units removed (%)", curves.measure.axis)
    )


def remains_diagram(curves: PruningCurves) -> Sheet:
    """Sim's diagram, for his criterion where that was measured."""
    methods = curves.by_method()
    method = "entropy" if "entropy" in methods else next(iter(methods))
    shares = np.array(
        [[len(point.kept[name]) / units for point in methods[method]] for name, units in curves.units.items()]
    )
    return remains(
        f"What remains, by {method}", list(curves.units), [f"{point.amount:.0%}" for point in methods[method]], shares
    )


def unmeasured(reason: str) -> str:
    return f"The cost of pruning is unmeasured: {reason} {FULL_COMPARISON}"


def pruning_verdict(curves: PruningCurves) -> str:
    best, total, measure = curves.within(), sum(curves.units.values()), curves.measure
    if best is None:
        return (
            f"At none of the measured shares can units go within {measure.tolerance} of {measure.text(curves.score)}."
        )
    going = total - sum(map(len, best.kept.values()))
    return (
        f"{going} of {total} hidden units ({best.amount:.0%}) can go within {measure.tolerance}, by {best.method}: "
        f"{measure.name} {measure.text(best.score)} from {measure.text(curves.score)}, "
        f"with {best.parameters:,} of {curves.parameters:,} parameters."
    )


def _summary(curves: PruningCurves) -> Table:
    best = curves.within()
    removed = {name: _removed(curves, name, best.kept) if best else [] for name in curves.units}
    rows = [[name, curves.units[name], len(units), shortlist(units, 40)] for name, units in removed.items()]
    rows += [[name, "", 0, f"left alone: {reason}"] for name, reason in curves.left_alone.items()]
    return Table(f"{pruning_verdict(curves)} {FULL_COMPARISON}", ["layer", "units", "can go", "which"], rows)


def _removed(curves: PruningCurves, layer: str, kept: dict[str, list[int]]) -> list[int]:
    return sorted(set(range(curves.units[layer])) - set(kept[layer]))
