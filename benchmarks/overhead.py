"""python -m benchmarks.overhead --configs '[configs/mnist_cnn.yaml]' --root DATA: what Neurogram adds."""

import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.timing import seconds
from recipes.command import print_table, run


def compare(
    configs: list[Path], root: str = "data", recipe: str = "mnist", epochs: int | None = None, logs: str | None = None
) -> None:
    """Each fit is the recipe's own command, timed from start to exit. `logs` keeps the watched fit's logs."""
    rows = []
    for config in configs:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", f"recipes.{recipe}", "fit", f"--config={config}", f"--data.root={root}"]
            command += [f"--trainer.max_epochs={epochs}"] if epochs else []
            (bare, _), (watched, output) = in_slices(
                [*command, f"--trainer.default_root_dir={folder}/bare", "--trainer.callbacks=null"],
                [*command, f"--trainer.default_root_dir={logs or folder}"],
            )
        snapshots, skipped = " + ".join(re.findall(r"stored (\d+) snapshot", output)), "skipping snapshots" in output
        rows.append([config.stem, round(bare), f"{watched / bare - 1:+.1%}", snapshots, "yes" if skipped else "no"])
    print_table(["recipe", "without (s)", "with", "snapshots", "any skipped"], rows)


def in_slices(*commands: list[str]) -> list[tuple[float, str]]:
    """Runs the commands by turns, each frozen while another runs, so that a machine's drift touches all alike."""
    with ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in commands]
        processes, spent = [], [0.0] * len(commands)
        for command, output in zip(commands, outputs, strict=True):
            processes.append(subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT))
            processes[-1].send_signal(signal.SIGSTOP)
            stack.callback(processes[-1].kill)
        while any(process.returncode is None for process in processes):
            for number, process in enumerate(processes):
                spent[number] += seconds(partial(_one_slice, process))
        texts = [(output.seek(0), output.read())[1] for output in outputs]
    for process, text in zip(processes, texts, strict=True):
        if process.returncode:
            sys.exit(text)
    return list(zip(spent, texts, strict=True))


def _one_slice(process: subprocess.Popen) -> None:
    process.send_signal(signal.SIGCONT)
    try:
        process.wait(timeout=0.5)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGSTOP)


if __name__ == "__main__":
    run(compare)
