"""A speech corpus, checked, split and ready for a Trainer."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, RandomSampler

from lightning_neurogram import NeurogramError
from recipes.speech.corpora import CORPORA, Utterance, download_arctic
from recipes.speech.dataset import BLANK, LETTERS, BatchesByLength, Item, Utterances, collate, pronounced, spelled
from recipes.speech.features import STEP_MS, Features


class SpeechData(LightningDataModule):
    """CMU ARCTIC, LibriSpeech or TIMIT.

    Args:
        root: The corpus's folder. ARCTIC is downloaded to it if it is not there.
        corpus: Which one.
        targets: Transcripts in "letters" or "phones", for CTC; or "frames", the phone of each step.
        speakers: By default ARCTIC's slt, and all of the other corpora's.
        held_out: The last so many sentences (at most a fifth) are held out, unless the corpus has a split of its own.
        leave_out: Names of utterances not to use.
        bands: Of the mel spectrogram.
        batch_size: Utterances.
        cache: Where features are kept.
    """

    def __init__(
        self,
        root: str = "data",
        corpus: Literal["arctic", "librispeech", "timit"] = "arctic",
        targets: Literal["letters", "phones", "frames"] = "letters",
        speakers: list[str | int] | None = None,
        held_out: int = 100,
        leave_out: list[str] | None = None,
        bands: int = 128,
        batch_size: int = 16,
        cache: str = "~/.cache/lightning-neurogram",
    ) -> None:
        super().__init__()
        self.root, self.corpus, self.targets, self.batch_size = Path(root).expanduser(), corpus, targets, batch_size
        self.speakers = [str(speaker).lower() for speaker in speakers or []]
        self.held_out, self.leave_out = held_out, set(leave_out or [])
        self.features = Features(bands, Path(cache).expanduser())

    def prepare_data(self) -> None:
        if self.corpus == "arctic":
            present = {utterance.speaker for utterance in CORPORA["arctic"](self.root)}
            for speaker in set(self.speakers or ([] if present else ["slt"])) - present:
                download_arctic(self.root, speaker)
        _ = self.splits  # One process fills the cache.

    @cached_property
    def splits(self) -> tuple[Utterances, Utterances]:
        """The training set and the held-out set, the latter by length."""
        items = self._items(self._utterances())
        sentences = sorted({item.utterance.name for item in items})
        last = set(sentences[len(sentences) - max(min(self.held_out, len(sentences) // 5), 1) :])
        held = [
            item.utterance.name in last if item.utterance.held_out is None else item.utterance.held_out
            for item in items
        ]
        if all(held) or not any(held):
            raise NeurogramError(f"{self.root} needs utterances both to train on and to hold out.")
        phones = sorted({name for item in items for _, name in item.utterance.phones or ()})
        classes = {"letters": LETTERS, "phones": [BLANK, *phones], "frames": phones}[self.targets]
        train, test = ([item for item, flag in zip(items, held, strict=True) if flag == side] for side in (False, True))
        names = classes, phones, self.features.band_hz
        return Utterances(train, *names), Utterances(sorted(test, key=lambda item: item.steps), *names)

    def train_dataloader(self) -> DataLoader:
        train = self.splits[0]
        batches = BatchesByLength(RandomSampler(train), self.batch_size, False, [item.steps for item in train.items])
        return DataLoader(train, batch_sampler=batches, collate_fn=collate)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.splits[1], 16, collate_fn=collate)

    def test_dataloader(self) -> DataLoader:
        return self.val_dataloader()

    def _utterances(self) -> list[Utterance]:
        listed = list(CORPORA[self.corpus](self.root))
        present = sorted({utterance.speaker for utterance in listed})
        if not listed or not set(self.speakers) <= set(present):
            found = f"only the speakers {', '.join(present[:20])}" if listed else "no utterances"
            raise NeurogramError(f"{self.root} has {found} in the layout of {self.corpus}. Check --data.root.")
        speakers = self.speakers or (["slt"] if "slt" in present else present)
        return [one for one in listed if one.speaker in speakers and one.name not in self.leave_out]

    def _items(self, utterances: list[Utterance]) -> list[Item]:
        """Every utterance is checked, so that one error names all that are wrong."""
        items, problems = [], []
        for utterance in utterances:
            try:
                items.append(self._item(utterance))
            except NeurogramError as error:
                problems.append(f"  {utterance.name} (speaker {utterance.speaker}): {error}")
        if problems:
            more = [f"  and {len(problems) - 20} more"] * (len(problems) > 20)
            advice = "Mend these utterances, or name them in --data.leave_out:"
            raise NeurogramError("\n".join([advice, *problems[:20], *more]))
        return items

    def _item(self, utterance: Utterance) -> Item:
        if utterance.audio is None:
            raise NeurogramError("it has no audio file")
        if self.targets != "letters" and not utterance.phones:
            raise NeurogramError("it has no phone labels")
        transcript = pronounced(utterance.phones or ()) if self.targets == "phones" else None
        if self.targets == "letters" and not (transcript := spelled(utterance.text or "")):
            raise NeurogramError("it has no transcript")
        features = self.features.cached(utterance.audio)
        steps, ends = np.load(features, mmap_mode="r").shape[1], [end for end, _ in utterance.phones or ()]
        if ends and (ends != sorted(ends) or ends[-1] > steps * STEP_MS / 1000 + 0.1):
            raise NeurogramError(f"its phone labels are out of order, or run past the end of {utterance.audio}")
        if transcript and len(transcript) > steps // 2:
            raise NeurogramError(f"{utterance.audio} is too short for its transcript")
        return Item(utterance, features, steps, transcript)
