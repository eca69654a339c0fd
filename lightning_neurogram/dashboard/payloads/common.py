"""What several payloads need: arrays encoded as text, and the snapshot to show for a step."""

import base64
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.results.snapshot import Outline, Snapshot
from lightning_neurogram.storage.run import Run, read_outlines

Json = dict[str, Any]


def packed(array: np.ndarray, kind: str = "<f4") -> str:
    """Encodes an array as base64, in the NumPy dtype `kind`. `static/unpack.js` decodes it."""
    return base64.b64encode(np.ascontiguousarray(array, kind).tobytes()).decode()


def coarse(array: np.ndarray, limit: float) -> Json:
    """Encodes values between `-limit` and `limit` in one byte each, which is enough for a small picture."""
    return {"bytes": packed((np.nan_to_num(array) / limit * 127).clip(-127, 127).round(), "i1"), "unit": limit / 127}


@dataclass(frozen=True)
class Contents:
    """What a snapshot must contain to be shown. By default, any snapshot will do."""

    layer: str | None = None
    grouping: str | None = None
    training_layer: str | None = None
    findings: bool = False

    def are_in(self, outline: Outline) -> bool:
        return (
            self.layer in (None, *outline.layers)
            and self.grouping in (None, *outline.groupings)
            and self.training_layer in (None, *outline.training_layers)
            and (outline.is_examined or not self.findings)
        )


# For each step that has been asked for, the step that was found. A report asks for every step in turn, and would
# otherwise search the same long stretches without findings again and again.
_found_steps: WeakKeyDictionary[Run, dict[Contents, dict[int, int | None]]] = WeakKeyDictionary()


def steps_back_from(run: Run, step: float) -> list[int]:
    """The run's steps up to `step`, the latest first."""
    return run.steps[: bisect_right(run.steps, step)][::-1]


def latest(run: Run, step: float, contents: Contents, only: str | None = None) -> Snapshot | None:
    """The last readable snapshot up to `step` that has the `contents`. `only` names the one layer to read."""
    while (found := _latest_step(run, step, contents)) is not None:
        if (snapshot := next(run.snapshots([found], only=only), None)) is not None:
            return snapshot
        _found_steps.pop(run, None)  # That snapshot is damaged, and has just left `run.steps`.
    return None


def _latest_step(run: Run, step: float, contents: Contents) -> int | None:
    steps, known = steps_back_from(run, step), _found_steps.setdefault(run, {}).setdefault(contents, {})
    found = None
    for outline in read_outlines(run, steps):
        if (here := outline.point.step) in known or contents.are_in(outline):
            found = known.get(here, here)
            break
    if steps:
        known[steps[0]] = found
    return found


def newest(run: Run, only: str | None = None) -> Snapshot:
    """The last snapshot that was checked for findings, and so has all groupings, with the groups' order filled in."""
    snapshot = latest(run, np.inf, Contents(findings=True), only) or run.snapshot(maps=False, only=only)
    table = snapshot.profiles.table
    if only is not None and table.order is None and not table.has_own_order:  # The order needs all layers.
        return newest(run)
    return replace(snapshot, profiles=with_order(snapshot.profiles))
