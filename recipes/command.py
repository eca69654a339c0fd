"""What the recipes' command lines have in common."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from lightning_neurogram import NeurogramError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Bad input ends the program with its message, not with a traceback."""
    try:
        yield
    except NeurogramError as error:
        sys.exit(f"error: {error}")


def train(model: Callable[..., Any], data: Callable[..., Any], subclass_mode_model: bool = False) -> None:
    from pytorch_lightning.cli import LightningCLI

    with plain_errors():
        LightningCLI(model, data, save_config_kwargs={"overwrite": True}, subclass_mode_model=subclass_mode_model)


def run(function: Callable[..., Any] | list[Callable[..., Any]]) -> None:
    """A function's arguments as options, or from --config. Several functions become subcommands."""
    from jsonargparse import auto_cli

    with plain_errors():
        auto_cli(function, as_positional=False)


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print(flush=True)


def newest_checkpoint(log_dir: Path) -> Path:
    checkpoints = sorted((log_dir / "checkpoints").glob("*.ckpt"), key=lambda path: path.stat().st_mtime)
    if not checkpoints:
        raise NeurogramError(
            f"There is no checkpoint in {log_dir}. Pass a recipe's log folder, which ends in version_N."
        )
    return checkpoints[-1]


def data_settings(log_dir: Path) -> dict[str, Any]:
    """The data module's arguments, as a recipe saved them."""
    return yaml.safe_load((log_dir / "config.yaml").read_text())["data"]
