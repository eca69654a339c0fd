"""python -m recipes.cifar10 fit --config configs/cifar10_cnn.yaml"""

from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10

from lightning_neurogram import NeurogramError
from recipes.command import train
from recipes.vision.data import ImageData, Images
from recipes.vision.models import Classifier

_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_BINARY_FOLDER, _RECORD = "cifar-10-batches-bin", 1 + 3 * 32 * 32


class CIFAR10Data(ImageData):
    """CIFAR-10.

    Args:
        root: Holds the corpus's binary or Python version, or is where the latter is downloaded to.
        batch_size: For training.
    """

    def __init__(self, root: str = "data", batch_size: int = 32) -> None:
        super().__init__(root, batch_size)

    def prepare_data(self) -> None:
        if (self.root / _BINARY_FOLDER).is_dir():
            return
        try:
            CIFAR10(str(self.root), download=True)
        except (RuntimeError, OSError) as error:
            raise NeurogramError(
                f"Found no CIFAR-10 in {self.root}, and could not download it. Put cifar-10-python.tar.gz, or the "
                f"folder {_BINARY_FOLDER}, there, or pass the folder that holds it as --data.root."
            ) from error

    def setup(self, stage: str) -> None:
        self.train_set, self.test_set = self._split(training=True), self._split(training=False)

    def _split(self, training: bool) -> Images:
        if not (folder := self.root / _BINARY_FOLDER).is_dir():
            corpus = CIFAR10(str(self.root), training)
            return Images(corpus.data.transpose(0, 3, 1, 2).copy(), np.array(corpus.targets), _CLASSES)
        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if training else ["test_batch.bin"]
        records = np.concatenate([_records(folder / name) for name in names])
        return Images(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0], _CLASSES)


def _records(path: Path) -> np.ndarray:
    if not path.is_file() or path.stat().st_size % _RECORD:
        raise NeurogramError(f"{path} is missing or cut short.")
    return np.fromfile(path, np.uint8).reshape(-1, _RECORD)


if __name__ == "__main__":
    train(Classifier, CIFAR10Data)
