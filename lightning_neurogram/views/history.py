"""A stored run's snapshots, as far as they can be compared with its last."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from lightning_neurogram.analysis.change import relative_change, spread_by_change
from lightning_neurogram.drawing.compose import colour_limit
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.profiles.results import LayerProfile, Profiles
from lightning_neurogram.profiles.run import Run
from lightning_neurogram.profiles.snapshot import Snapshot

_KEPT_IN_MEMORY = 64 * MEGABYTE


class History:
    """One pass over the run gives each layer's colour limit and pace of change; memory stays flat in its length.

    A run that was resumed with other layers or groups holds snapshots that do not match; they are passed over.
    """

    def __init__(self, run: Run, last: Snapshot | None = None) -> None:
        self.last = last or run.snapshot()
        size = sum(
            layer.values.nbytes for g in self.last.profiles.groupings for layer in self.last.profiles.by(g).values()
        )
        self._read = lru_cache(_KEPT_IN_MEMORY // (2 * size) + 1)(lambda step: run.snapshot(step, maps=False))
        self.steps: dict[str, list[int]] = {name: [] for name in self.last.profiles}
        self.changes: dict[str, list[float]] = {name: [] for name in self.last.profiles}
        self.limits = dict.fromkeys(self.last.profiles, 0.0)
        before: dict[str, LayerProfile] = {}
        self._groupings: dict[int, list[str]] = {}
        for step in run.steps:
            snapshot = self._read(step)
            self._groupings[step] = snapshot.profiles.groupings
            for name, layer in self.matching(snapshot, self.last.profiles.grouping).items():
                self.steps[name].append(step)
                final = self.last.profiles[name].values
                self.changes[name].append(relative_change(before.get(name, layer).values, layer.values, final))
                if layer.values[layer.table.filled].any():
                    self.limits[name] = max(self.limits[name], colour_limit(layer.values))
                before[name] = layer
        self.limits = {name: limit or 1.0 for name, limit in self.limits.items()}

    def picks(self, layer: str, count: int, grouping: str | None = None) -> list[int]:
        """Up to `count` steps, the first and the last among them, closer together where the layer changed fast."""
        having = [grouping is None or grouping in self._groupings[step] for step in self.steps[layer]]
        steps, travelled = np.array(self.steps[layer])[having], np.cumsum(self.changes[layer])[having]
        return [int(steps[number]) for number in spread_by_change(travelled, count)]

    def snapshots(self, steps: set[int] | list[int]) -> Iterator[Snapshot]:
        return map(self._read, sorted(steps))

    def matching(self, snapshot: Snapshot, grouping: str) -> dict[str, LayerProfile]:
        if grouping not in snapshot.profiles.groupings:
            return {}
        profiles: Profiles = snapshot.profiles.by(grouping)
        final = self.last.profiles.by(grouping)
        if profiles.table.axes != final.table.axes:
            return {}
        return {name: layer for name, layer in profiles.items() if name in final and layer.units == final[name].units}
