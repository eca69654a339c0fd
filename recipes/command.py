"""What the recipes' command lines have in common."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning_neurogram import NeurogramError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Bad input ends the program with its message, not with a traceback."""
    try:
        yield
    except NeurogramError as error:
        sys.exit(f"error: {error}")


def train(model: Callable[..., Any], data: Callable[..., Any]) -> None:
    from pytorch_lightning.cli import LightningCLI

    with plain_errors():
        LightningCLI(model, data, save_config_kwargs={"overwrite": True})
