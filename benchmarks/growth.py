"""A fit with ten times the held-out data, snapshots or groups. Each is a fresh process, measured at its peak."""

import tempfile
from collections.abc import Iterator
from functools import partial

from torch import nn
from torch.utils.data import DataLoader
from torchvision.models import resnet50

from benchmarks.figure import Figure
from benchmarks.inputs import Learner, Patterns
from benchmarks.settings import Settings
from benchmarks.timing import in_a_fresh_process, quiet_trainer, seconds
from lightning_neurogram import Neurogram, Options

USUAL = {"held-out data": 10_000, "snapshots": 10, "groups": 20}
FLAT = 1.05


def figures(settings: Settings) -> Iterator[Figure]:
    usual, usual_memory = in_a_fresh_process(_small_fit, *USUAL.values())
    for what, factor in (("held-out data", 10), ("held-out data", 100), ("snapshots", 10), ("groups", 10)):
        larger, memory = in_a_fresh_process(_small_fit, *(USUAL | {what: factor * USUAL[what]}).values())
        name, against = f"{factor} times the {what}", f"{USUAL[what]:,}"
        yield Figure(f"{name}: time", larger, against, larger / usual, most=factor)
        most = FLAT if what == "held-out data" else factor
        yield Figure(f"{name}: memory", f"{memory:,.0f} MB", against, memory / usual_memory, most)
    (_, bare), (_, memory) = (in_a_fresh_process(_large_step, watched) for watched in (False, True))
    what = "ResNet-50, 1,000 classes, 1,000 of a million examples: memory"
    yield Figure(what, f"{memory:,.0f} MB", "no callback", memory / bare)


def _small_fit(held_out: int, snapshots: int, groups: int) -> float:
    convolutions = nn.Conv2d(3, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 128, 3, 2), nn.ReLU()
    net = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(1152, 256), nn.ReLU(), nn.Linear(256, groups))
    callback = Neurogram(DataLoader(Patterns(held_out, groups, 16), 256), every_n_epochs=1, strict=True)
    return _fit(net, [callback], Patterns(64, groups, 16), snapshots - 1)


def _large_step(watched: bool) -> float:
    data = DataLoader(Patterns(1_000_000, 1000, 224), 32)
    callbacks = [Neurogram(data, options=Options(max_examples=1000), strict=True)] * watched
    return _fit(resnet50(), callbacks, Patterns(8, 1000, 224), 1)


def _fit(net: nn.Module, callbacks: list, training: Patterns, epochs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trainer = quiet_trainer(folder, callbacks, max_epochs=epochs, accelerator="cpu")
        return seconds(partial(trainer.fit, Learner(net), DataLoader(training, 64)))
