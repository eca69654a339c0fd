"""Finds, or downloads, the four IDX files of MNIST or Fashion-MNIST, and reads them."""

import tempfile
import zlib
from pathlib import Path

import numpy as np
from torchvision import datasets
from torchvision.datasets.mnist import read_sn3_pascalvincent_tensor
from torchvision.datasets.utils import extract_archive

from lightning_neurogram import NeurogramError

CORPORA = {"mnist": datasets.MNIST, "fashion": datasets.FashionMNIST}
_FOLDERS = {"mnist": ["MNIST/raw", "mnist", "MNIST"], "fashion": ["FashionMNIST/raw", "fashion-mnist", "FashionMNIST"]}
_FILES = [f"{split}-{part}-ubyte" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]
_FIRST_LABELS = {"mnist": [5, 0, 4, 1, 9, 2, 1, 3], "fashion": [9, 0, 0, 3, 0, 2, 7, 2]}


def find_files(root: Path, corpus: str) -> list[Path] | None:
    """Training images and labels, then test images and labels, from the first folder that has all four."""
    for folder in (*(root / name for name in _FOLDERS[corpus]), root):
        spellings = [
            [f"{stem}{end}" for stem in (name, name.replace("-idx", ".idx")) for end in ("", ".gz")] for name in _FILES
        ]
        found = [next((folder / name for name in names if (folder / name).is_file()), None) for names in spellings]
        paths = [path for path in found if path]
        if len(paths) == len(_FILES) and not _is_another_corpus(paths[1], corpus):
            return paths
    return None


def _is_another_corpus(training_labels: Path, corpus: str) -> bool:
    """The two use the same file names."""
    first = read_idx(training_labels)[:8].tolist()
    return first != _FIRST_LABELS[corpus] and first in _FIRST_LABELS.values()


def fetch(root: Path, corpus: str) -> None:
    if find_files(root, corpus):
        return
    try:
        CORPORA[corpus](str(root), download=True)
    except (RuntimeError, OSError) as error:
        raise NeurogramError(
            f"Found no {CORPORA[corpus].__name__} in {root}, and could not download it. Put {', '.join(_FILES)} "
            f"(gzipped or unpacked) in {root}, or pass the folder that holds them as --data.root."
        ) from error


def read_idx(path: Path) -> np.ndarray:
    try:
        with tempfile.TemporaryDirectory() as folder:  # torchvision reads only unpacked files.
            unpacked = extract_archive(path, folder) if path.suffix == ".gz" else path
            return read_sn3_pascalvincent_tensor(str(unpacked)).numpy()
    except (OSError, EOFError, ValueError, AssertionError, KeyError, zlib.error) as error:
        raise NeurogramError(f"{path} is damaged, or not an IDX file. Delete it, and download it again.") from error
