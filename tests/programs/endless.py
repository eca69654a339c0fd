"""Trains, with a snapshot at every step, until it is stopped."""

import signal

from pytorch_lightning.callbacks import OnExceptionCheckpoint
from pytorch_lightning.loggers import TensorBoardLogger

from lightning_neurogram import Neurogram
from tests.support import Lit, loaders, make_trainer, mlp

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
    callbacks = Neurogram(every_n_steps=1), OnExceptionCheckpoint(".")
    trainer = make_trainer(
        *callbacks, max_epochs=-1, enable_checkpointing=True, logger=TensorBoardLogger("logs", name="", version="")
    )
    trainer.fit(Lit(mlp()), *loaders())
