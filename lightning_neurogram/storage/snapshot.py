"""A snapshot's form as a file."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.profiles import INPUT, LayerProfile, Profiles, Spectrogram
from lightning_neurogram.results.snapshot import Snapshot

FORMAT = 1
_COLUMNS = ("counts", "weights", "squared_weights", "accuracy", "confidence")
_OPTIONAL = ("map_counts", "mean_error")


def check_format(header: Mapping[str, Any]) -> None:
    if header["format"] > FORMAT:
        raise NeurogramError(
            f"it has format {header['format']}, and this lightning-neurogram reads up to {FORMAT}. Upgrade it"
        )


def encode(snapshot: Snapshot, only: list[str] | None = None) -> bytes:
    """One value per unit for each non-empty group, as an .npz. With `only`, those groupings and nothing more."""
    arrays, tables = {}, []
    for g, grouping in enumerate(only or snapshot.profiles.groupings):
        profiles = snapshot.profiles.by(grouping)
        table, filled = profiles.table, profiles.table.filled
        tables.append({"name": grouping, "axes": table.axes})
        arrays[f"{g}"] = np.stack([getattr(table, column) for column in _COLUMNS]).astype(np.float32)
        if table.examples is not None and only is None:
            arrays[f"{g}/examples"] = table.examples
        arrays |= {f"{g}/{part}": array for part in _OPTIONAL if (array := getattr(table, part)) is not None}
        for n, layer in enumerate(profiles.values()):
            arrays[f"{g}/{n}/activity"] = layer.activity[filled]
            arrays[f"{g}/{n}/units"] = np.stack([layer.baseline, layer.dead, layer.rare]).astype(np.float32)
            arrays[f"{g}/{n}/error"] = layer.error[filled]
            # After a ReLU the one follows from the other, which halves the file.
            if not np.array_equal(layer.values, layer.activity - layer.baseline, equal_nan=True):
                arrays[f"{g}/{n}/values"] = layer.values[filled]
    for n, name in enumerate(snapshot.profiles):
        arrays[f"layout/{n}"] = snapshot.layouts[name].astype(np.float32)
    findings = None if only else snapshot.profiles.findings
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
    }
    return _npz(arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def encode_maps(profiles: Profiles) -> bytes | None:
    """The whole feature maps of the non-empty groups, if there are any."""
    arrays = {
        f"{g}/{n}": layer.maps[layer.table.filled]
        for g, grouping in enumerate(profiles.groupings)
        for n, layer in enumerate(profiles.by(grouping).values())
        if layer.maps is not None
    }
    return _npz(arrays) if arrays else None


def open_arrays(file: IO[bytes]) -> np.lib.npyio.NpzFile:
    """Each array is read when it is asked for."""
    return np.lib.npyio.NpzFile(file, allow_pickle=False)


def decode(arrays: Mapping[str, np.ndarray], maps: Mapping[str, np.ndarray], only: str | None = None) -> Snapshot:
    """With `only`, no other layer is read, provided that the snapshot has that one."""
    header = json.loads(arrays["header"].tobytes())
    check_format(header)
    wanted = [(n, name) for n, name in enumerate(header["layers"]) if name == only or only not in header["layers"]]
    groupings = []
    for g, described in enumerate(header["groupings"]):
        columns = dict(zip(_COLUMNS, arrays[f"{g}"], strict=True))
        columns["counts"] = columns["counts"].astype(int)
        axes = tuple(map(tuple, described["axes"]))
        optional: Any = {part: arrays.get(f"{g}/{part}") for part in ("examples", *_OPTIONAL)}
        table = GroupTable(described["name"], axes, **columns, **optional)
        layers = {}
        for n, name in wanted:
            baseline, dead, rare = arrays[f"{g}/{n}/units"]
            activity, error = (_with_empty_rows(arrays[f"{g}/{n}/{part}"], table) for part in ("activity", "error"))
            stored = arrays.get(f"{g}/{n}/values")
            values = activity - baseline if stored is None else _with_empty_rows(stored, table)
            whole = _with_empty_rows(maps[f"{g}/{n}"], table) if f"{g}/{n}" in maps else None
            spectrogram = Spectrogram(**header["spectrogram"]) if name == INPUT and header["spectrogram"] else None
            layers[name] = LayerProfile(
                name, table, values, activity, baseline, dead > 0, rare > 0, error, whole, header["summed"], spectrogram
            )
        groupings.append(layers)
    layouts = {name: arrays[f"layout/{n}"] for n, name in wanted}
    findings = header["findings"] and [Finding(**finding) for finding in header["findings"]]
    return Snapshot(header["step"], header["logged_step"], header["epoch"], Profiles(groupings, findings), layouts)


def _with_empty_rows(rows: np.ndarray, table: GroupTable) -> np.ndarray:
    whole = np.full((len(table.counts), *rows.shape[1:]), np.nan, np.float32)
    whole[table.filled] = rows
    return whole


def _npz(arrays: dict[str, Any]) -> bytes:
    # Deflate saves a small file its headers; on a large one it takes seconds and saves little.
    small = sum(array.nbytes for array in arrays.values()) < MEGABYTE / 16
    buffer = io.BytesIO()
    (np.savez_compressed if small else np.savez)(buffer, **arrays)
    return buffer.getvalue()
