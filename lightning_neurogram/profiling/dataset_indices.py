"""Which example of the dataset each row of a snapshot is, also if the loader shuffles or sorts them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from torch.utils.data import default_collate

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.choice import in_hash_order
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.profiling.accumulator import Result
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
        """Their fingerprints. Each is read once, from a copy; and by itself, if collating may move it."""
        source, read = self.set_up.sample.source, self.set_up.evidence.fingerprints
        assert source is not None and read is not None  # noqa: PT018
        new = np.setdiff1d(indices, np.fromiter(self._fingerprints, int))
        size = source.batch_size if source.loader.collate_fn is default_collate else 1

        def scan(private: PrivateModel) -> None:
            def note(batches: list) -> None:
                for batch in batches:
                    self._fingerprints.update(
                        zip(batch.indices.tolist(), read(private.prepare(batch)).tolist(), strict=True)
                    )

            source.read([new[start : start + size] for start in range(0, len(new), size)], note)

        if len(new):
            with isolated(self.set_up.runner.model):
                self.set_up.runner.privately(scan)
        return [self._fingerprints[index] for index in indices.tolist()]
