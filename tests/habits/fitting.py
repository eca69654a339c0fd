"""Seeded fits, and everything about them that a callback must leave as it is."""

import csv
import tempfile
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from tests.support import QUIET, events


def fit(build, *callbacks, logger=CSVLogger, **settings):
    """`build(folder)` gives the module and its DataModule. Each fit has a folder of its own."""
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    pl.seed_everything(0, verbose=False)
    module, data = build(folder)
    defaults = QUIET | {"max_epochs": 2, "accelerator": "cpu", "log_every_n_steps": 1}
    trainer = pl.Trainer(callbacks=list(callbacks), logger=logger(folder), **(defaults | settings))
    trainer.fit(module, datamodule=data)
    return trainer


def outcome(trainer):
    """By name, values that are equal only if they are so bit for bit."""
    module = trainer.lightning_module
    parts = {
        "weights": dict(module.named_parameters()),
        "buffers": dict(module.named_buffers()),
        "optimizers": [optimizer.state_dict() for optimizer in trainer.optimizers],
        "last metrics": {name: value for name, value in trainer.callback_metrics.items() if _is_the_users(name)},
        "logged": _history(trainer.logger),
    }
    return dict(_leaves("", parts))


def differences(first, second):
    """The names of what differs between two outcomes."""
    return sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))


def _is_the_users(tag):
    return not tag.startswith("neurogram")


def _history(logger):
    """Every value that reached the logger's file, with its step."""
    if isinstance(logger, TensorBoardLogger):
        records = {tag: found for tag, found in events(logger.log_dir).items() if _is_the_users(tag)}
        return {tag: repr([(step, value.simple_value) for step, value in found]) for tag, found in records.items()}
    with open(Path(logger.log_dir, "metrics.csv"), newline="") as file:
        rows = list(csv.DictReader(file))
    tags = filter(_is_the_users, rows[0].keys() - {"step", "epoch"})
    return {tag: repr([(row["step"], row[tag]) for row in rows if row[tag]]) for tag in tags}


def _leaves(path, value):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}/{key}", part)
    elif isinstance(value, torch.Tensor):
        assert value.isfinite().all(), f"{path} is not finite, which would hide a difference"
        yield path, (value.dtype, value.shape, value.detach().flatten().view(torch.uint8).numpy().tobytes())
    else:
        yield path, repr(value)
