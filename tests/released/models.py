"""The models, data and callbacks behind the stored runs. The checkpoints fit these, so they must not change."""

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from lightning_neurogram import Frames, Neurogram, Only, Options, Views

CLASSES = ["cat", "dog", "möwe", "unseen"]  # No example has the last label, so its group is empty.
PHONES = ["sil", "aa", "iy", "s"]
BAND_HZ = [400, 800, 1500, 2500]


class Classifier(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.dense, self.head = nn.Conv2d(1, 6, 3), nn.Linear(6 * 4 * 4, 12), nn.Linear(12, 4)
        self.act = nn.Tanh()
        with torch.no_grad():
            self.conv.bias[0] = -100  # A dead unit, for a finding.

    def forward(self, image):
        return self.head(self.act(self.dense(F.relu(self.conv(image)).flatten(1))))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch["image"]), batch["label"])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx), batch_size=1)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


class Listener(Classifier):
    """A CTC model with a stride of 2 and a receptive field of 9."""

    def __init__(self):
        LightningModule.__init__(self)
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv1d(4, 8, 5, 2), nn.Tanh(), nn.Conv1d(8, 6, 3), nn.Tanh(), nn.Conv1d(6, 4, 1))
        nn.init.zeros_(self.net[4].bias)

    def forward(self, features):
        return self.net(features)

    def training_step(self, batch, batch_idx):
        scores = self(batch["features"]).log_softmax(1).permute(2, 0, 1)
        return F.ctc_loss(scores, batch["targets"], (batch["lengths"] - 7) // 2, batch["target_lengths"])


def _noise(seed, *shape):
    """RandomState's numbers are the same in every version of NumPy."""
    return torch.from_numpy(np.random.RandomState(seed).randn(*shape)).float()


def pictures(count=60, seed=0):
    """Noise with a bright row that tells the class."""
    images = _noise(seed, count, 1, 6, 6)
    images[torch.arange(count), 0, 2 * (torch.arange(count) % 3)] += 1.5
    return [{"image": image, "label": n % 3, "site": ["north", "south"][n % 2]} for n, image in enumerate(images)]


def utterances(count=8, seed=0):
    """Noise with a loud band that tells the phone."""
    made = []
    for n in range(count):
        phones = torch.tensor([0, 1 + n % 3, 1 + (n + 1) % 3, 0, 1 + (n + 2) % 3]).repeat_interleave(8 + n % 4)
        features = 0.5 * _noise(100 * seed + n, 4, len(phones)) + 2 * F.one_hot(phones, 4).T
        made.append({"features": features, "phones": phones, "targets": phones[phones > 0].unique_consecutive()})
    return made


def collate(examples):
    return {
        "features": pad_sequence([one["features"].T for one in examples], True).mT,
        "targets": pad_sequence([one["targets"] for one in examples], True),
        "phones": pad_sequence([one["phones"] for one in examples], True, -1),
        "lengths": torch.tensor([len(one["phones"]) for one in examples]),
        "target_lengths": torch.tensor([len(one["targets"]) for one in examples]),
    }


def picture_loaders(seed=1):
    """Five steps an epoch."""
    return DataLoader(pictures(60, seed), 12), DataLoader(pictures(), 20)


def speech_loaders():
    """Five steps an epoch."""
    return DataLoader(utterances(10, 1), 2, collate_fn=collate), DataLoader(utterances(), 4, collate_fn=collate)


def classifier():
    callback = Neurogram(
        layers=["input", "auto"],
        groups=["label", "confusion", "site", Only({"pets": ["cat", "dog"], "cat": ["cat"]})],
        examples_per_group=16,
        class_names=CLASSES,
        every_n_epochs=1,
        strict=True,
    )
    # Example inputs take 7 KB for each group, so they have a small run of their own.
    with_inputs = Neurogram(
        layers=["input", "conv.relu"],
        examples_per_group=1,
        class_names=CLASSES,
        every_n_epochs=1,
        options=Options(example_inputs=True),
        views=Views(pruning=False),
        name="inputs",
        strict=True,
    )
    return [callback, with_inputs], Classifier(), picture_loaders()


def speech():
    callback = Neurogram(
        layers=["input", "auto"],
        groups=["phone", "predicted"],
        task=Frames(phone_names=PHONES, windows=True, step_ms=8, band_hz=BAND_HZ),
        class_names=PHONES,
        every_n_epochs=1,
        views=Views(pruning=False),
        strict=True,
    )
    return [callback], Listener(), speech_loaders()


def resumed(seed=2):
    callback = Neurogram(
        class_names=CLASSES,
        every_n_epochs=1,
        options=Options(sensitivity="sum"),
        views=Views(style="scatter", pruning=False),
        name="probe",
        strict=True,
    )
    return [callback], Classifier(), picture_loaders(seed)


SET_UPS = {"classifier": classifier, "speech": speech, "resumed": resumed}
