"""The data sets, each read once per process."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_classification
from torch import Tensor

from lightning_neurogram import NeurogramError
from recipes.speech.corpora import arctic
from recipes.speech.features import STEP_MS, Features
from recipes.vision.idx import find_files, read_idx

PADDING, UNKNOWN, MARKER, FIRST_WORD = range(4)
VOCABULARY, SENTENCE_LENGTH = 2000, 40
BANDS, FRAMES, PHONES = 32, 16, 10
COLUMNS, USEFUL_COLUMNS = 20, 14


@dataclass(frozen=True)
class Folders:
    """Where the data lies.

    Args:
        mnist: MNIST's four IDX files.
        fashion: Fashion-MNIST's four IDX files.
        sst2: train.tsv, dev.tsv and test.tsv, with a sentence, a tab and 0 or 1 on each line.
        arctic: The folder that holds cmu_us_slt_arctic, with its phone labels.
    """

    mnist: str = "data"
    fashion: str = "data"
    sst2: str = "data/sst2"
    arctic: str = "data/arctic"


@dataclass(frozen=True)
class Split:
    inputs: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Corpus:
    """Its inputs are not yet preprocessed."""

    training: Split
    held_out: Split

    @property
    def classes(self) -> int:
        return int(self.training.labels.max()) + 1


@cache
def images(folder: str, name: str) -> Corpus:
    paths = find_files(Path(folder), name)
    if not paths:
        raise NeurogramError(f"Found no IDX files of {name} in {folder}. Pass their folder as --folders.{name}.")
    arrays = [torch.from_numpy(read_idx(path)) for path in paths]
    return Corpus(Split(arrays[0][:, None], arrays[1].long()), Split(arrays[2][:, None], arrays[3].long()))


@cache
def sentences(folder: str) -> Corpus:
    def read(*names: str) -> list[tuple[list[str], int]]:
        paths = [Path(folder, f"{name}.tsv") for name in names]
        if not all(path.is_file() for path in paths):
            raise NeurogramError(f"Found no SST-2 in {folder}. Pass its folder as --folders.sst2.")
        rows = (line.split("\t") for path in paths for line in path.read_text(encoding="utf-8").splitlines())
        return [(text.split()[:SENTENCE_LENGTH], int(label)) for text, label in rows]

    def encoded(rows: list[tuple[list[str], int]]) -> Split:
        tokens = [[ids.get(word, UNKNOWN) for word in words] for words, _ in rows]
        padded = [row + [PADDING] * (SENTENCE_LENGTH - len(row)) for row in tokens]
        return Split(torch.tensor(padded), torch.tensor([label for _, label in rows]))

    training = read("train")
    common = Counter(word for words, _ in training for word in words).most_common(VOCABULARY - FIRST_WORD)
    ids = {word: number for number, (word, _) in enumerate(common, FIRST_WORD)}
    return Corpus(encoded(training), encoded(read("dev", "test")))


@cache
def phones(folder: str) -> Corpus:
    """A log-mel window around the middle of each common phone. Every fourth utterance is held out."""
    utterances = [each for each in arctic(Path(folder)) if each.speaker == "slt" and each.phones and each.audio]
    if not utterances:
        raise NeurogramError(f"Found no labelled cmu_us_slt_arctic in {folder}. Pass its folder as --folders.arctic.")
    counts = Counter(phone for each in utterances for _, phone in each.phones if phone != "pau")
    labels = {phone: label for label, (phone, _) in enumerate(counts.most_common(PHONES))}
    training, held_out = [], []
    with tempfile.TemporaryDirectory() as scratch:
        features = Features(BANDS, Path(scratch))
        for number, utterance in enumerate(utterances):
            spectrogram, start = np.load(features.cached(utterance.audio)), 0.0
            for end, phone in utterance.phones:
                first = round((start + end) / 2 * 1000 / STEP_MS) - FRAMES // 2
                if phone in labels and 0 <= first <= spectrogram.shape[1] - FRAMES:
                    window = spectrogram[:, first : first + FRAMES]
                    (training if number % 4 else held_out).append((window, labels[phone]))
                start = end

    def stacked(rows: list[tuple[np.ndarray, int]]) -> Split:
        windows, classes = zip(*rows, strict=True)
        return Split(torch.from_numpy(np.stack(windows)).float(), torch.tensor(classes))

    return Corpus(stacked(training), stacked(held_out))


@cache
def table() -> Corpus:
    """Columns in different units, of which the last are noise."""
    rows, labels = make_classification(
        30_000, COLUMNS, n_informative=USEFUL_COLUMNS - 2, n_classes=5, flip_y=0, class_sep=1.5, shuffle=False,
        random_state=0,
    )  # fmt: skip
    rng = np.random.default_rng(0)
    rows = (rows + rng.uniform(0, 8, COLUMNS)) * 10 ** rng.uniform(-1, 2, COLUMNS)
    order = rng.permutation(len(rows))
    rows, labels = torch.from_numpy(rows[order]).float(), torch.from_numpy(labels[order])
    return Corpus(Split(rows[:24_000], labels[:24_000]), Split(rows[24_000:], labels[24_000:]))
