"""What several payloads need: arrays encoded as text, and the snapshot to show for a step."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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


def latest(run: Run, step: float, has: Callable[[Outline], bool], only: str | None = None) -> Snapshot | None:
    """The last readable snapshot up to `step` whose outline passes `has`. `only` names the one layer to read."""
    outlines = read_outlines(run, [stored for stored in reversed(run.steps) if stored <= step])
    found = (one for outline in filter(has, outlines) for one in run.snapshots([outline.point.step], only=only))
    return next(found, None)


def newest(run: Run, only: str | None = None) -> Snapshot:
    """The last snapshot that was checked for findings, and so has all groupings, with the groups' order filled in."""
    snapshot = latest(run, np.inf, lambda outline: outline.is_examined, only) or run.snapshot(maps=False, only=only)
    table = snapshot.profiles.table
    if only is not None and table.order is None and not table.has_own_order:  # The order needs all layers.
        return newest(run)
    return replace(snapshot, profiles=with_order(snapshot.profiles))
