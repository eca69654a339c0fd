"""Ratios of times taken in turns, so that a machine's moods touch both sides alike."""

import logging
import time
import warnings
from collections.abc import Callable

import numpy as np
from pytorch_lightning import Trainer


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median seconds of each, after a round to warm up."""
    return np.median([[seconds(work) for work in works] for _ in range(rounds + 1)][1:], axis=0).tolist()


def quiet_trainer(folder: str, callbacks: list, **settings: object) -> Trainer:
    for package in ("pytorch_lightning", "lightning_fabric", "lightning"):
        logging.getLogger(package).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    return Trainer(default_root_dir=folder, callbacks=callbacks, devices=1, **(quiet | settings))
