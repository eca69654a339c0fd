"""Encodes and decodes pruning.json. The file calls every score "accuracy", as format 1 did, whatever the measure."""

import json
from dataclasses import asdict
from typing import IO, Any

from lightning_neurogram.results.measure import ACCURACY, Measure
from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves
from lightning_neurogram.results.spreadsheet import csv_bytes
from lightning_neurogram.storage.folder import CANDIDATES, PRUNING, Folder


def write_pruning(folder: Folder, step: int, curves: PruningCurves) -> None:
    """Writes the curves, and a CSV file with a row for each unit that can be removed."""
    best = curves.within()
    rows = [(name, unit, best.method) for name, units in curves.removable().items() for unit in units] if best else []
    folder.write(CANDIDATES, csv_bytes(["layer", "unit", "criterion"], rows))
    folder.write(PRUNING, _encoded(step, curves))


def _encoded(step: int, curves: PruningCurves) -> bytes:
    fields = _renamed(asdict(curves), "score", "accuracy")
    fields["points"] = [_renamed(point, "score", "accuracy") for point in fields["points"]]
    return json.dumps({"step": step, "measure": fields.pop("measure"), "curves": fields}).encode()


def decode_pruning(file: IO[bytes]) -> tuple[int, PruningCurves]:
    """Returns the step at which the curves were measured, and the curves."""
    stored = json.load(file)
    fields = _renamed(stored["curves"], "accuracy", "score")
    fields["points"] = [Pruned(**_renamed(point, "accuracy", "score")) for point in fields["points"]]
    return stored["step"], PruningCurves(**fields, measure=Measure(**stored.get("measure", asdict(ACCURACY))))


def _renamed(fields: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if name == old else name: value for name, value in fields.items()}
