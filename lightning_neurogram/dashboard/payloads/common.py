"""What all payloads need: arrays as text, and the snapshot that a step stands for."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.results.snapshot import Outline, Snapshot
from lightning_neurogram.storage.run import Run

Json = dict[str, Any]


def packed(array: np.ndarray, kind: str = "<f4") -> str:
    return base64.b64encode(np.ascontiguousarray(array, kind).tobytes()).decode()


def coarse(array: np.ndarray, limit: float) -> Json:
    """In a byte for each value, which is all that a small picture shows."""
    return {"bytes": packed((np.nan_to_num(array) / limit * 127).clip(-127, 127).round(), "i1"), "unit": limit / 127}


def latest(run: Run, step: float, has: Callable[[Outline], bool], only: str | None = None) -> Snapshot | None:
    """The last snapshot up to that step that can be read and `has` what is needed."""
    outlines = run.outlines(stored for stored in reversed(run.steps) if stored <= step)
    found = (one for outline in filter(has, outlines) for one in run.snapshots([outline.point.step], only=only))
    return next(found, None)


def newest(run: Run, only: str | None = None) -> Snapshot:
    """The last one that was stored with all of its groupings, and with an order for each."""
    snapshot = latest(run, np.inf, lambda outline: outline.is_examined, only) or run.snapshot(maps=False, only=only)
    table = snapshot.profiles.table
    if only is not None and table.order is None and not table.has_own_order:  # It follows from all layers.
        return newest(run)
    return replace(snapshot, profiles=with_order(snapshot.profiles))
