"""The table of held-out examples as a file, with the sums that a resumed fit goes on from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np

from lightning_neurogram.results.example_table import ExampleTable
from lightning_neurogram.storage.snapshot import FORMAT, check_format, npz_bytes, open_arrays


@dataclass(frozen=True, eq=False)
class StoredExamples:
    step: int
    table: ExampleTable
    sums: Mapping[str, np.ndarray]

    def encode(self) -> bytes:
        header = {"format": FORMAT, "step": self.step, "columns": list(self.table), "classes": self.table.class_names}
        arrays = {f"column/{number}": column for number, column in enumerate(self.table.values())}
        return npz_bytes(arrays | {f"sums/{name}": array for name, array in self.sums.items()}, header)

    @classmethod
    def decode(cls, file: IO[bytes]) -> "StoredExamples":
        arrays = open_arrays(file)
        header = json.loads(arrays["header"].tobytes())
        check_format(header)
        columns = {name: arrays[f"column/{number}"] for number, name in enumerate(header["columns"])}
        sums = {name.removeprefix("sums/"): arrays[name] for name in arrays if name.startswith("sums/")}
        return cls(header["step"], ExampleTable(columns, header["classes"]), sums)
