"""Ratios of times taken in turns, so that a machine's moods touch both sides alike."""

import logging
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import numpy as np
from pytorch_lightning import Trainer

T = TypeVar("T")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median seconds of each, after a round to warm up."""
    return np.median([[seconds(work) for work in works] for _ in range(rounds + 1)][1:], axis=0).tolist()


def quiet_trainer(folder: str, callbacks: list, **settings: object) -> Trainer:
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    return Trainer(default_root_dir=folder, callbacks=callbacks, devices=1, **(quiet | settings))


def python(*arguments: object) -> str:
    """Runs a fresh interpreter to its end, and returns what it printed."""
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def in_a_fresh_process(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Its result, and the peak megabytes of the process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def _with_peak_memory(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    result = function(*arguments)
    # Not getrusage, whose peak is inherited from the parent.
    return result, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
