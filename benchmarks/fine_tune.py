"""Five minutes of ResNet-18 on 37 classes at 96 px, with 1,480 examples each to train on and to validate on."""

import logging
import sys
import tempfile
from collections.abc import Iterator

from pytorch_lightning import seed_everything
from torch.utils.data import DataLoader, Subset
from torchvision.models import resnet18

from benchmarks.figure import Figure
from benchmarks.fits import by_its_own_clock
from benchmarks.inputs import Learner, Patterns
from benchmarks.settings import Settings
from benchmarks.slices import in_slices
from benchmarks.timing import quiet_trainer
from lightning_neurogram import Neurogram, load_run

EPOCHS, CLASSES, SIDE, EXAMPLES, BATCH = 19, 37, 96, 1480, 32


def figures(settings: Settings) -> Iterator[Figure]:
    """Two processes, from start to exit, with the callback and without."""
    epochs = settings.epochs or EPOCHS
    with tempfile.TemporaryDirectory() as folder:
        command = [__name__, folder, settings.device, str(settings.seed), str(epochs)]
        (bare, _), (watched, output) = in_slices(command, [*command, "with the callback"])
        run = load_run(folder)
        whole = [
            step for step in run if step and not step % -(-EXAMPLES // BATCH) and run[step].counts.sum() == EXAMPLES
        ]
    yield Figure("all told", watched, "no callback", watched / bare, most=1.04)
    yield by_its_own_clock("all told", output, watched)
    yield Figure(
        "epochs with a snapshot of all held-out examples",
        str(len(whole)),
        f"all {epochs}",
        len(whole) / epochs,
        least=1,
    )


def fit(folder: str, device: str, seed: str, epochs: str, with_callback: str = "") -> None:
    seed_everything(int(seed), verbose=False)
    callbacks, data = [Neurogram(strict=True)] if with_callback else [], Patterns(2 * EXAMPLES, CLASSES, SIDE)
    training, held_out = (Subset(data, range(start, start + EXAMPLES)) for start in (0, EXAMPLES))
    trainer = quiet_trainer(
        folder if with_callback else f"{folder}/bare", callbacks, max_epochs=int(epochs), accelerator=device
    )
    logging.disable(logging.NOTSET)  # For the callback's last line.
    trainer.fit(
        Learner(resnet18(num_classes=CLASSES)), DataLoader(training, BATCH, shuffle=True), DataLoader(held_out, BATCH)
    )


if __name__ == "__main__":
    fit(*sys.argv[1:])
