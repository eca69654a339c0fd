"""Finds a Trainer's log folder, and sends pictures and scalars to its loggers."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image
from pytorch_lightning import Trainer

from lightning_neurogram.drawing.raster import paint
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.integrations.lightning_module import is_a
from lightning_neurogram.integrations.tensorboard_internals import event_writer_of
from lightning_neurogram.storage.folder import Folder
from lightning_neurogram.views.outputs import EventOutput
from lightning_neurogram.views.records import Output, Record, safe_name


def log_folder(trainer: Trainer) -> Folder:
    """Prefers TensorBoard's folder. It avoids `trainer.log_dir`, which hangs unless all ranks read it together."""
    loggers = sorted(trainer.loggers, key=lambda logger: not is_a(logger, "TensorBoardLogger"))
    if folder := next((logger.log_dir for logger in loggers if logger.log_dir), None):
        return Folder(folder)
    root = Folder(trainer.default_root_dir)
    return root / safe_name(str(loggers[0].version)) if loggers and loggers[0].version else root


def has_tensorboard(trainer: Trainer) -> bool:
    return any(is_a(logger, "TensorBoardLogger") for logger in trainer.loggers)


def outputs_of(trainer: Trainer) -> list[Output]:
    """Returns an output for each logger that takes images. Nothing is written to the others, such as a CSVLogger."""
    outputs: list[Output] = []
    logger: Any
    for logger in trainer.loggers:
        if is_a(logger, "TensorBoardLogger"):
            outputs.append(EventOutput(event_writer_of(logger.experiment), is_shared=True))
        elif is_a(logger, "MLFlowLogger"):
            outputs.append(partial(_to_tracker, logger, partial(_mlflow_image, logger)))
        elif hasattr(logger, "log_image"):  # W&B's form: log_image(key, images, step).
            outputs.append(partial(_to_tracker, logger, logger.log_image))
    return outputs


def _to_tracker(
    logger: Any, log_image: Callable[[str, list[Image.Image], int], None], tag: str, record: Record
) -> None:
    key = re.sub(r"[%#]", " ", tag)  # MLflow refuses both.
    if isinstance(record.content, float):
        logger.log_metrics({key: record.content}, record.step)
    elif isinstance(record.content, Sheet):
        log_image(key, [paint(record.content).convert("RGB")], record.step)


def _mlflow_image(logger: Any, key: str, images: list[Image.Image], step: int) -> None:
    logger.experiment.log_image(logger.run_id, images[0], key=key, step=step, synchronous=True)
