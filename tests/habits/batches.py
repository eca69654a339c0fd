"""Habits of batches, and of what happens to them on the way to the network."""

from dataclasses import dataclass

import torch
import torchmetrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import v2

from tests.habits.common import CLASSES, OTHER, VALIDATION, Data, Habit, Supervised, cnn, images, labels


def bytes_of(split):
    return (images(split) * 30 + 128).clamp(0, 255).byte()


class Pairs(Supervised):
    """The tutorial's form."""


class LabelFirst(Supervised):
    @staticmethod
    def rows(split):
        return list(zip(labels(split), images(split), strict=True))

    def scores(self, batch):
        y, x = batch
        return self(x), y


class LabelAfterOtherIntegers(Supervised):
    """The speaker's number comes second, and looks just like a label."""

    @staticmethod
    def rows(split):
        pairs = enumerate(zip(images(split), labels(split), strict=True))
        return [(x, index % CLASSES, f"clip-{index}.wav", y) for index, (x, y) in pairs]

    def scores(self, batch):
        x, _speaker, _path, y = batch
        return self(x), y


class DictWithMetricCollection(Habit):
    """Steps that take *args, and write their predictions into the batch."""

    accuracy_metric = "val_overall"

    @staticmethod
    def rows(split):
        pairs = zip(images(split, channels=4), labels(split), strict=True)
        return [{"image": x, "label": y, "bounds": torch.arange(4.0), "crs": "EPSG:4326"} for x, y in pairs]

    def __init__(self):
        super().__init__()
        self.net, self.criterion = cnn(channels=4), nn.CrossEntropyLoss()
        kinds = {"overall": "micro", "balanced": "macro"}
        scores = {name: torchmetrics.Accuracy("multiclass", num_classes=CLASSES, average=kinds[name]) for name in kinds}
        self.metrics = torchmetrics.MetricCollection(scores, prefix="val_")

    def forward(self, *args, **kwargs):
        return self.net(*args, **kwargs)

    def training_step(self, *args):
        return self.criterion(self(args[0]["image"]), args[0]["label"])

    def validation_step(self, *args):
        batch = args[0]
        logits = self(batch["image"])
        self.log("val_loss", self.criterion(logits, batch["label"]), batch_size=len(logits))
        batch["prediction"] = logits.argmax(1)
        self.metrics.update(batch["prediction"], batch["label"])

    def on_validation_epoch_end(self):
        self.log_dict(self.metrics.compute())
        self.metrics.reset()


class NestedDictOfVolumes(Supervised):
    """Medical scans: three spatial axes, and metadata beside them."""

    layer = "net.1"

    @staticmethod
    def rows(split):
        pairs = zip(images(split, channels=4), labels(split), strict=True)
        return [{"t1": {"data": x[None], "affine": torch.eye(4)}, "length": 2, "diagnosis": y} for x, y in pairs]

    def __init__(self):
        super().__init__(nn.Sequential(nn.Conv3d(1, 5, 3), nn.LeakyReLU(), nn.Flatten(), nn.Linear(360, CLASSES)))

    def scores(self, batch):
        return self(batch["t1"]["data"]), batch["diagnosis"]


class Parcel:
    def __init__(self, rows):
        self.pictures, self.answers = default_collate(rows)

    def to(self, device):
        self.pictures, self.answers = self.pictures.to(device), self.answers.to(device)
        return self


class ObjectBatch(Supervised):
    """The hook changes the object, so a batch that went through it twice would be wrong."""

    collate = Parcel

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch.pictures = batch.pictures / 2 + 1
        return batch

    def scores(self, batch):
        return self(batch.pictures), batch.answers


@dataclass
class Patients:
    scan: torch.Tensor
    age: torch.Tensor
    outcome: torch.Tensor


class DataclassWithTwoInputs(Supervised):
    @staticmethod
    def rows(split):
        return [(x, 40 + 20 * x[0, 0, :1], y) for x, y in zip(images(split), labels(split), strict=True)]

    @staticmethod
    def collate(rows):
        return Patients(*default_collate(rows))

    def __init__(self):
        super().__init__()
        self.prior = nn.Linear(1, CLASSES)

    def forward(self, image, tabular=None):
        return self.net(image) if tabular is None else self.net(image) + self.prior(tabular)

    def scores(self, batch):
        return self(batch.scan, tabular=batch.age / 20 - 2), batch.outcome


class NormalisesInTheStep(Supervised):
    @staticmethod
    def rows(split):
        return list(zip(bytes_of(split).float(), labels(split), strict=True))

    def scores(self, batch):
        x, y = batch
        return self(x.sub_(128).div_(30)), y


class SpectrogramInTheStep(Supervised):
    layer = "net.1"

    @staticmethod
    def rows(split):
        y = labels(split)
        tones = torch.sin(torch.arange(64) * (y[:, None] + 1) * 0.7)
        return list(zip(images(split).flatten(1) + tones / 2, y, strict=True))

    def __init__(self):
        super().__init__(nn.Sequential(nn.Conv1d(9, 6, 3), nn.GELU(), nn.Flatten(), nn.Linear(42, CLASSES)))
        self.register_buffer("window", torch.hann_window(16))

    def scores(self, batch):
        waves, y = batch
        return self(torch.stft(waves, 16, 8, window=self.window, return_complex=True).abs().log()), y


class LabelsFromOne(Supervised):
    """A column of class numbers that starts at 1, as in files from MATLAB."""

    @staticmethod
    def rows(split):
        return list(zip(images(split), (labels(split) + 1).byte()[:, None], strict=True))

    def scores(self, batch):
        x, y = batch
        return self(x), y.squeeze(1).long() - 1


class LabelsMergedInTheStep(Supervised):
    """The data has six fine classes, and the model learns the three coarse ones."""

    @staticmethod
    def rows(split):
        y = labels(split)
        return list(zip(images(split), 2 * y + torch.arange(len(y)) % 2, strict=True))

    def __init__(self):
        super().__init__()
        self.register_buffer("coarse", torch.tensor([0, 0, 1, 1, 2, 2]))

    def scores(self, batch):
        return self(batch[0]), self.coarse[batch[1]]


class TransformsOnTheDevice(Data):
    def __init__(self, rows):
        super().__init__(rows)
        self.augment, self.normalise = v2.GaussianNoise(sigma=0.05), v2.Normalize([0.5], [0.12])

    def on_before_batch_transfer(self, batch, dataloader_idx):
        return {"image": batch[0] / 255, "label": batch[1]}

    def on_after_batch_transfer(self, batch, dataloader_idx):
        image = self.augment(batch["image"]) if self.trainer.training else batch["image"]
        return batch | {"image": self.normalise(image)}


class DataModuleTransferHooks(Supervised):
    @classmethod
    def data(cls):
        return TransformsOnTheDevice(lambda split: list(zip(bytes_of(split), labels(split), strict=True)))

    def scores(self, batch):
        return self(batch["image"]), batch["label"]


class TwoValidationSets(Data):
    def val_dataloader(self):
        return [super().val_dataloader(), DataLoader([(-x, y) for x, y in Habit.rows(OTHER)[:20]], 16)]


class SeveralValidationLoaders(Supervised):
    """Only the first is profiled."""

    accuracy_metric = "val_acc/dataloader_idx_0"

    @classmethod
    def data(cls):
        return TwoValidationSets(cls.rows)


class ClassAbsentFromValidation(Supervised):
    @staticmethod
    def rows(split):
        return [(x, y) for x, y in Habit.rows(split) if split != VALIDATION or y != 1]

    @staticmethod
    def membership():
        y = labels(VALIDATION)
        return F.one_hot(y[y != 1])


class FoldedVideoFrames(Supervised):
    """The CNN sees every frame as an example of its own."""

    @staticmethod
    def rows(split):
        return list(zip(images(split, channels=4)[:, :, None], labels(split), strict=True))

    @staticmethod
    def unit_means(output, batch):
        return output.unflatten(0, (-1, 4)).mean((1, 3, 4))

    def __init__(self):
        super().__init__(cnn(outputs=7))
        self.head = nn.Linear(7, CLASSES)

    def forward(self, clips):
        frames = self.net(clips.flatten(0, 1))
        return self.head(frames.view(len(clips), -1, 7).mean(1))


class Graphs:
    """The nodes of all graphs in one tensor, with the number of each node's graph."""

    def __init__(self, rows):
        self.x = torch.cat([nodes for nodes, _ in rows])
        self.batch = torch.arange(len(rows)).repeat_interleave(torch.tensor([len(nodes) for nodes, _ in rows]))
        first = (self.batch[1:] == self.batch[:-1]).nonzero()[:, 0]
        self.edge_index = torch.stack([first, first + 1])
        self.y = torch.stack([y for _, y in rows])


class GraphBatch(Habit):
    """The layer comes after pooling, and so has a row for each graph."""

    layer = "head.1"
    collate = Graphs

    @staticmethod
    def rows(split):
        return [(x[0, : 4 + index % 5], y) for index, (x, y) in enumerate(Habit.rows(split))]

    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(8, 10), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(10, 7), nn.ELU(), nn.Linear(7, CLASSES))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)

    def forward(self, x, edge_index, batch):
        nodes = self.embed(x.index_add(0, edge_index[1], x[edge_index[0]]))
        return self.head(nodes.new_zeros(int(batch.max()) + 1, 10).index_add(0, batch, nodes))

    def training_step(self, graphs, batch_idx):
        return F.cross_entropy(self(graphs.x, graphs.edge_index, graphs.batch), graphs.y)

    def validation_step(self, graphs, batch_idx):
        self.accuracy(self(graphs.x, graphs.edge_index, graphs.batch).softmax(1), graphs.y)
        self.log("val_acc", self.accuracy, batch_size=len(graphs.y))
