"""Runs programs by turns, each frozen while another runs, so that a machine's drift touches all alike."""

import mmap
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

_SLICE_SECONDS = 0.5


def in_slices(*programs: list[str]) -> list[tuple[float, str]]:
    """Each program is a module and its arguments. Returns the seconds for which each ran, and what it printed."""
    with ExitStack() as stack:
        running = [_Program(program, stack) for program in programs]
        while unfinished := [one for one in running if one.process.returncode is None]:
            for one in unfinished:
                one.run_a_slice()
        return [one.result() for one in running]


class _Program:
    def __init__(self, program: list[str], stack: ExitStack) -> None:
        self._output = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        shared = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shared.truncate(8)
        self._frozen_seconds, self._seconds, self._started = _shared_number(shared.fileno()), 0.0, time.perf_counter()
        command = [sys.executable, "-m", __name__, str(shared.fileno()), *program]
        self.process = subprocess.Popen(command, stdout=self._output, stderr=self._output, pass_fds=[shared.fileno()])
        self.process.send_signal(signal.SIGSTOP)
        stack.callback(self.process.kill)

    def run_a_slice(self) -> None:
        start = time.perf_counter()
        self._frozen_seconds[0] = start - self._started - self._seconds
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(_SLICE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGSTOP)
        self._seconds += time.perf_counter() - start

    def result(self) -> tuple[float, str]:
        self._output.seek(0)
        printed = self._output.read()
        if self.process.returncode:
            sys.exit(printed)
        return self._seconds, printed


def _shared_number(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 8)).cast("d")


def _run_without_frozen_time(descriptor: str, module: str, *arguments: str) -> None:
    """The callback budgets and reports by the clock. If that ran on, all work would seem to take twice as long."""
    frozen_seconds = _shared_number(int(descriptor))

    def paused(clock: Callable[[], float]) -> Callable[[], float]:
        return lambda: clock() - frozen_seconds[0]

    time.perf_counter, time.monotonic = paused(time.perf_counter), paused(time.monotonic)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_without_frozen_time(*sys.argv[1:])
