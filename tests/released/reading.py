"""Reads all of a run into plain values: once with the released code, for expected/, and in each test."""

import gzip
import json
import zlib
from pathlib import Path

from lightning_neurogram import settled_steps

HERE = Path(__file__).parent
# Each log folder's runs. The first is the one that opens by default.
RUNS = {"classifier": ["fit", "fit-inputs", "test"], "speech": ["fit"], "resumed": ["fit-probe"]}


def expected_file(folder, name):
    return HERE / "expected" / f"{folder}-{name}.json.gz"


def expected(folder, name):
    return json.loads(gzip.decompress(expected_file(folder, name).read_bytes()))


def read_run(run):
    return {
        "steps": list(run.steps),
        "snapshots": {str(step): read_snapshot(run, step) for step in run.steps},
        "layouts": {layer: run.layout(layer) for layer in run[run.steps[-1]]},
        "findings": _findings(run.findings),
        "settled": settled_steps(run),
        "pruning": _pruning(run.pruning),
    }


def read_snapshot(run, step):
    profiles = run[step]
    return {
        "groupings": list(profiles.groupings),
        "by": {grouping: _profiles(profiles.by(grouping)) for grouping in profiles.groupings},
        "findings": _findings(profiles.findings),
        "unlisted": _unlisted(run, step),
    }


def _parts(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def _profiles(profiles):
    return {
        **_parts(profiles, "groups counts layer_sensitivity network_sensitivity"),
        **_parts(profiles.table, "weights accuracy confidence"),
        "order": list(profiles),
        "hidden": list(profiles.hidden),
        "layers": {name: _parts(profiles[name], "values nap sensitivity entropy dead rare error") for name in profiles},
    }


def _checksum(pictures):
    return None if pictures is None else [*pictures.shape, zlib.crc32(pictures.tobytes())]


def _findings(findings):
    return findings and [_parts(finding, "kind message evidence advice groups") for finding in findings]


# The manual promises what the next two read, but does not name the attributes. If those move, follow them here.


def _unlisted(run, step):
    profiles = run[step]
    axes = profiles["input"].spectrogram if "input" in profiles else None
    return {
        **_parts(run.snapshot(step), "logged_step epoch layouts"),
        "examples": {grouping: _checksum(profiles.by(grouping).table.examples) for grouping in profiles.groupings},
        "spectrogram": axes and _parts(axes, "step_ms band_hz"),
    }


def _pruning(curves):
    if curves is None:
        return None
    points = [_parts(point, "criterion refitted amount accuracy parameters kept") for point in curves.points]
    return _parts(curves, "accuracy parameters units left_alone") | {"points": points}
