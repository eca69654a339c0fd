"""Runs one case."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback

import lightning_neurogram
from benchmarks.planted.catalogue import DURATIONS, Case, set_up
from benchmarks.planted.corpora import Folders
from benchmarks.planted.faults import Planted
from benchmarks.planted.setups import Examples
from benchmarks.planted.training import VALIDATION_BATCH, Classifier, loaders
from benchmarks.timing import quiet_trainer, seconds


@dataclass(frozen=True)
class Outputs:
    """The last model's, in eval mode and in the data set's order. `features` are what its head reads."""

    probabilities: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    sources: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


@dataclass(frozen=True)
class Fit:
    """`findings` are the last ones, and `snapshots` those of each step. Without a callback, both are empty.

    `doubt` is read for the cases that measure it. It is in the held-out set's order, and -inf where no row was stored.
    """

    case: Case
    planted: Planted
    epochs: int
    seconds: float
    training: Outputs
    held_out: Outputs
    findings: list[Any] = field(default_factory=list)
    snapshots: dict[int, list[Any]] = field(default_factory=dict)
    doubt: np.ndarray | None = None


def default_callback() -> Callback:
    return lightning_neurogram.Neurogram(groups=["label", "source"])


def fit(case: Case, folders: Folders, callback: Callback | None, log_dir: str | Path | None = None) -> Fit:
    """Trains on one thread. The logs are deleted, unless they go to a `log_dir`, which should be empty."""
    with _one_thread(), nullcontext(log_dir) if log_dir else tempfile.TemporaryDirectory() as folder:
        setup, planted = set_up(case, folders)
        model = Classifier(setup)
        trainer = quiet_trainer(
            str(folder),
            [callback] if callback else [],
            accelerator="cpu",
            logger=False,
            max_epochs=setup.epochs,
            check_val_every_n_epoch=setup.epochs_between_validations,
            accumulate_grad_batches=setup.habit.accumulated_batches,
            gradient_clip_val=1.0 if setup.habit.clips_gradients else None,
        )
        took = seconds(lambda: trainer.fit(model, *loaders(setup)))
        outputs = [_outputs(model, setup.pair.head, examples) for examples in (setup.training, setup.held_out)]
        if callback is None:
            return Fit(case, planted, setup.epochs, took, *outputs)
        run, doubt = lightning_neurogram.load_run(folder), None
        if case.variant in DURATIONS:
            doubt = np.full(len(setup.held_out), -np.inf)
            doubt[run.examples["index"]] = run.examples["doubt"]
        snapshots = {step: list(run[step].findings or []) for step in run.steps}
        return Fit(case, planted, setup.epochs, took, *outputs, list(run.findings or []), snapshots, doubt)


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def _outputs(model: Classifier, head: str, examples: Examples) -> Outputs:
    features = []
    model.eval()
    with model.network.get_submodule(head).register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        logits = torch.cat([model(inputs) for inputs in examples.inputs.split(VALIDATION_BATCH)])
    return Outputs(
        logits.double().nan_to_num().softmax(1).numpy(),
        torch.cat(features).numpy(),
        examples.labels.numpy(),
        examples.sources.numpy(),
    )
