"""A stored run's snapshots, as far as they can be compared with its last."""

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

SETTLED = 0.9
_VISIBLE = 0.2  # Of the last profiles' size.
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
    """One pass over the run gives, by layer, its largest value, its pace of change and when each group settled.

    A run that was resumed with other layers or groups holds snapshots that do not match; they are passed over.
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
        self._pale: dict[str, set[int]] = {name: set() for name in final}
        self._groupings: dict[int, list[str]] = {}
        since = {name: np.full(len(final.counts), -1) for name in final}
        before: dict[str, LayerProfile] = {}
        for snapshot in with_progress(self.snapshots(run.steps), "reading the run"):
            step = snapshot.step
            self._groupings[step], self.logged_steps[step] = snapshot.profiles.groupings, snapshot.logged_step
            self.trend.append(Point.of(step, snapshot.logged_step, snapshot.epoch, snapshot.profiles))
            for name, layer in self.matching(snapshot, final.grouping).items():
                values, goal = layer.values, final[name].values
                self._changes[name][step] = relative_change(before.get(name, layer).values, values, goal)
                self.peaks[name] = float(np.fmax.reduce(abs(values), axis=None, initial=self.peaks[name]))
                if np.nansum(values**2) < _VISIBLE**2 * np.nansum(goal**2) and step != run.steps[0]:
                    self._pale[name].add(step)
                alike = (values * goal).sum(1) > SETTLED * np.linalg.norm(values, axis=1) * np.linalg.norm(goal, axis=1)
                since[name] = np.where(alike, np.where(since[name] < 0, step, since[name]), -1)
                before[name] = layer
        self.settled = {
            name: [step if 0 <= step < self.last.step else None for step in steps.tolist()]
            for name, steps in since.items()
        }

    def picks(self, layer: str, count: int, grouping: str | None = None, skips_pale: bool = False) -> list[int]:
        """Up to `count` steps, the first and the last among them, closer together where the layer changed fast.

        Args:
            skips_pale: After the first, take none whose maps are nearly white on the last one's scale.
        """
        changes, skipped = self._changes[layer], self._pale[layer] if skips_pale else ()
        having = [(grouping is None or grouping in self._groupings[step]) and step not in skipped for step in changes]
        steps, travelled = np.array(list(changes))[having], np.cumsum(list(changes.values()))[having]
        return [int(steps[number]) for number in spread_by_change(travelled, count)]

    def snapshots(self, steps: Iterable[int]) -> Iterator[Snapshot]:
        return filter(None, map(self._read, sorted(steps)))

    def matching(self, snapshot: Snapshot, grouping: str) -> dict[str, LayerProfile]:
        if grouping not in snapshot.profiles.groupings:
            return {}
        profiles, final = snapshot.profiles.by(grouping), self.last.profiles.by(grouping)
        if profiles.table.axes != final.table.axes:
            return {}
        return {name: layer for name, layer in profiles.items() if name in final and layer.units == final[name].units}
