"""Lists the fits, and sets each one up."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from pytorch_lightning import seed_everything

from benchmarks.planted.corpora import Folders
from benchmarks.planted.faults import DOUBT_SHARE, FAULTS, Planted, scatter_wrong_labels
from benchmarks.planted.habits import HABITS
from benchmarks.planted.pairs import PAIRS
from benchmarks.planted.setups import Setup, healthy_setup

STRENGTHS = ("mild", "strong")
DURATIONS = ("short", "long", "short, held out only", "long, held out only")
SHORT_EPOCHS = 3


@dataclass(frozen=True)
class Case:
    """`variant` is a fault's strength, a healthy fit's habit, or the duration of a fit that measures doubt."""

    pair: str
    fault: str | None
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"{self.pair} {self.fault or 'healthy'} {self.variant}"


def cases(pair_names: Iterable[str], seed: int) -> list[Case]:
    """For each pair, every fault at both strengths, then every healthy habit."""
    variants = [(fault, strength) for fault in FAULTS for strength in STRENGTHS] + [(None, name) for name in HABITS]
    return [Case(pair, fault, variant, seed) for pair in pair_names for fault, variant in variants]


def doubt_cases(pair_names: Iterable[str], seed: int) -> list[Case]:
    return [Case(pair, "suspect_examples", duration, seed) for pair in pair_names for duration in DURATIONS]


def set_up(case: Case, folders: Folders) -> tuple[Setup, Planted]:
    """Seeds every generator from the whole case, so that no two cases share their examples or their first weights."""
    pair = PAIRS[case.pair]
    corpus = pair.corpus(folders)
    seed_everything(zlib.crc32(f"{case} {case.seed}".encode()), verbose=False)
    setup = healthy_setup(pair, corpus, HABITS["plain" if case.fault else case.variant])
    if case.fault is None:
        return setup, Planted()
    if case.variant in DURATIONS:
        setup.epochs = SHORT_EPOCHS if case.variant.startswith("short") else pair.long_epochs
        return setup, scatter_wrong_labels(setup, DOUBT_SHARE, also_in_training="held out" not in case.variant)
    return setup, FAULTS[case.fault](setup, bool(STRENGTHS.index(case.variant)))
