"""MNIST and its variations. As in the thesis, the test set is the held-out data; nothing is tuned on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from lightning_neurogram import NeurogramError
from recipes.vision.idx import CORPORA, fetch, find_files, read_idx

Placement = Literal["plain", "padded", "shifted"]


@dataclass(frozen=True)
class Relabel:
    """A label error to inject: this `share` of the class `source`, in one split, gets the label `target`."""

    split: Literal["train", "test"]
    source: int
    target: int
    share: float = 0.9
    seed: int = 0

    def applied(self, labels: np.ndarray) -> np.ndarray:
        if not (0 <= self.share <= 1 and {self.source, self.target} <= set(labels.tolist())):
            raise NeurogramError(f"{self} needs two of the data's labels, and a share from 0 to 1.")
        members = np.random.default_rng(self.seed).permutation(np.flatnonzero(labels == self.source))
        changed = labels.copy()
        changed[members[: round(self.share * len(members))]] = self.target
        return changed


class Images(Dataset):
    """Byte images, [examples, channels, height, width]. Unless "plain", each is set on a canvas of twice its size."""

    def __init__(
        self, pixels: np.ndarray, labels: np.ndarray, classes: list[str], placement: Placement = "plain"
    ) -> None:
        if len(pixels) != len(labels):
            raise NeurogramError(f"There are {len(pixels)} images but {len(labels)} labels.")
        self.pixels, self.targets, self.classes = torch.from_numpy(pixels), labels.astype(int), classes
        side, self.placement = pixels.shape[-1], placement
        offsets = np.random.default_rng(len(labels)).integers(side + 1, size=(len(labels), 2))
        self.offsets = offsets if placement == "shifted" else np.full_like(offsets, side // 2)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self.pixels[index] / 255
        if self.placement != "plain":
            (left, top), side = self.offsets[index].tolist(), image.shape[-1]
            image = F.pad(image, (left, side - left, top, side - top))
        return image, int(self.targets[index])


class ImageData(LightningDataModule):
    train_set: Images
    test_set: Images

    def __init__(self, root: str, batch_size: int) -> None:
        super().__init__()
        self.root, self.batch_size = Path(root).expanduser(), batch_size

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.test_set, 500)

    def test_dataloader(self) -> DataLoader:
        return self.val_dataloader()


class MNISTData(ImageData):
    """MNIST or Fashion-MNIST.

    Args:
        root: Holds the four IDX files, gzipped or unpacked, or is where they are downloaded to.
        corpus: Which of the two.
        placement: "padded" centres each image on 56 x 56 pixels; "shifted" gives it a random place there.
        batch_size: For training.
        relabel: A label error to inject.
    """

    def __init__(
        self,
        root: str = "data",
        corpus: Literal["mnist", "fashion"] = "mnist",
        placement: Placement = "plain",
        batch_size: int = 32,
        relabel: Relabel | None = None,
    ) -> None:
        super().__init__(root, batch_size)
        self.corpus, self.placement, self.relabel = corpus, placement, relabel

    def prepare_data(self) -> None:
        fetch(self.root, self.corpus)

    def setup(self, stage: str) -> None:
        train_images, train_labels, test_images, test_labels = map(read_idx, find_files(self.root, self.corpus) or ())
        classes = [name.partition(" - ")[0] for name in CORPORA[self.corpus].classes]
        self.train_set = Images(train_images[:, None], train_labels, classes, self.placement)
        self.test_set = Images(test_images[:, None], test_labels, classes, self.placement)
        if self.relabel is not None:
            images = self.train_set if self.relabel.split == "train" else self.test_set
            images.targets = self.relabel.applied(images.targets)
