"""Ten epochs of ResNet-18 on 37 classes at 96 px, with 3,700 examples each to train on and to validate on."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial

from pytorch_lightning import seed_everything
from torch.utils.data import DataLoader
from torchvision.models import resnet18

from benchmarks.figure import Figure
from benchmarks.inputs import Learner, Patterns
from benchmarks.settings import Settings
from benchmarks.timing import quiet_trainer, seconds
from lightning_neurogram import Neurogram, load_run

EPOCHS, CLASSES, SIDE, EXAMPLES = 10, 37, 96, 3700
HOOKS = ("on_train_start", "on_train_batch_end", "on_train_epoch_end", "on_train_end")


def figures(settings: Settings) -> Iterator[Figure]:
    """The baseline is the rest of the same fit: what is spent outside the callback's hooks."""
    seed_everything(settings.seed, verbose=False)
    callback, data, spent = Neurogram(strict=True), Patterns(EXAMPLES, CLASSES, SIDE), {True: 0.0, False: 0.0}

    def timed(hook, trainer, *args, **kwargs) -> None:
        start = time.perf_counter()
        hook(trainer, *args, **kwargs)
        spent[0 < trainer.global_step < trainer.estimated_stepping_batches] += time.perf_counter() - start

    for name in HOOKS:
        setattr(callback, name, partial(timed, getattr(callback, name)))
    with tempfile.TemporaryDirectory() as folder:
        trainer = quiet_trainer(folder, [callback], max_epochs=EPOCHS, accelerator=settings.device)
        loaders = DataLoader(data, 32, shuffle=True), DataLoader(data, 32)
        training = seconds(partial(trainer.fit, Learner(resnet18(num_classes=CLASSES)), *loaders)) - sum(spent.values())
        run = load_run(folder)
        counts = [int(run[step].counts.max()) for step in run if step and not step % len(loaders[0])]
    against = f"the rest of the fit, {training:.0f} s"
    yield Figure("between the first and the last snapshot", spent[True], against, spent[True] / training, most=0.05)
    yield Figure("those two, and the final view", spent[False], against, spent[False] / training)
    sizes = f"{', '.join(map(str, counts))} a class"
    yield Figure("epochs with a snapshot", sizes, f"all {EPOCHS}", len(counts) / EPOCHS, least=1)
