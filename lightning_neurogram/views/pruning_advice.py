"""The one answer about pruning, in the words and the Python that the log, the tags and the tab share."""

import json
from collections.abc import Collection, Sequence

import numpy as np

from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves
from lightning_neurogram.results.run_info import RunInfo


def verdict(curves: PruningCurves) -> str:
    best, measure = curves.within(), curves.measure
    if best is None:
        return (
            f"At none of the measured shares can units go within {measure.tolerance} of {measure.text(curves.score)}."
        )
    cheaper = f" and {best.speedup:.1f} times fewer operations" if best.speedup else ""
    return (
        f"{_share(curves, best)} can go, by {best.method}, for {_cost(curves, best)}. "
        f"That leaves {best.parameters:,} of {curves.parameters:,} parameters{cheaper}."
    )


def entropy_candidates(curves: PruningCurves) -> Pruned | None:
    """The first that Sim would remove."""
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
    """With the whole list, so that it runs wherever the model is."""
    if not (removable := curves.removable()):
        return ""
    return _imports("prune", info) + "smaller = " + _call("prune", f"remove={json.dumps(removable)}", info)


def line_to_measure(info: RunInfo | None, folder: str | None) -> str:
    return _imports("measure_pruning", info) + f"print({_call_to_measure(info, folder)})"


def advice_in_a_line(measured: PruningCurves | str, info: RunInfo | None, folder: str) -> str:
    if isinstance(measured, str):
        return f"the cost of pruning is unmeasured: {measured} To measure it: {_call_to_measure(info, folder)}"
    if measured.within() is None:
        return verdict(measured)
    call = _call("prune", f"remove=load_run({json.dumps(folder)}).pruning.removable()", info)
    return f"{verdict(measured)} To remove them: {call}"


def on_maps(curves: PruningCurves, point: Pruned | None, shown: Collection[str]) -> dict[str, list[int]]:
    """For each of those maps, the units that the point lacks. The maps of a residual path share theirs."""
    removed = curves.removable(point)
    by_map = {
        name: removed.get(curves.name_of(one)) for one in curves.units for name in (one, *curves.maps.get(one, ()))
    }
    return {name: units for name in shown if (units := by_map.get(name))}


def by_layer(curves: PruningCurves, point: Pruned | None) -> list[tuple[str, int, int, str]]:
    """For each layer that can shrink: its name, its units, how many the point lacks, and which."""
    removed = curves.removable(point)
    lists = ((name := curves.name_of(layer), units, removed.get(name, [])) for layer, units in curves.units.items())
    return [(name, units, len(going), _in_ranges(going)) for name, units, going in lists]


def _in_ranges(units: Sequence[int]) -> str:
    """Such as "1, 4-9, 12"."""
    runs = np.split(units, np.flatnonzero(np.diff(units) != 1) + 1) if len(units) else []
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _share(curves: PruningCurves, point: Pruned) -> str:
    total = sum(curves.units.values())
    going = total - sum(map(len, point.kept.values()))
    return f"{going:,} of {total:,} hidden units ({going / total:.0%})"


def _cost(curves: PruningCurves, point: Pruned) -> str:
    measure = curves.measure
    cost = measure.cost_text(measure.cost(curves.score, point.score), point.margin)
    where = f", on {curves.examples:,} examples that did not choose them" if curves.examples else ""
    return f"{cost}: {measure.name} {measure.text(point.score)} from {measure.text(curves.score)}{where}"


def _call_to_measure(info: RunInfo | None, folder: str | None) -> str:
    return _call("measure_pruning", f"run={json.dumps(folder)}" if folder else "", info)


def _call(function: str, argument: str, info: RunInfo | None) -> str:
    arguments = ["model", "data", argument, f"task={info.task}" if info and info.task else ""]
    return f"{function}({', '.join(filter(None, arguments))})"


def _imports(function: str, info: RunInfo | None) -> str:
    return "".join(
        f"{line}\n" for line in (f"from lightning_neurogram import {function}", info and info.task_import) if line
    )
