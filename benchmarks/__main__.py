"""python -m benchmarks --help: times every feature, each against a baseline from the same run."""

from compileall import compile_dir
from importlib import import_module
from typing import Literal, get_args

import lightning_neurogram
from benchmarks.settings import Settings
from recipes.command import print_table, run

Section = Literal[
    "start_up",
    "watching",
    "snapshot",
    "layouts",
    "layout_quality",
    "drawing",
    "functions",
    "commands",
    "dashboard",
    "growth",
    "sizes",
    "fine_tune",
    "fits",
]


def main(settings: Settings, only: tuple[Section, ...] = get_args(Section)) -> None:
    """Prints a table for each section. Nothing else should be running.

    Args:
        settings: The data, the device and the recipes.
        only: The sections to run. "fits" takes hours on two cores, and the others minutes.
    """
    # pip compiles what it installs. A clone may have no bytecode, and would be compiled in every timed process.
    compile_dir(lightning_neurogram.__path__[0], quiet=1)
    for section in only:
        module = import_module(f"benchmarks.{section}")
        print(f"{section}: {module.__doc__}\n", flush=True)
        print_table(["what", "takes", "against", "ratio", "target", "met"], [f.row() for f in module.figures(settings)])


if __name__ == "__main__":
    run(main)
