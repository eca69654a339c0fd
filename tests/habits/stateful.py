"""Mixins for a module and a DataModule: habits of steps, and kinds of state that an extra read or pass would change.

Every kind feeds its state into the weights or a logged metric.
"""

import functools
import random
from types import SimpleNamespace

import numpy as np
import pytorch_lightning as pl
import torch
import torchmetrics
from pytorch_lightning.loggers import TensorBoardLogger
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, default_collate

EXAMPLES, BATCH, FEATURES, UNITS, CLASSES = 24, 8, 6, 10, 3
LARGE = 300_000  # Over 1 MB in float32.
LAYER = "body.2"


class Net(pl.LightningModule):
    """Kinds extend `alter`, `penalty` and `after_loss`."""

    def __init__(self, folder):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(FEATURES, UNITS), nn.BatchNorm1d(UNITS), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(UNITS, CLASSES)

    def alter(self, hidden):
        return hidden

    def penalty(self):
        """Scales the training loss."""
        return 0.0

    def after_loss(self, logits, y):
        pass

    def forward(self, x):
        return self.head(self.alter(self.body(x)))

    def scores(self, batch):
        x, y = batch
        return self(x), y

    def loss(self, logits, y):
        return F.cross_entropy(logits, y)

    def training_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        loss = self.loss(logits, y) * (1 + self.penalty())
        self.log("train_loss", loss, batch_size=len(y))
        self.after_loss(logits.detach(), y)
        return loss

    def validation_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        self.log("val_loss", self.loss(logits, y), batch_size=len(y))
        self.after_loss(logits, y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def table(seed):
    y = torch.arange(EXAMPLES) % CLASSES
    return torch.randn(EXAMPLES, FEATURES, generator=torch.Generator().manual_seed(seed)) + y[:, None], y


class Rows(Dataset):
    def __init__(self, seed):
        self.x, self.y = table(seed)

    def __len__(self):
        return EXAMPLES

    def __getitem__(self, index):
        return self.x[index].clone(), self.y[index]


class Data(pl.LightningDataModule):
    """Kinds extend `dataset`, `loader` and the transfer hooks."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def setup(self, stage):
        self.loaders = [self.loader(self.dataset(seed)) for seed in (1, 2)]

    def dataset(self, seed):
        return Rows(seed)

    def loader(self, dataset, **options):
        return DataLoader(dataset, **({"batch_size": BATCH, "shuffle": "sampler" not in options} | options))

    def train_dataloader(self):
        return self.loaders[0]

    def val_dataloader(self):
        return self.loaders[1]


def builder(step, kinds):
    """What `fit` takes."""
    parts = [*kinds, step]
    module = type("Module", tuple(part for part in parts if issubclass(part, Net)), {})
    data = type("DataModule", (*(part for part in parts if issubclass(part, Data)), Data), {})
    return lambda folder: (module(folder), data(folder))


# Habits of steps


class Plain(Net):
    pass


class Rescales(Net):
    def scores(self, batch):
        x, y = batch
        return self((x - 1) / 2), y


class HeadInTheStep(Net):
    def forward(self, x):
        return self.alter(self.body(x))

    def scores(self, batch):
        x, y = batch
        return self.head(self(x)), y


class HandWrittenLoss(Net):
    def loss(self, logits, y):
        return -logits.log_softmax(1).gather(1, y[:, None]).mean()


class NoValidationLoss(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.calibration = torchmetrics.CalibrationError("multiclass", num_classes=CLASSES)

    def validation_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        self.calibration.update(logits.float().softmax(1), y)
        self.log("val_calibration", self.calibration, batch_size=len(y))
        self.after_loss(logits, y)


class NoGradStep(Net):
    @torch.no_grad()
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)


class Manual(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()
        self.optimizers().zero_grad()


STEPS = [Plain, Rescales, HeadInTheStep, HandWrittenLoss, NoValidationLoss, NoGradStep, Manual]


# State in and around the module


class ListThatForwardFills(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.activity = []

    def alter(self, hidden):
        self.activity.append(hidden.detach().mean())
        return super().alter(hidden)

    def penalty(self):
        total = sum(self.activity)
        self.activity.clear()
        return super().penalty() + total


class ListOfOutputs(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.outputs = []

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.outputs.append(logits)

    def on_validation_epoch_end(self):
        super().on_validation_epoch_end()
        self.log("mean_logit", torch.cat(self.outputs).float().mean())
        self.outputs.clear()


class NestedDict(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.notes = {"body": {"calls": 0, "peaks": ([], SimpleNamespace(total=0.0))}}

    def alter(self, hidden):
        notes = self.notes["body"]
        notes["calls"] += 1
        notes["peaks"][0].append(hidden.max().item())
        notes["peaks"][1].total += hidden.min().item() + 1
        return super().alter(hidden)

    def penalty(self):
        notes = self.notes["body"]
        return super().penalty() + (notes["calls"] + sum(notes["peaks"][0]) + notes["peaks"][1].total) / 100


class Metrics(Net):
    """Never reset, and updated both before and after the loss."""

    def __init__(self, folder):
        super().__init__(folder)
        self.energy, self.margins = torchmetrics.SumMetric(), torchmetrics.CatMetric()

    def alter(self, hidden):
        self.energy.update(hidden.detach().square().mean())
        return super().alter(hidden)

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.margins.update(logits.amax(1))

    def on_validation_epoch_end(self):
        super().on_validation_epoch_end()
        self.log_dict({"energy": self.energy.compute(), "margins": self.margins.compute().sum()})


class ClassAttributes(Net):
    passes = 0
    sizes = None

    def __init__(self, folder):
        super().__init__(folder)
        ClassAttributes.passes, ClassAttributes.sizes = 0, []

    def alter(self, hidden):
        ClassAttributes.passes += 1
        self.sizes.append(len(hidden))
        return super().alter(hidden)

    def penalty(self):
        return super().penalty() + (self.passes + sum(self.sizes)) / 100


SEEN = []
NOISE = np.random.default_rng(0)


class GlobalList(Net):
    def __init__(self, folder):
        super().__init__(folder)
        SEEN.clear()

    def alter(self, hidden):
        SEEN.append(hidden.mean().item())
        return super().alter(hidden)

    def penalty(self):
        return super().penalty() + sum(SEEN) / 10


class GlobalGenerator(Net):
    def __init__(self, folder):
        super().__init__(folder)
        NOISE.bit_generator.state = np.random.default_rng(0).bit_generator.state

    def alter(self, hidden):
        return super().alter(hidden * NOISE.uniform(0.5, 1.5))


class DefaultGenerators(Net):
    """Those of Python, NumPy and torch, drawn from in eval mode too."""

    def alter(self, hidden):
        gain = random.random() + np.random.rand() + torch.rand(()).item()  # noqa: NPY002
        return super().alter(hidden * (0.5 + gain / 3))


class OwnGenerators(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.dice = torch.Generator().manual_seed(1)
        self.head.extras = {"luck": [np.random.RandomState(2), random.Random(3)]}

    def alter(self, hidden):
        gain = torch.rand((), generator=self.dice).item() + sum(one.random() for one in self.head.extras["luck"])
        return super().alter(hidden * (0.5 + gain / 3))


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential = 0.0

    def forward(self, current):
        self.potential = 0.5 * self.potential + current
        return self.potential


class NeuronsResetAfterTheLoss(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.neurons = Leaky()

    def alter(self, hidden):
        return super().alter(self.neurons(hidden) + self.neurons(hidden))

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.neurons.potential = 0.0


class SmallParameterWritten(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.centre = nn.Parameter(torch.zeros(UNITS))

    def alter(self, hidden):
        with torch.no_grad():
            self.centre.mul_(0.9).add_(hidden.mean(0), alpha=0.1)
        return super().alter(hidden - self.centre)


class LargeParameterWritten(Net):
    """Through a view."""

    def __init__(self, folder):
        super().__init__(folder)
        self.codebook = nn.Parameter(torch.zeros(LARGE // UNITS, UNITS))

    def alter(self, hidden):
        with torch.no_grad():
            self.codebook[-1].add_(hidden.mean(0), alpha=0.1)
        return super().alter(hidden - self.codebook[-1])


class LargeParameterWrittenThroughData(Net):
    """Which leaves the tensor's version counter as it was."""

    def __init__(self, folder):
        super().__init__(folder)
        self.gains = nn.Parameter(torch.ones(LARGE))

    def alter(self, hidden):
        self.gains.data.mul_(0.95)
        return super().alter(hidden * self.gains[:UNITS])


class SmallBufferWritten(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.register_buffer("usage", torch.zeros(UNITS), persistent=False)

    def alter(self, hidden):
        with torch.no_grad():
            self.usage += (hidden > 0).sum(0)
        return super().alter(hidden - self.usage / 200)


class LargeBufferWritten(Net):
    """A memory bank, written by index and through `out`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.register_buffer("bank", torch.zeros(LARGE // UNITS, UNITS))

    def alter(self, hidden):
        with torch.no_grad():
            torch.mul(self.bank, 0.5, out=self.bank)
            self.bank[0] = self.bank[0] + hidden.mean(0)
        return super().alter(hidden - self.bank[0])


class HookWithClosure(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.captured = []
        self.body[2].register_forward_hook(lambda layer, inputs, output: self.captured.append(output.mean().item()))

    def penalty(self):
        return super().penalty() + sum(self.captured) / 10


class HookWithPartial(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.hits = {"head": 0}
        self.head.register_forward_pre_hook(functools.partial(self.count, "head"))

    def count(self, name, layer, inputs):
        self.hits[name] += 1

    def penalty(self):
        return super().penalty() + self.hits["head"] / 10


class WritesToTheLogger(Net):
    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.logger.log_metrics({"top_logit": logits.max().item()}, self.global_step)


class WritesToTensorBoard(Net):
    needs_logger = TensorBoardLogger

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.logger.experiment.add_scalar("low_logit", logits.min().item(), self.global_step)


class AppendsToAFile(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.predictions = folder / "predictions.txt"

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        with open(self.predictions, "a") as file:
            print(logits.argmax(1).tolist(), file=file)

    def on_validation_epoch_end(self):
        super().on_validation_epoch_end()
        self.log("lines", float(len(self.predictions.read_text().splitlines())))


class HoldsAFileOpen(Net):
    def __init__(self, folder):
        super().__init__(folder)
        self.diary = open(folder / "diary.txt", "w")  # noqa: SIM115

    def after_loss(self, logits, y):
        super().after_loss(logits, y)
        self.diary.write(f"{y.tolist()}\n")

    def on_validation_epoch_end(self):
        super().on_validation_epoch_end()
        self.log("written", float(self.diary.tell()))

    def teardown(self, stage):
        self.diary.close()


# State in the data


class Shifted(Dataset):
    """Adds to each example what `source(index)` gives."""

    def __init__(self, rows, source):
        self.rows, self.source = rows, source

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        x, y = self.rows[index]
        return x + float(self.source(index)), y


class Jitter:
    def __init__(self):
        self.chance = np.random.default_rng(0)

    def __call__(self, index):
        return self.chance.normal() / 4


class GeneratorInATransform(Data):
    """Training and validation share it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.jitter = Jitter()

    def dataset(self, seed):
        return Shifted(super().dataset(seed), self.jitter)


class GeneratorInACollateFunction(Data):
    def loader(self, dataset, **options):
        coin = random.Random(0)

        def collate(rows):
            x, y = default_collate(rows)
            return x * coin.uniform(0.8, 1.2), y

        return super().loader(dataset, collate_fn=collate, **options)


class GeneratorInTheDataModule(Data):
    def __init__(self, folder):
        super().__init__(folder)
        self.static = torch.Generator().manual_seed(0)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        x, y = super().on_after_batch_transfer(batch, dataloader_idx)
        return x + torch.randn(x.shape, generator=self.static) / 4, y


class GeneratorInTheLoaders(Data):
    def __init__(self, folder):
        super().__init__(folder)
        self.order = torch.Generator().manual_seed(0)

    def loader(self, dataset, **options):
        return super().loader(dataset, generator=self.order, **options)


class Rotating(Sampler):
    """Another two thirds of the examples each time."""

    def __init__(self):
        self.rounds = 0

    def __len__(self):
        return 2 * BATCH

    def __iter__(self):
        self.rounds += 1
        return iter([(5 * self.rounds + offset) % EXAMPLES for offset in range(len(self))])


class SamplerThatCountsEpochs(Data):
    def loader(self, dataset, **options):
        return super().loader(dataset, sampler=Rotating(), **options)


class Counted(Shifted):
    def __init__(self, rows):
        self.rows, self.reads = rows, 0

    def source(self, index):
        self.reads += 1
        return self.reads / 100


class DatasetThatCountsReads(Data):
    def dataset(self, seed):
        return Counted(super().dataset(seed))


class Fading(Shifted):
    def __init__(self, rows, levels):
        self.rows, self.levels = rows, levels

    def source(self, index):
        level = self.levels[index : index + 1]
        level *= 0.8
        return level[0]


class DatasetThatChangesATensor(Data):
    def dataset(self, seed):
        return Fading(super().dataset(seed), torch.ones(EXAMPLES))


class DatasetThatChangesALargeArray(Data):
    def dataset(self, seed):
        return Fading(super().dataset(seed), np.ones(LARGE, np.float32))


class Tape:
    """Reads on from wherever its file stands, and opens it if need be."""

    def __init__(self, path):
        path.write_bytes(random.Random(0).randbytes(20_000))
        self.path, self.file = path, None

    def __call__(self, index):
        self.file = self.file or open(self.path, "rb", buffering=0)  # noqa: SIM115
        return self.file.read(1)[0] / 255


class OpenFile(Data):
    def __init__(self, folder):
        super().__init__(folder)
        self.tape = Tape(folder / "tape")
        self.tape(0)

    def dataset(self, seed):
        return Shifted(super().dataset(seed), self.tape)

    def teardown(self, stage):
        self.tape.file.close()


class Bundle:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return iter((self.x, self.y))


class BatchObjectsThatAHookChanges(Data):
    """Made once, and served at every epoch."""

    def loader(self, dataset, **options):
        return DataLoader([Bundle(*batch) for batch in super().loader(dataset, **options)], batch_size=None)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch.x = batch.x.to(self.trainer.lightning_module.dtype) * 0.9
        return batch


class FileOpenedInEachWorker(Data):
    """Once opened in the main process, it would be shared by all later workers."""

    def dataset(self, seed):
        return Shifted(super().dataset(seed), Tape(self.folder / f"tape-{seed}"))

    def loader(self, dataset, **options):
        return super().loader(dataset, num_workers=1, **options)


class PersistentWorkerThatCountsReads(DatasetThatCountsReads):
    def loader(self, dataset, **options):
        return super().loader(dataset, num_workers=1, persistent_workers=True, **options)


class Stream(IterableDataset):
    """What has been read is gone."""

    def __init__(self):
        self.rest = (row for seed in range(100) for row in zip(*table(seed), strict=True))

    def __iter__(self):
        return (next(self.rest) for _ in range(EXAMPLES))


class OneShotStream(Data):
    def val_dataloader(self):
        return self.stream

    def setup(self, stage):
        super().setup(stage)
        self.stream = DataLoader(Stream(), BATCH)


MIXABLE = [
    ListThatForwardFills,
    ListOfOutputs,
    NestedDict,
    Metrics,
    ClassAttributes,
    GlobalList,
    GlobalGenerator,
    DefaultGenerators,
    OwnGenerators,
    NeuronsResetAfterTheLoss,
    SmallParameterWritten,
    LargeParameterWritten,
    LargeParameterWrittenThroughData,
    SmallBufferWritten,
    LargeBufferWritten,
    HookWithClosure,
    HookWithPartial,
    WritesToTheLogger,
    AppendsToAFile,
    HoldsAFileOpen,
    GeneratorInATransform,
    GeneratorInACollateFunction,
    GeneratorInTheDataModule,
    GeneratorInTheLoaders,
    SamplerThatCountsEpochs,
    DatasetThatCountsReads,
    DatasetThatChangesATensor,
    DatasetThatChangesALargeArray,
    OpenFile,
    BatchObjectsThatAHookChanges,
]
# These are slow, or would put other kinds' state out of use.
SOLITARY = [WritesToTensorBoard, FileOpenedInEachWorker, PersistentWorkerThatCountsReads, OneShotStream]
