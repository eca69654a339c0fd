import logging
import os
import runpy
import sys
from pathlib import Path

# One thread each: the tests run side by side, and their child processes inherit it.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def corpora():
    if not (folder := os.environ.get("NEUROGRAM_DATA")) or not Path(folder).is_dir():
        pytest.skip("NEUROGRAM_DATA does not name a folder with the real corpora")
    return Path(folder)


@pytest.fixture
def said():
    """The lines that the package logs."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger = logging.getLogger("lightning_neurogram")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lines
    logger.removeHandler(handler)


@pytest.fixture
def recipe(monkeypatch):
    """Runs `python -m recipes.NAME ...` in this process."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"recipes.{name}", raising=False)
        runpy.run_module(f"recipes.{name}", run_name="__main__")

    return run


@pytest.fixture
def ample_time(monkeypatch):
    from tests.support import give_ample_time

    give_ample_time(monkeypatch.setattr)
