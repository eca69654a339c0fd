"""Each recipe's own command, from start to exit, with its callback and without."""

import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.figure import Figure
from benchmarks.settings import Settings
from benchmarks.timing import seconds

TARGETS = {"mnist_cnn": 1.015}


def figures(settings: Settings) -> Iterator[Figure]:
    roots = {"mnist": settings.mnist, "fashion": settings.fashion}
    for name in settings.recipes:
        corpus = name.partition("_")[0]
        recipe = "recipes.w2l" if corpus not in roots else "recipes.mnist"
        command = [
            sys.executable,
            "-m",
            recipe,
            "fit",
            f"--config=configs/{name}.yaml",
            f"--data.root={roots.get(corpus, settings.arctic)}",
        ]
        command += [f"--trainer.max_epochs={settings.epochs}"] if settings.epochs else []
        with tempfile.TemporaryDirectory() as folder:
            (bare, _), (watched, output) = in_slices(
                [*command, f"--trainer.default_root_dir={folder}/bare", "--trainer.callbacks=null"],
                [*command, f"--trainer.default_root_dir={folder}/watched"],
            )
        snapshots = " + ".join(re.findall(r"stored (\d+) snapshot", output))
        saving = ", some skipped or smaller" * ("skipping snapshots" in output)
        yield Figure(
            f"`{name}`: {snapshots} snapshots{saving}",
            watched,
            "no callback",
            watched / bare,
            most=TARGETS.get(name, 1.04),
        )
        yield by_its_own_clock(f"`{name}`", output, watched)


def by_its_own_clock(what: str, output: str, whole: float) -> Figure:
    """Free of the luck of two processes, but without the import and the hooks inside the validation step."""
    own = sum(map(float, re.findall(r"took ([\d.]+) s", output)))
    return Figure(f"{what}, by the callback's own clock", own, "the rest of that fit", whole / (whole - own))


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
