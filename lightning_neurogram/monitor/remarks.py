"""Tells the user how the model was read and what was left out: once in the log, and again in the stored run."""

from typing import Any

from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import log, shortlist
from lightning_neurogram.monitor.description import describe
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.run_info import RunInfo


class Remarks:
    """Every rank collects the remarks, and rank 0 logs them."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._logged: set[str] = set()
        self._reported_layers: set[str] = set()
        self._reading: list[str] = []
        self._remarks: dict[str, None] = {}  # An ordered set.

    def report_set_up(self, ready: SetUp, examples: str) -> None:
        """Logs the first set-up in one line, and a later one only if it has other layers.

        Args:
            ready: The new set-up.
            examples: Which examples the snapshots are made from, in words.
        """
        layers = f"layers {shortlist(layer.name for layer in ready.layers)}"
        if not self._reported_layers:
            self._reading, remarks = [examples, f"read from {ready.task.readout.description}"], ready.remarks()
            self._remarks |= dict.fromkeys(remarks)
            self._log("; ".join([layers, f"grouped by {', '.join(ready.asked)}", *self._reading, *remarks]))
        elif layers not in self._reported_layers:
            self.report("; ".join([f"the model has changed: {layers}", *ready.remarks()]))
        self._reported_layers.add(layers)

    def report(self, remark: str) -> None:
        """Adds a remark to the stored run, and logs it unless it has been logged before."""
        self.add(remark)
        self._log(remark)

    def add(self, remark: str) -> None:
        """Adds a remark to the stored run only."""
        self._remarks[remark] = None

    def info(self, ready: SetUp, given_task: Any) -> RunInfo:
        return describe(ready, given_task, self._reading, self._remarks)

    def _log(self, line: str) -> None:
        if line not in self._logged and self._ranks.rank == 0:
            log.info(f"Neurogram: {line}.")
        self._logged.add(line)
