"""The sentences and the Python about pruning, which the log, TensorBoard's text and the tab share."""

import json
from collections.abc import Collection, Sequence

import numpy as np

from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.views.snippets import call, imports


def verdict(curves: PruningCurves) -> str:
    """Says how many units can be removed within one point, and what that costs and saves."""
    best, measure = curves.within(), curves.measure
    if best is None:
        return (
            f"At none of the measured shares can units go within {measure.tolerance} of {measure.text(curves.score)}."
        )
    cheaper = f" and {best.speedup:.1f} times fewer operations" if best.speedup else ""
    return (
        f"{_share(curves, best)} can go for {_cost(curves, best)} (method: {best.method}). "
        f"That leaves {best.parameters:,} of {curves.parameters:,} parameters{cheaper}."
    )


def entropy_candidates(curves: PruningCurves) -> Pruned | None:
    """The least pruned point by the criterion "entropy", if that was measured."""
    return next(iter(curves.by_method().get("entropy", ())), None)


def entropy_verdict(curves: PruningCurves) -> str:
    if (point := entropy_candidates(curves)) is None:
        return ""
    return (
        f"For comparison, Sim's method takes the units of highest entropy, with no refit. {_share(curves, point)} cost "
        f"{_cost(curves, point)}."
    )


def unmeasured(reason: str) -> str:
    return f"The cost of pruning is unmeasured: {reason}"


def line_to_prune(curves: PruningCurves, info: RunInfo | None) -> str:
    """Python that removes the units. It spells out the list, so that it runs without access to the stored run."""
    if not (removable := curves.removable()):
        return ""
    return imports("prune", info) + "smaller = " + call("prune", f"remove={json.dumps(removable)}", info)


def line_to_measure(info: RunInfo | None, folder: str | None) -> str:
    """Python that measures the cost of pruning, and stores it in the run's `folder` if that is given."""
    return imports("measure_pruning", info) + f"print({_call_to_measure(info, folder)})"


def advice_in_a_line(measured: PruningCurves | str, info: RunInfo | None, folder: str) -> str:
    """The message for the log. `measured` is the curves, or the reason why there are none."""
    if isinstance(measured, str):
        return f"the cost of pruning is unmeasured: {measured} To measure it: {_call_to_measure(info, folder)}"
    if measured.within() is None:
        return verdict(measured)
    to_remove = call("prune", f"remove=load_run({json.dumps(folder)}).pruning.removable()", info)
    return f"{verdict(measured)} To remove them: {to_remove}"


def on_maps(curves: PruningCurves, point: Pruned | None, shown: Collection[str]) -> dict[str, list[int]]:
    """The units that `point` lacks, for each layer in `shown` that loses any.

    Layers on one residual path lose the same units.
    """
    removed = curves.removable(point)
    by_map = {
        name: removed.get(curves.name_of(one)) for one in curves.units for name in (one, *curves.maps.get(one, ()))
    }
    return {name: units for name in shown if (units := by_map.get(name))}


def by_layer(curves: PruningCurves, point: Pruned | None) -> list[tuple[str, int, int, str]]:
    """A row for each layer that can be pruned: its name, its size, how many units `point` lacks, and which."""
    removed = curves.removable(point)
    lists = ((name := curves.name_of(layer), units, removed.get(name, [])) for layer, units in curves.units.items())
    return [(name, units, len(going), _in_ranges(going)) for name, units, going in lists]


def _in_ranges(units: Sequence[int]) -> str:
    """Formats sorted indices, such as "1, 4-9, 12"."""
    runs = np.split(units, np.flatnonzero(np.diff(units) != 1) + 1) if len(units) else []
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _share(curves: PruningCurves, point: Pruned) -> str:
    total = sum(curves.units.values())
    going = total - sum(map(len, point.kept.values()))
    return f"{going:,} of {total:,} hidden units ({going / total:.0%})"


def _cost(curves: PruningCurves, point: Pruned) -> str:
    measure = curves.measure
    cost = measure.cost_text(measure.cost(curves.score, point.score), point.margin)
    where = f", on {curves.examples:,} separate examples" if curves.examples else ""
    return f"{cost}: {measure.name} {measure.text(point.score)} instead of {measure.text(curves.score)}{where}"


def _call_to_measure(info: RunInfo | None, folder: str | None) -> str:
    return call("measure_pruning", f"run={json.dumps(folder)}" if folder else "", info)
