import os
from pathlib import Path

import pytest

from benchmarks.slices import in_slices
from tests.support import REPOSITORY

WAITING = """
import sys, time
end = time.perf_counter() + float(sys.argv[1])
while time.perf_counter() < end:
    time.sleep(0.01)
print(sys.argv[1])
"""


@pytest.fixture
def waiting(monkeypatch):
    Path("waiting.py").write_text(WAITING)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(REPOSITORY), os.getcwd()]))


def test_a_programs_clock_stands_still_while_another_has_its_turn(waiting):
    (first, printed), (second, _) = in_slices(["waiting", "1.2"], ["waiting", "1.3"])
    assert (first >= 1.2, second >= 1.3, printed) == (True, True, "1.2\n")


def test_a_program_that_fails_ends_the_benchmark_with_its_error(waiting):
    with pytest.raises(SystemExit, match="could not convert"):
        in_slices(["waiting", "soon"])
