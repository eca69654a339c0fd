"""The payloads of one layer's maps."""

import numpy as np
from PIL import Image

from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.dashboard.payloads.common import Contents, Json, coarse, latest, newest, packed
from lightning_neurogram.drawing.inputs import as_picture
from lightning_neurogram.drawing.limits import entropy_floor, largest
from lightning_neurogram.layouts.interpolation import round_mesh, triangles
from lightning_neurogram.layouts.matching import match_layout
from lightning_neurogram.results.fading import FAINT
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION
from lightning_neurogram.results.profiles import INPUT, LayerProfile
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.run import Run
from lightning_neurogram.views.arrangement import shown_groups
from lightning_neurogram.views.confusion import most_confused
from lightning_neurogram.views.maps import faded_input, input_treatment, is_picture, limit_of, meaning
from lightning_neurogram.views.training import shared_limit

_MOST_CONFUSED = 20
_INPUT_PIXELS = 1024  # All groups' pictures together have about as many pixels as a square of this side.


def geometry(run: Run, layer: str, grouping: str, like: Run | None = None) -> Json:
    """What a layer's maps share at all steps: the newest layout and its triangles, the order and the colour limits.

    With `like`, the layout is rotated to match that run's.
    """
    last = newest(run, layer)
    profile = last.profiles.by(grouping)[layer]
    layout = (last if last.step == run.steps[-1] else run.snapshot(maps=False, only=layer)).layouts[layer]
    if like is not None:
        other = like.snapshot(maps=False, only=layer)
        layout = match_layout(last.profiles[layer].values, layout, other.profiles[layer].values, other.layouts[layer])
    corners, owners, between_corners = round_mesh(layout)
    is_rounded = len(corners) > len(layout)
    return {
        "points": packed(layout),
        "corners": packed(corners),
        "owners": packed(owners, "<i4"),
        "triangles": packed(between_corners, "<i4"),
        "neighbours": packed(triangles(layout) if is_rounded else owners[between_corners], "<i4"),
        "axes": profile.table.axes,
        "order": shown_groups(profile).tolist(),
        "confused": most_confused(profile.table, _MOST_CONFUSED) if grouping == CONFUSION else [],
        "limit": limit_of(profile),
        "meaning": meaning(profile),
        "entropyFloor": entropy_floor(last.profiles[layer].entropy),
    }


def frame(run: Run, layer: str, grouping: str, step: int) -> Json:
    """The layer's values at the last step up to `step` that has this grouping."""
    snapshot = latest(run, step, Contents(layer, grouping), layer)
    found = snapshot and _frame(run, snapshot, snapshot.profiles.by(grouping)[layer])
    return {"found": found, "damaged": run.damaged_steps}


def training(run: Run, layer: str, step: int) -> Json:
    """The layer's training and held-out values, at the last step up to `step` that has training examples."""
    found: Json | None = None
    snapshot = latest(run, step, Contents(training_layer=layer), layer)
    if snapshot is not None and (in_training := snapshot.profiles.training) is not None:
        found = {
            "training": _frame(run, snapshot, in_training[layer]),
            "heldOut": _frame(run, snapshot, snapshot.profiles[layer]),
            "limit": shared_limit(in_training[layer], snapshot.profiles[layer]),
        }
    return {"found": found, "damaged": run.damaged_steps}


def input_profiles(run: Run, grouping: str) -> Json | None:
    """The newest profiles of the input, as small pictures. None if the input is not an image or a spectrogram."""
    snapshot = run.input_snapshot() or newest(run, INPUT)
    if INPUT not in snapshot.profiles or grouping not in snapshot.profiles.groupings:
        return None
    if not is_picture(layer := snapshot.profiles.by(grouping)[INPUT]):
        return None
    table, (naps, limit) = layer.table, faded_input(layer)
    side = int(np.clip(_INPUT_PIXELS / np.sqrt(table.filled.sum() or 1), 32, 128))
    pictures = [
        _shrunk(as_picture(nap, layer.spectrogram is not None), side) if is_filled else None
        for nap, is_filled in zip(naps, table.filled, strict=True)
    ]
    return {
        "step": snapshot.step,
        "limit": limit,
        "caption": f"{_axes_of(layer)} {input_treatment(layer)}".strip(),
        "counts": table.counts_in_maps.tolist(),
        "pictures": [None if one is None else {"shape": one.shape, **coarse(one, limit)} for one in pictures],
    }


def _frame(run: Run, snapshot: Snapshot, profile: LayerProfile) -> Json:
    table, first = profile.table, snapshot.profiles[profile.name]
    payload = {
        "step": snapshot.step,
        "counts": table.counts.tolist(),
        "peak": largest(profile.values[profile.strength >= FAINT]),
        "values": packed(profile.values[table.filled]),
        "noise": packed(profile.noise),
        "strengths": packed(profile.strength),
        "entropy": packed(first.entropy),
        "dead": np.flatnonzero(first.dead).tolist(),
        "rare": np.flatnonzero(first.rare).tolist(),
    }
    if not table.is_matrix:
        payload["scores"] = table.score_texts
    if table.grouping == CONFIDENCE:
        calibration = Calibration.of(table)
        payload["accuracy"] = np.nan_to_num(calibration.accuracy).ravel().round(4).tolist()
        payload["overconfident"] = np.flatnonzero(calibration.overconfident(run.manifest.views.overconfidence)).tolist()
    return payload


def _shrunk(picture: np.ndarray, side: int) -> np.ndarray:
    """Shrinks a picture to at most `side` pixels each way, and returns [channels, height, width]."""
    size = np.minimum(picture.shape[:-3:-1], side).tolist()
    planes = np.nan_to_num(picture).astype(np.float32).reshape(-1, *picture.shape[-2:])
    return np.array([Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in planes])


def _axes_of(layer: LayerProfile) -> str:
    if (known := layer.spectrogram) is None:
        return ""
    up = f"{known.band_hz[0]:.0f} to {known.band_hz[-1]:.0f} Hz" if known.band_hz else "bands"
    across = f"; across: {known.step_ms * layer.nap.shape[-1]:g} ms" if known.step_ms and layer.nap.ndim > 2 else ""
    return f"Up: {up}{across}."
