"""A stored run as the JSON that the page asks for. `static/types.d.ts` describes the same shapes."""

import base64
from dataclasses import asdict
from typing import Any

import numpy as np

from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.analysis.candidates import pruning_candidates
from lightning_neurogram.analysis.similarity import Dendrogram
from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.layouts.interpolation import triangles
from lightning_neurogram.layouts.matching import match_layout
from lightning_neurogram.results.groups import CONFIDENCE, FEWEST_EXAMPLES
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.run import Run

Json = dict[str, Any]


def revision(run: Run) -> Json:
    """What the page polls for. Snapshots keep their content for as long as `history` stays the same."""
    manifest = run.manifest
    return {
        "history": f"{manifest.id}/{manifest.rewinds}",
        "files": sum(run.folder.sizes().values()),
        "steps": run.steps,
    }


def overview(run: Run) -> Json:
    last, curves = _newest(run), run.pruning
    layers = list(last.profiles.hidden or last.profiles)
    entropies = {name: last.profiles[name].entropy for name in layers}
    return revision(run) | {
        "layers": layers,
        "groupings": last.profiles.groupings,
        "findings": [asdict(finding) for finding in run.findings],
        "candidates": {name: units.tolist() for name, units in pruning_candidates(entropies, last.profiles).items()},
        "pruning": curves and _pruning(curves),
    }


def geometry(run: Run, layer: str, grouping: str, like: Run | None = None) -> Json:
    """The newest layout, turned to match `like`'s if given, with the order of groups and the colour limit."""
    last = _newest(run, layer)
    profile, layout = last.profiles.by(grouping)[layer], run.snapshot(maps=False, only=layer).layouts[layer]
    if like is not None:
        other = like.snapshot(maps=False, only=layer)
        layout = match_layout(last.profiles[layer].values, layout, other.profiles[layer].values, other.layouts[layer])
    table = profile.table
    deciding = table.counts >= (FEWEST_EXAMPLES if len(table.axes) > 1 and table.counts.max() >= FEWEST_EXAMPLES else 1)
    is_clustered = len(table.axes) == 1 and not table.are_ranges
    order = Dendrogram.of(profile).whole_order if is_clustered else np.flatnonzero(table.filled)
    return {
        "points": _packed(layout),
        "triangles": triangles(layout).ravel().tolist(),
        "axes": table.axes,
        "order": [*order.tolist(), *np.flatnonzero(~table.filled).tolist()],
        "limit": colour_limit(profile.values[deciding]),
    }


def frame(run: Run, layer: str, grouping: str, step: int) -> Json | None:
    """The layer at that step or, if the grouping was not stored then, at the last step before it when it was."""
    for snapshot in run.snapshots((stored for stored in reversed(run.steps) if stored <= step), only=layer):
        if layer not in snapshot.profiles:
            return None
        if grouping in snapshot.profiles.groupings:
            return frame_of(snapshot, snapshot.profiles.by(grouping)[layer], run.manifest.views.overconfidence)
    return None


def frame_of(snapshot: Snapshot, profile: LayerProfile, rule: str) -> Json:
    table, first = profile.table, snapshot.profiles[profile.name]
    payload = {
        "step": snapshot.step,
        "epoch": snapshot.epoch,
        "counts": table.counts.tolist(),
        "values": _packed(profile.values[table.filled]),
        "entropy": _packed(first.entropy),
        "dead": np.flatnonzero(first.dead).tolist(),
        "rare": np.flatnonzero(first.rare).tolist(),
    }
    if len(table.axes) == 1:
        payload["scores"] = [table.score_of(group) for group in range(len(table.counts))]
    if table.grouping == CONFIDENCE:
        calibration = Calibration.of(table)
        payload["accuracy"] = np.nan_to_num(calibration.accuracy).ravel().round(4).tolist()
        payload["overconfident"] = np.flatnonzero(calibration.overconfident(rule)).tolist()
    return payload


def _pruning(curves: PruningCurves) -> Json:
    measure, best = curves.measure, curves.within()
    verdict = f"At none of the measured shares can units go within {measure.tolerance}."
    if best is not None:
        verdict = (
            f"{best.amount:.0%} of the hidden units can go within {measure.tolerance}, by {best.method}: "
            f"{measure.text(best.score)} from {measure.text(curves.score)}."
        )
    lines = {name: np.array(line).T.tolist() for name, line in curves.lines().items()}
    return {"axis": measure.axis, "curves": lines, "verdict": verdict}


def _newest(run: Run, layer: str | None = None) -> Snapshot:
    """The newest snapshot that was stored with all of its groupings."""
    snapshots = run.snapshots(reversed(run.steps), only=layer)
    return next((snapshot for snapshot in snapshots if snapshot.profiles.findings is not None), None) or run.snapshot()


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(np.ascontiguousarray(array, "<f4").tobytes()).decode()
