"""Which example of the dataset each row of a watched validation is, also if the loader shuffles or sorts them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.profiling.set_up import SetUp


class DatasetIndices:
    """The rows' keys are checked on the trial's examples. If they are wrong, the data is read once, from a copy."""

    def __init__(self, set_up: SetUp) -> None:
        self.set_up = set_up
        self._by_fingerprint: dict[int, list[int]] | None = None

    def resolve(self, outcomes: Outcomes, is_order_known: bool) -> Outcomes:
        """The keys of a stream stand as they are: they are positions in it."""
        read, trial = self.set_up.evidence.fingerprints, self.set_up.task.trial
        unconfirmed = outcomes if is_order_known else replace(outcomes, indices=np.full(len(outcomes), -1))
        if self.set_up.sample.source is None:
            return outcomes
        if read is None or outcomes.fingerprints is None:
            return unconfirmed
        known = read(trial.content).cpu().numpy()
        is_met = np.isin(known, outcomes.fingerprints)
        if not is_met.any():  # Random transforms.
            return unconfirmed
        in_place = outcomes.fingerprints[outcomes.rows_of(trial.batch.indices)] == known
        if is_order_known and in_place[is_met & np.isin(trial.batch.indices, outcomes.keys)].all():
            return outcomes
        self._by_fingerprint = self._by_fingerprint or self._scan()
        left = {mark: iter(indices) for mark, indices in self._by_fingerprint.items()}
        indices = [next(left.get(mark, iter(())), -1) for mark in outcomes.fingerprints.tolist()]
        return replace(outcomes, indices=np.array(indices))

    def _scan(self) -> dict[int, list[int]]:
        source, read = self.set_up.sample.source, self.set_up.evidence.fingerprints
        assert source is not None and read is not None  # noqa: PT018

        def scan(private: PrivateModel) -> list[list[tuple[int, int]]]:
            def marks(batches: list[Batch]) -> list[tuple[int, int]]:
                columns = ((read(private.prepare(batch)).tolist(), batch.indices.tolist()) for batch in batches)
                return [pair for own in columns for pair in zip(*own, strict=True)]

            size = source.batch_size
            return source.read([source.indices[at : at + size] for at in range(0, len(source.indices), size)], marks)

        found: dict[int, list[int]] = defaultdict(list)
        with isolated(self.set_up.runner.model):
            for mark, index in (pair for part in self.set_up.runner.privately(scan) for pair in part):
                found[mark] += [index] * (index >= 0)
        return found
