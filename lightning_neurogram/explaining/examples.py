"""Reads held-out examples to show as pictures or text: for `plot_examples`, and to store with a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.previews import SIDE
from lightning_neurogram.capture.groups.groupings import Random
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.observer import Focus, observed
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.read_by_index import read_by_index, run_by_index
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results import plotting
from lightning_neurogram.results.example_table import ExampleTable, Preview
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.tasks.protocol import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TO_PLOT, _SIDE_TO_PLOT = 100, 256
_MOST_KEPT, _OF_A_FINDING, _MOST_DOUBTFUL = 600, 50, 100  # Stored with a run: in all, per finding, and by "doubt".


def plot_examples(
    model: nn.Module,
    data: Any,
    indices: Sequence[int] | np.ndarray,
    titles: Sequence[str] | None = None,
    *,
    task: Task | None = None,
) -> "Figure":
    """Draws held-out examples by their indices, as images, spectrograms or text.

    Args:
        model: It is run to find which part of a batch is the input, and its tokenizer is used if it has one.
            It is left as it was.
        data: The held-out DataLoader, Dataset or DataModule.
        indices: From 1 to 100 indices into the dataset, such as the first of a finding's `examples`.
        titles: A text for each example, shown after its index. By default its label and the model's prediction, if the
            model predicts one class or number per example.
        task: As for `compute_profiles`.

    Returns:
        A matplotlib figure with the examples in the order of `indices`.

    Raises:
        NeurogramError: For an index that the data lacks, too many indices, a different number of titles, or inputs
            that cannot be drawn.

    Example:
        The six examples with the highest loss:

        >>> import tempfile
        >>> from lightning_neurogram import compute_profiles, demo, plot_examples
        >>> model, held_out = demo.trained()
        >>> table = compute_profiles(model, held_out).examples
        >>> worst = table["index"][table["loss"].argsort()[::-1][:6]]
        >>> figure = plot_examples(model, held_out, worst)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     figure.savefig(f"{folder}/worst.png")
    """
    indices = np.asarray(indices)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not 0 < len(indices) <= _MOST_TO_PLOT:
        raise NeurogramError(f"indices must be a list of 1 to {_MOST_TO_PLOT} whole numbers, such as examples[:24].")
    if titles is not None and len(titles) != len(indices):
        raise NeurogramError(f"There are {len(titles)} titles for {len(indices)} indices.")
    options = Options(max_examples=max(int(indices.max()) + 1, Options.max_examples))  # How far a stream is read.
    with set_up_alone(model, data, task, Request(None, Random(1), 1, align=False, options=options)) as ready:
        if ready.evidence.input_field is None:
            raise NeurogramError(
                "No part of the batch is an image, a sound, a row of numbers or a text for each example."
            )
        source = ready.sample.source
        wanted = np.intersect1d(indices, source.indices) if source else indices
        found = _previews(ready, wanted, _SIDE_TO_PLOT)
        outcomes = _outcomes(ready, wanted) if titles is None else {}
    if missing := [index for index in indices.tolist() if index not in found]:
        raise NeurogramError(f"The data has no examples with the indices {shortlist(missing)}.")
    texts = [outcomes.get(index) for index in indices.tolist()] if titles is None else list(titles)
    names = [f"#{index}" + ("" if text is None else f": {text}") for index, text in zip(indices, texts, strict=True)]
    return plotting.backend().plot_previews(names, [found[index] for index in indices.tolist()])


def _outcomes(ready: SetUp, indices: np.ndarray) -> dict[int, str]:
    """By dataset index, the label and the prediction in words. Empty unless each example has one class or number."""
    task, classes = ready.task, dict(enumerate(ready.groups.info.class_names))

    def text(value: float) -> str:
        if task.targets == "number":
            return f"{value:.4g}"
        return classes.get(int(value), str(value)) if value >= 0 else "no label"

    def describe(private: PrivateModel, batch: Batch) -> list[str]:
        observer = observed(private, Focus(task.readout), batch)
        scores = task.observe(observer, task.columns_of(ready.sample, batch)).scores
        pairs = zip(scores["label"].tolist(), scores["predicted"].tolist(), strict=True)
        return [f"{text(label)}, predicted {text(predicted)}" for label, predicted in pairs]

    return run_by_index(ready, indices, describe) if task.targets in ("class", "number") else {}


class KeptInputs:
    """Thumbnails and texts of the examples that a user is likeliest to look at, cached between snapshots."""

    def __init__(self) -> None:
        self._set_up: SetUp | None = None
        self._kept: dict[int, Preview] = {}

    def added_to(self, profiles: Profiles, ready: SetUp, outcomes: Outcomes) -> Profiles:
        """The profiles with those in their table of examples."""
        if (table := profiles.examples) is None or ready.evidence.input_field is None:
            return profiles
        wanted = _likeliest_to_be_shown(table, profiles.findings or [])
        if ready.sample.source is None:
            wanted = _with_same_fingerprint(ready, wanted, outcomes)
        kept = self._kept if ready is self._set_up else {}
        kept |= _previews(ready, np.setdiff1d(wanted, np.fromiter(kept, int)), SIDE)
        self._set_up, self._kept = ready, {index: kept[index] for index in wanted.tolist() if index in kept}
        return profiles.with_diagnosis(replace(profiles.diagnosis, examples=table.with_inputs(dict(self._kept))))


def _previews(ready: SetUp, indices: np.ndarray, side: int) -> dict[int, Preview]:
    field, lengths, decode = ready.evidence.input_field, ready.task.readout.lengths, ready.text_decoder()
    assert field is not None
    return read_by_index(ready, indices, lambda batch: field.previews(batch, lengths and lengths(batch), decode, side))


def _likeliest_to_be_shown(table: ExampleTable, findings: Sequence[Finding]) -> np.ndarray:
    """Dataset indices: each finding's first, the most doubtful, then each group's first, second and so on."""
    rank_in_group, by_loss = np.full(len(table["index"]), np.inf), table.places_by_loss()
    for members in table.members.values():
        order = np.lexsort((by_loss[members.rows] * members.is_whole, members.groups))
        groups = members.groups[order]
        np.minimum.at(rank_in_group, members.rows[order], np.arange(len(order)) - np.searchsorted(groups, groups))
    rows = np.r_[np.argsort(-table["doubt"], kind="stable")[:_MOST_DOUBTFUL], np.argsort(rank_in_group, kind="stable")]
    indices = [index for finding in findings for index in finding.examples[:_OF_A_FINDING]]
    indices += table["index"][rows[: 2 * _MOST_KEPT]].tolist()
    return np.array([index for index in dict.fromkeys(indices) if index >= 0][:_MOST_KEPT], int)


def _with_same_fingerprint(ready: SetUp, indices: np.ndarray, outcomes: Outcomes) -> np.ndarray:
    """Those whose example is the same in the kept batches as in this validation. A stream's order may change."""
    if (read := ready.evidence.fingerprints) is None or outcomes.fingerprints is None:
        return indices[:0]
    kept = read_by_index(ready, indices, lambda batch: read(batch).tolist())
    seen = dict(zip(outcomes.indices.tolist(), outcomes.fingerprints.tolist(), strict=True))
    return np.array([index for index, mark in kept.items() if seen.get(index) == mark], int)
