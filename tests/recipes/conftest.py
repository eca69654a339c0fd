import runpy
import sys

import pytest


@pytest.fixture
def recipe(monkeypatch):
    """Runs `python -m recipes.NAME ...` in this process."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"recipes.{name}", raising=False)
        runpy.run_module(f"recipes.{name}", run_name="__main__")

    return run
