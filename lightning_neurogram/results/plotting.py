"""What the results' `plot` methods hand themselves to. It is loaded by name, as pandas loads its plotting backend."""

from importlib import import_module
from typing import Any


def backend() -> Any:
    return import_module("lightning_neurogram.notebook")
