"""make gpu-check: runs the device tests and timings on this machine's GPU, and prints a table to send to us."""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytorch_lightning as pl
import torch

from benchmarks import watching
from benchmarks.settings import Settings
from recipes.command import print_table


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    if device is None:
        sys.exit("This machine has no CUDA or Apple GPU that torch can use.")
    name = torch.cuda.get_device_name() if device == "cuda" else platform.processor()
    print(f"{name}; {platform.platform()}; torch {torch.__version__}; Lightning {pl.__version__}\n")
    rows = tested(f"real_gpu or {device}")
    timed = watching.figures(Settings(device=device))
    rows += [[f"watching {figure.what}", f"{figure.ratio:.3f} times a validation"] for figure in timed]
    print_table(["check", "result"], rows)


def tested(selection: str) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        paths = "tests/devices", "tests/callbacks/test_leaves_training_alone.py"
        command = [sys.executable, "-m", "pytest", *paths, "-k", selection, f"--junitxml={report}"]
        subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=False)
        cases = list(ElementTree.parse(report).iter("testcase"))
    return [[case.attrib["name"], _outcome(case)] for case in cases]


def _outcome(case: ElementTree.Element) -> str:
    found = next((part for part in case if part.tag in ("failure", "error", "skipped")), None)
    return "passed" if found is None else f"{found.tag}: {' '.join(found.get('message', '').split())[:120]}"


if __name__ == "__main__":
    main()
