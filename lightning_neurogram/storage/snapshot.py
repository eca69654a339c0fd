"""Encodes and decodes the .npz files of a snapshot and of its feature maps.

Arrays have keys such as "0/2/activity": the number of the grouping, that of the layer, and the content. All else is in
the array "header", as JSON.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.results.finding import Finding, Place
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.profiles import INPUT, Diagnosis, LayerProfile, Profiles, Spectrogram
from lightning_neurogram.results.scores import Scores
from lightning_neurogram.results.snapshot import Outline, Snapshot
from lightning_neurogram.results.trend import MEASURES, LayerPoint, Point

FORMAT = 2
_COLUMNS = ("counts", "weights", "squared_weights", "accuracy", "confidence")
_OPTIONAL = ("map_counts", "mean_error")
_TRAINING = "training"


def check_format(header: Mapping[str, Any]) -> None:
    if header["format"] > FORMAT:
        raise NeurogramError(
            f"it has format {header['format']}, and this lightning-neurogram reads up to {FORMAT}. Upgrade it"
        )


def encode(snapshot: Snapshot, only: list[str] | None = None) -> bytes:
    """Returns a snapshot's file, without feature maps. `only` limits it to those groupings, with no findings."""
    arrays: dict[str, np.ndarray] = {}
    tables, first = [], snapshot.profiles
    for g, grouping in enumerate(only or first.groupings):
        table = first.by(grouping).table
        order = None if table.order is None or table.has_own_order else table.order.tolist()
        tables.append({"name": grouping, "axes": table.axes, "order": order})
        arrays |= _grouping_arrays(f"{g}", first.by(grouping), has_pictures=only is None)
    if first.training is not None:
        arrays |= _grouping_arrays(_TRAINING, first.training, has_pictures=False)
    for n, name in enumerate(first):
        arrays[f"layout/{n}"] = snapshot.layouts[name].astype(np.float32)
    arrays["measures"] = np.array([[getattr(layer, name) for name in MEASURES] for layer in first.values()], np.float32)
    findings = None if only else first.findings
    header = {
        "format": FORMAT,
        "step": snapshot.step,
        "logged_step": snapshot.logged_step,
        "epoch": snapshot.epoch,
        "layers": list(snapshot.profiles),
        "groupings": tables,
        "summed": any(layer.summed for layer in snapshot.profiles.values()),
        "spectrogram": next((asdict(p.spectrogram) for p in snapshot.profiles.values() if p.spectrogram), None),
        "findings": None if findings is None else [asdict(finding) for finding in findings],
        # JSON has no NaN, so scores that were not measured are left out.
        "scores": {name: value for name, value in asdict(first.diagnosis.scores).items() if value == value},
        "aligned": [name for name, layer in first.items() if layer.aligned],
        "training_layers": None if first.training is None else list(first.training),
    }
    return npz_bytes(arrays, header)


def _grouping_arrays(key: str, profiles: Profiles, has_pictures: bool) -> dict[str, np.ndarray]:
    table, filled = profiles.table, profiles.table.filled
    arrays = {key: np.stack([getattr(table, column) for column in _COLUMNS]).astype(np.float32)}
    if table.examples is not None and has_pictures:
        arrays[f"{key}/examples"] = table.examples
    arrays |= {f"{key}/{part}": array for part in _OPTIONAL if (array := getattr(table, part)) is not None}
    for n, layer in enumerate(profiles.values()):
        arrays[f"{key}/{n}/activity"] = layer.activity[filled]
        arrays[f"{key}/{n}/units"] = np.stack([layer.baseline, layer.dead, layer.rare]).astype(np.float32)
        arrays[f"{key}/{n}/error"] = layer.error[filled]
        if layer.map_error is not None:
            arrays[f"{key}/{n}/map_error"] = layer.map_error
        # After a ReLU, the values are the activity minus the baseline. Leaving them out then halves the file.
        if not np.array_equal(layer.values, layer.activity - layer.baseline, equal_nan=True):
            arrays[f"{key}/{n}/values"] = layer.values[filled]
    return arrays


def encode_maps(profiles: Profiles, only: str | None = None) -> bytes | None:
    """Returns the file of the whole feature maps of all layers, or `only` of one. None if there are no such maps."""
    arrays = {
        f"{g}/{n}": layer.maps[layer.table.filled]
        for g, grouping in enumerate(profiles.groupings)
        for n, layer in enumerate(profiles.by(grouping).values())
        if layer.maps is not None and only in (None, layer.name)
    }
    return npz_bytes(arrays) if arrays else None


def open_arrays(file: IO[bytes]) -> np.lib.npyio.NpzFile:
    """Opens an .npz file lazily: each array is read when it is asked for."""
    return np.lib.npyio.NpzFile(file, allow_pickle=False)


def read_header(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    header = json.loads(arrays["header"].tobytes())
    check_format(header)
    return dict(header)


def decode_outline(arrays: Mapping[str, np.ndarray]) -> Outline:
    header = read_header(arrays)
    layers = {name: LayerPoint(**own) for name, own in _measures(header, arrays).items() if name != INPUT}
    return Outline(
        Point(header["step"], header["logged_step"], header["epoch"], Scores(**header.get("scores", {})), layers),
        header["layers"],
        {one["name"]: tuple(map(tuple, one["axes"])) for one in header["groupings"]},
        header.get("training_layers") or [],
        header["findings"] is not None,
    )


def decode(arrays: Mapping[str, np.ndarray], maps: Mapping[str, np.ndarray], only: str | None = None) -> Snapshot:
    """Builds a snapshot from the arrays of its file, and those of its feature maps, which may be empty.

    If `only` names one of the snapshot's layers, no other layer is read.
    """
    header = read_header(arrays)
    names, measures = header["layers"], _measures(header, arrays)

    def wanted(layers: list[str]) -> list[tuple[int, str]]:
        return [(n, name) for n, name in enumerate(layers) if name == only or only not in names]

    layouts = {name: arrays[f"layout/{n}"] for n, name in wanted(names)}

    def layer(key: str, name: str, table: GroupTable, layer_measures: Mapping[str, Any]) -> LayerProfile:
        baseline, dead, rare = arrays[f"{key}/units"]
        activity, error = (_with_empty_rows(arrays[f"{key}/{part}"], table) for part in ("activity", "error"))
        stored = arrays.get(f"{key}/values")
        values = activity - baseline if stored is None else _with_empty_rows(stored, table)
        whole = _with_empty_rows(maps[key], table) if key in maps else None
        spectrogram = Spectrogram(**header["spectrogram"]) if name == INPUT and header["spectrogram"] else None
        return LayerProfile(
            name, table, values, activity, baseline, dead > 0, rare > 0, error, whole, header["summed"],
            spectrogram, aligned=name in header["aligned"] if "aligned" in header else None,
            layout=layouts.get(name), map_error=arrays.get(f"{key}/map_error"), **layer_measures,
        )  # fmt: skip

    def grouping(key: str, described: dict[str, Any], layers: list[str]) -> dict[str, LayerProfile]:
        table = _decode_table(arrays, key, described)
        return {
            name: layer(f"{key}/{n}", name, table, {} if key == _TRAINING else measures[name])
            for n, name in wanted(layers)
        }

    groupings = [grouping(f"{g}", described, names) for g, described in enumerate(header["groupings"])]
    training = header.get("training_layers") and grouping(_TRAINING, header["groupings"][0], header["training_layers"])
    findings = header["findings"] and list(map(_finding, header["findings"]))
    diagnosis = Diagnosis(
        findings, None, Profiles([training]) if training else None, Scores(**header.get("scores", {}))
    )
    return Snapshot(header["step"], header["logged_step"], header["epoch"], Profiles(groupings, diagnosis), layouts)


def _decode_table(arrays: Mapping[str, np.ndarray], key: str, described: dict[str, Any]) -> GroupTable:
    columns = dict(zip(_COLUMNS, arrays[key], strict=True))
    columns["counts"] = columns["counts"].astype(int)
    optional: Any = {part: arrays.get(f"{key}/{part}") for part in ("examples", *_OPTIONAL)}
    optional["order"] = np.array(order) if (order := described.get("order")) else None
    return GroupTable(described["name"], tuple(map(tuple, described["axes"])), **columns, **optional)


def _measures(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    rows = arrays.get("measures", np.full((len(header["layers"]), len(MEASURES)), np.nan)).tolist()
    return {name: dict(zip(MEASURES, row, strict=True)) for name, row in zip(header["layers"], rows, strict=True)}


def _finding(stored: dict[str, Any]) -> Finding:
    """A finding of format 1 has no severity and no view, so these are derived from its kind."""
    severity = "problem" if stored["kind"] in ("held_out_labels", "training_labels") else "note"
    view = {"overconfidence": "confidence", "unused_units": "entropy"}.get(stored["kind"], "maps")
    place = stored.get("place") and Place(**stored["place"])
    fields: Any = {"severity": severity, "view": view} | stored | {"place": place}
    return Finding(**fields)


def _with_empty_rows(rows: np.ndarray, table: GroupTable) -> np.ndarray:
    """Empty groups are not stored. This puts a row of NaN back for each."""
    whole = np.full((len(table.counts), *rows.shape[1:]), np.nan, np.float32)
    whole[table.filled] = rows
    return whole


def npz_bytes(arrays: dict[str, Any], header: dict[str, Any] | None = None) -> bytes:
    if header is not None:
        arrays = arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    # A small file is mostly array headers, which compress well. A large one would take seconds and shrink little.
    small = sum(array.nbytes for array in arrays.values()) < MEGABYTE / 16
    buffer = io.BytesIO()
    (np.savez_compressed if small else np.savez)(buffer, **arrays)
    return buffer.getvalue()
