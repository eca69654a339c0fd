"""Small real models, data and Trainers."""

import array
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from matplotlib.text import Text
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, load_run
from lightning_neurogram.drawing.palette import diverging
from lightning_neurogram.monitor import budget

REPOSITORY = Path(__file__).parents[1]
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


class Tally:
    """Numbers that copies of a model or a dataset add to as well, where a list would be copied or put back."""

    def __init__(self):
        self._numbers = array.array("d")

    def append(self, number):
        self._numbers.append(number)

    def __iter__(self):
        return iter(self._numbers)

    def __len__(self):
        return len(self._numbers)


def images(count=60, classes=3, seed=0, side=8):
    """Noise with a bright row that tells the class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % classes
    pixels = torch.randn(count, 1, side, side, generator=generator)
    pixels[torch.arange(count), 0, labels % side] += 2
    return TensorDataset(pixels, labels)


def cnn(classes=3, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(216, 12), nn.GELU(), nn.Linear(12, classes))


def mlp(classes=3, seed=0, units=12):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, units), nn.ReLU(), nn.Linear(units, classes))


class Lit(pl.LightningModule):
    def __init__(self, net=None):
        super().__init__()
        self.net = cnn() if net is None else net

    def forward(self, x):
        return self.net(x)

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(batch), batch_size=1)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], 0.01)


def loaders():
    """Five training steps an epoch."""
    return DataLoader(images(40, seed=1), 8, shuffle=True), DataLoader(images(), 16)


def give_ample_time(set_attribute=setattr):
    """So that a busy machine does not decide what the callback does."""
    for name, allowance in list(vars(budget).items()):
        if isinstance(allowance, budget.Allowance) and name != "FOR_PRUNING_CURVES":
            set_attribute(budget, name, budget.Allowance(allowance.share, allowance.seconds + 20))


def make_trainer(*callbacks, **settings):
    defaults = {"max_epochs": 1, "accelerator": "cpu", "logger": TensorBoardLogger("logs"), "log_every_n_steps": 1}
    return pl.Trainer(callbacks=list(callbacks), **(QUIET | defaults | settings))


def fit(callback=None, model=None, data=None, others=(), **settings):
    """Returns the Trainer and the stored run."""
    trainer = make_trainer(callback or Neurogram(), *others, **settings)
    trainer.fit(model or Lit(), *(data or loaders()))
    return trainer, load_run(trainer.log_dir)


def events(folder):
    """By tag, each record's step and value, as TensorBoard's own loader reads them."""
    found = defaultdict(list)
    for path in sorted(Path(folder).glob("events.*"), key=os.path.getmtime):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                found[value.tag].append((event.step, value))
    return dict(found)


def words_in(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def values_of_colours(colours):
    """From [..., 3] bytes of the light palette back to -1 to 1."""
    levels = np.linspace(-1, 1, 255)
    return levels[np.linalg.norm(np.asarray(colours)[..., None, :3] - 255 * diverging(levels), axis=-1).argmin(-1)]


def assert_same_profiles(first, second, tolerance=1e-5):
    assert first.groups == second.groups
    np.testing.assert_array_equal(first.counts, second.counts)
    for one, other in zip(first.values(), second.values(), strict=True):
        for part in ("nap", "values", "sensitivity", "entropy"):
            np.testing.assert_allclose(getattr(one, part), getattr(other, part), atol=tolerance, rtol=tolerance)


def start_python(*arguments, python=None, **settings):
    """Another environment's `python` does not see the repository."""
    environment = os.environ | {"PYTHONPATH": "" if python else str(REPOSITORY)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([python or sys.executable, *map(str, arguments)], env=environment, **(streams | settings))


def run_python(*arguments, succeeds=True, timeout=300, python=None):
    with start_python(*arguments, python=python) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        finally:
            process.kill()
    assert (process.returncode == 0) == succeeds, output
    return output


def code_blocks(page):
    """Each one's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (REPOSITORY / page).read_text(encoding="utf-8"), re.S | re.M)


def is_odd(batch):
    return batch[1] % 2
