"""Made runs/ and expected/ with the released code: `python -m tests.released.make_runs`, at commit 6fca0d9.

They stand for what users have stored, so never make them again with later code. A new format gets folders of its own.
"""

import gzip
import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from lightning_neurogram import load_run
from tests.released import models
from tests.released.reading import HERE, RUNS, expected_file, read_run

MIDDLE = "checkpoints/middle.ckpt"


class SaveAfterFirstEpoch(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        if trainer.current_epoch == 0:
            trainer.save_checkpoint(Path(trainer.log_dir, MIDDLE))


def fit(folder, set_up, epochs, checkpoint=None):
    callbacks, model, loaders = set_up
    trainer = Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=TensorBoardLogger("runs", name="", version=folder),
        callbacks=[*callbacks, SaveAfterFirstEpoch()],
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, *loaders, ckpt_path=checkpoint)
    return trainer


def make_runs():
    trainer = fit("classifier", models.classifier(), 3)
    trainer.callbacks = [one for one in trainer.callbacks if getattr(one, "name", None) != "inputs"]
    trainer.test(trainer.lightning_module, models.picture_loaders()[1], verbose=False)
    fit("speech", models.speech(), 2)
    # Resumed at step 5 on other data: step 10 is replaced, and step 15 removed.
    fit("resumed", models.resumed(seed=1), 3)
    replaced = load_run("runs/resumed")[10]["act"].values
    fit("resumed", models.resumed(), 2, f"runs/resumed/{MIDDLE}")
    assert load_run("runs/resumed").steps == [0, 5, 10]
    assert not np.allclose(load_run("runs/resumed")[10]["act"].values, replaced, equal_nan=True)


def make_folder_relative(path):
    checkpoint = torch.load(path, weights_only=True)
    for state in checkpoint["neurogram"].values():
        state["folder"] = Path(state["folder"]).relative_to(Path.cwd()).as_posix()
    torch.save(checkpoint, path)


def plain(array):
    """Seven digits are what float32 holds."""
    if array.dtype.kind != "f":
        return array.tolist()
    return np.reshape([float(f"{number:.7g}") for number in array.flat], array.shape).tolist()


def main():
    if (HERE / "runs").exists():
        sys.exit("The runs exist, and must stay as the released code made them.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        make_runs()
        for path in Path("runs").rglob("*.ckpt"):
            make_folder_relative(path)
        shutil.copytree("runs", HERE / "runs", ignore=shutil.ignore_patterns("events.*", "hparams.yaml"))
    (HERE / "expected").mkdir(exist_ok=True)
    for folder, names in RUNS.items():
        for name in names:
            text = json.dumps(read_run(load_run(HERE / "runs" / folder, name)), default=plain)
            expected_file(folder, name).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
