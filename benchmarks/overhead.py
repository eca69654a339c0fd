"""python -m benchmarks.overhead --configs '[configs/mnist_cnn.yaml]' --root DATA: what Neurogram adds."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import seconds
from recipes.command import print_table, run


def compare(
    configs: list[Path], root: str = "data", recipe: str = "mnist", epochs: int | None = None, logs: str | None = None
) -> None:
    """Each fit is the recipe's own command in a process of its own, timed from start to exit. `logs` keeps the logs."""
    rows = []
    for config in configs:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", f"recipes.{recipe}", "fit", f"--config={config}", f"--data.root={root}"]
            command += [f"--trainer.default_root_dir={logs or folder}"]
            command += [f"--trainer.max_epochs={epochs}"] if epochs else []
            bare, _ = timed([*command, "--trainer.callbacks=null"])
            watched, output = timed(command)
        snapshots, spent = re.search(r"stored (\d+) snapshots; took ([\d.]+) s", output).groups()
        own_clock = float(spent) / (watched - float(spent))
        skipped = "yes" if "skipping snapshots" in output else "no"
        rows.append([config.stem, round(bare), f"{watched / bare - 1:+.1%}", f"{own_clock:+.1%}", snapshots, skipped])
    print_table(["recipe", "without (s)", "with", "by the callback's own clock", "snapshots", "any skipped"], rows)


def timed(command: list[str]) -> tuple[float, str]:
    outputs = []
    took = seconds(lambda: outputs.append(subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)))
    return took, outputs[0]


if __name__ == "__main__":
    run(compare)
