"""Encodes and decodes examples.npz, the table of held-out examples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np

from lightning_neurogram.results.example_table import ExampleTable, Preview
from lightning_neurogram.results.members import GroupMembers
from lightning_neurogram.storage.folder import EXAMPLES, Folder, warn_if_damaged
from lightning_neurogram.storage.snapshot import FORMAT, npz_bytes, open_arrays, read_header


@dataclass(frozen=True, eq=False)
class StoredExamples:
    """The table at `step`, with the running sums from which a resumed fit continues each example's doubt."""

    step: int
    table: ExampleTable
    sums: Mapping[str, np.ndarray]

    def encode(self) -> bytes:
        table = self.table
        pictures = {index: one for index, one in table.inputs.items() if not isinstance(one, str)}
        header = {
            "format": FORMAT,
            "step": self.step,
            "columns": list(table),
            "classes": table.class_names,
            "groupings": [
                {"name": name, "axes": one.axes, "whole": one.is_whole} for name, one in table.members.items()
            ],
            "texts": [pair for pair in table.inputs.items() if pair[0] not in pictures],
            "pictures": [(index, one.shape) for index, one in pictures.items()],
        }
        arrays = {f"column/{number}": column for number, column in enumerate(table.values())}
        for number, members in enumerate(table.members.values()):
            arrays[f"members/{number}"] = np.array([members.groups, members.rows], np.int32)
        arrays["pixels"] = np.concatenate([np.zeros(0, np.uint8), *(one.ravel() for one in pictures.values())])
        return npz_bytes(arrays | {f"sums/{name}": array for name, array in self.sums.items()}, header)

    @classmethod
    def decode(cls, file: IO[bytes]) -> "StoredExamples":
        arrays = open_arrays(file)
        header = read_header(arrays)
        columns = {name: arrays[f"column/{number}"] for number, name in enumerate(header["columns"])}
        members = {}
        for number, grouping in enumerate(header["groupings"]):
            groups, rows = arrays[f"members/{number}"]
            members[grouping["name"]] = GroupMembers(
                tuple(map(tuple, grouping["axes"])), groups, rows, grouping["whole"]
            )
        inputs: dict[int, Preview] = dict(header["texts"])
        parts = np.split(arrays["pixels"], np.cumsum([math.prod(shape) for _, shape in header["pictures"]], dtype=int))
        inputs |= {index: part.reshape(shape) for (index, shape), part in zip(header["pictures"], parts, strict=False)}
        sums = {name.removeprefix("sums/"): arrays[name] for name in arrays if name.startswith("sums/")}
        return cls(header["step"], ExampleTable(columns, header["classes"], members, inputs), sums)


def read_examples(folder: Folder) -> StoredExamples | None:
    """Returns None if the run has no table of examples, or a damaged one."""
    if folder.has(EXAMPLES):
        with warn_if_damaged():
            return folder.read(EXAMPLES, StoredExamples.decode)
    return None
