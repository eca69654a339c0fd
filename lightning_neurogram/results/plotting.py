"""Finds the module that implements the results' `plot` methods.

It is imported by name on first use, because it depends on the results and on matplotlib.
"""

from importlib import import_module
from typing import Any


def backend() -> Any:
    return import_module("lightning_neurogram.notebook")
