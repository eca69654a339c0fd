"""How the maps of a stored run changed over training, compared with its last snapshot."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from lightning_neurogram.analysis.change import relative_change, spread_by_change
from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.results.trend import Point
from lightning_neurogram.storage.run import Run

SETTLED = 0.9  # The cosine similarity with its final values above which a map counts as settled.
_FAINT_BELOW = 0.2  # A layer's maps are faint while their norm is under this share of the final norm.
_KEPT_IN_MEMORY = 64 * MEGABYTE


def settled_steps(run: Run) -> dict[str, dict[str, int | None]]:
    """Finds the step from which each map of a stored run keeps its final pattern.

    A map has settled at the first snapshot from which its values keep a cosine similarity above 0.9 with those of the
    last snapshot. Only the first grouping's maps are compared.

    Args:
        run: A run from `load_run`.

    Returns:
        `{layer: {group: step}}`, where the step is one of `run.steps`. It is None for a map that reached its final
        pattern only in the last snapshot, and for an empty group.

    Example:
        >>> from lightning_neurogram import demo, settled_steps
        >>> run = demo.stored_run()
        >>> steps = settled_steps(run)
        >>> list(steps["dense.relu"])
        ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']
        >>> steps["dense.relu"]["3"] in [*run.steps[:-1], None]
        True
    """
    history = History(run)
    return {
        name: dict(zip(history.last.profiles.groups, steps, strict=True)) for name, steps in history.settled.items()
    }


class History:
    """Reads a run once, for what the views of its whole course need.

    A run that was resumed with other layers or groups has snapshots that do not match the last one. Those are skipped.

    Attributes:
        last: The last snapshot, with an order for its groups.
        peaks: By layer, the largest absolute value in any snapshot.
        logged_steps: For each snapshot's `global_step`, the loggers' step.
        trend: The scores and layer measures of each snapshot.
        settled: By layer, the step at which each group's map settled, or None; see `settled_steps`.
    """

    def __init__(self, run: Run, last: Snapshot | None = None) -> None:
        last = last or run.snapshot()
        self.last = replace(last, profiles=with_order(last.profiles))
        final = self.last.profiles
        size = sum(2 * layer.values.nbytes for grouping in final.groupings for layer in final.by(grouping).values())
        self._read = lru_cache(_KEPT_IN_MEMORY // size + 1)(lambda step: next(run.snapshots([step]), None))
        self.peaks = dict.fromkeys(final, 0.0)
        self.logged_steps: dict[int, int] = {}
        self.trend: list[Point] = []
        self._changes: dict[str, dict[int, float]] = {name: {} for name in final}
        self._faint: dict[str, set[int]] = {name: set() for name in final}
        self._groupings: dict[int, list[str]] = {}
        settled_since = {name: np.full(len(final.counts), -1) for name in final}
        before: dict[str, LayerProfile] = {}
        for snapshot in with_progress(self.snapshots(run.steps), "reading the run"):
            step = snapshot.step
            self._groupings[step], self.logged_steps[step] = snapshot.profiles.groupings, snapshot.logged_step
            self.trend.append(Point.of(step, snapshot.logged_step, snapshot.epoch, snapshot.profiles))
            for name, layer in self.matching(snapshot, final.grouping).items():
                values, final_values = layer.values, final[name].values
                self._changes[name][step] = relative_change(before.get(name, layer).values, values, final_values)
                self.peaks[name] = float(np.fmax.reduce(abs(values), axis=None, initial=self.peaks[name]))
                if np.nansum(values**2) < _FAINT_BELOW**2 * np.nansum(final_values**2) and step != run.steps[0]:
                    self._faint[name].add(step)
                is_like_final = (values * final_values).sum(1) > SETTLED * np.linalg.norm(
                    values, axis=1
                ) * np.linalg.norm(final_values, axis=1)
                settled_since[name] = np.where(
                    is_like_final, np.where(settled_since[name] < 0, step, settled_since[name]), -1
                )
                before[name] = layer
        self.settled = {
            name: [step if 0 <= step < self.last.step else None for step in steps.tolist()]
            for name, steps in settled_since.items()
        }

    def picks(self, layer: str, count: int, grouping: str | None = None, skips_pale: bool = False) -> list[int]:
        """Up to `count` steps to show, the first and the last among them, denser where the layer changed fast.

        Args:
            grouping: Take only snapshots that have this grouping.
            skips_pale: Apart from the first, take no snapshot whose maps are nearly white on the final colour scale.
        """
        changes, skipped = self._changes[layer], self._faint[layer] if skips_pale else ()
        is_eligible = [
            (grouping is None or grouping in self._groupings[step]) and step not in skipped for step in changes
        ]
        steps, cumulative_change = np.array(list(changes))[is_eligible], np.cumsum(list(changes.values()))[is_eligible]
        return [int(steps[number]) for number in spread_by_change(cumulative_change, count)]

    def snapshots(self, steps: Iterable[int]) -> Iterator[Snapshot]:
        """The snapshots at these steps in ascending order, without any that cannot be read. Recent ones are cached."""
        return filter(None, map(self._read, sorted(steps)))

    def matching(self, snapshot: Snapshot, grouping: str) -> dict[str, LayerProfile]:
        """The snapshot's layers under `grouping` that have the same groups and units as in the last snapshot."""
        if grouping not in snapshot.profiles.groupings:
            return {}
        profiles, final = snapshot.profiles.by(grouping), self.last.profiles.by(grouping)
        if profiles.table.axes != final.table.axes:
            return {}
        return {name: layer for name, layer in profiles.items() if name in final and layer.units == final[name].units}
