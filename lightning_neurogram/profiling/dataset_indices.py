"""Which example of the dataset each row of a snapshot is, also if the loader shuffles or sorts them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from torch.utils.data import default_collate

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.choice import in_hash_order
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.by_index import read_by_index
from lightning_neurogram.profiling.set_up import SetUp

_EXAMPLES_TO_CHECK = 8


class DatasetIndices:
    """Where the rows' keys are in doubt, a few are checked by their fingerprints. If they are wrong, all are read."""

    def __init__(self, set_up: SetUp) -> None:
        self.set_up = set_up
        self._fingerprints: dict[int, int] = {}

    def resolve(self, result: Result, is_watched: bool, knows_order: bool = True) -> Result:
        """On rank 0. The keys of a stream stand as they are: they are positions in it."""
        source, evidence = self.set_up.sample.source, result.evidence
        if source is None or evidence is None or result.profiles is None:
            return result
        if knows_order and source.loader.collate_fn is default_collate:
            return result
        among = source.indices if is_watched else evidence.outcomes.keys
        indices = self._indices(evidence.outcomes, among, knows_order)
        return replace(result, evidence=replace(evidence, outcomes=replace(evidence.outcomes, indices=indices)))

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
