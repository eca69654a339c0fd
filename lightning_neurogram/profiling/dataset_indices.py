"""Which example of the dataset each row of a snapshot is, also if the loader shuffles or sorts them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.choice import in_hash_order
from lightning_neurogram.capture.data.datasets import is_indexed, reading_order
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.by_index import read_by_index
from lightning_neurogram.profiling.set_up import SetUp

_EXAMPLES_TO_CHECK = 8


class DatasetIndices:
    """Where the rows' keys are in doubt, a few are checked by their fingerprints. If they are wrong, all are read.

    Args:
        loader: The one whose batches were kept, if the data is not read by index.
    """

    def __init__(self, set_up: SetUp, loader: Any = None) -> None:
        self.set_up, self._loader = set_up, loader
        self._fingerprints: dict[int, int] = {}

    def resolve(self, result: Result, is_watched: bool, knows_order: bool = True) -> Result:
        """On rank 0. What is not known becomes -1."""
        source, evidence = self.set_up.sample.source, result.evidence
        if evidence is None or result.profiles is None:
            return result
        if source is None:
            indices = self._in_a_stream(evidence.outcomes, is_watched)
        elif knows_order and source.loader.collate_fn is default_collate:
            return result
        else:
            among = source.indices if is_watched else evidence.outcomes.keys
            indices = self._indices(evidence.outcomes, among, knows_order)
        return replace(result, evidence=replace(evidence, outcomes=replace(evidence.outcomes, indices=indices)))

    def _in_a_stream(self, outcomes: Outcomes, is_watched: bool) -> np.ndarray:
        """A position in it stands for an index, unless it holds another example each time."""
        keys, unknown = outcomes.keys, np.full(len(outcomes), -1)
        if is_indexed(self._loader):
            order, ranks = reading_order(self._loader), self.set_up.sample.ranks.size
            is_in_order = order is not None and np.array_equal(order, ranks * np.arange(len(order)))
            return keys if is_in_order or (is_watched and order is not None) else unknown
        if not is_watched or outcomes.fingerprints is None:
            return keys
        kept = np.concatenate([batch.indices for batch in self.set_up.sample.kept_batches])
        few = np.intersect1d(kept, keys)[:_EXAMPLES_TO_CHECK]
        marks = np.array(self._read(few), np.int64)
        has_moved = np.isin(marks, outcomes.fingerprints) & (outcomes.fingerprints[outcomes.rows_of(few)] != marks)
        return unknown if has_moved.any() else keys

    def _indices(self, outcomes: Outcomes, among: np.ndarray, knows_order: bool) -> np.ndarray:
        unconfirmed = outcomes.keys if knows_order else np.full(len(outcomes), -1)
        if outcomes.fingerprints is None:
            return unconfirmed
        few = in_hash_order(outcomes.keys if knows_order else among, 0)[:_EXAMPLES_TO_CHECK]
        marks = np.array(self._read(few))
        if not (is_met := np.isin(marks, outcomes.fingerprints)).any():  # Random transforms.
            return unconfirmed
        if knows_order and (outcomes.fingerprints[outcomes.rows_of(few)] == marks)[is_met].all():
            return outcomes.keys
        by_mark = defaultdict(list)
        for index, mark in zip(among[::-1].tolist(), self._read(among)[::-1], strict=True):
            by_mark[mark].append(index)
        return np.array([(by_mark[mark] or [-1]).pop() for mark in outcomes.fingerprints.tolist()])

    def _read(self, indices: np.ndarray) -> list[int]:
        """Their fingerprints. Each is read once."""
        read, new = self.set_up.evidence.fingerprints, np.setdiff1d(indices, np.fromiter(self._fingerprints, int))
        assert read is not None
        self._fingerprints |= read_by_index(self.set_up, new, lambda batch: read(batch).tolist())
        return [self._fingerprints[index] for index in indices.tolist()]
