"""Finds the dataset index of each example of a snapshot, even if the loader shuffles or sorts its examples."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from lightning_neurogram.analysis.evidence import Outcomes
from lightning_neurogram.capture.data.choice import in_hash_order
from lightning_neurogram.capture.data.datasets import is_indexed, reading_order
from lightning_neurogram.profiling.accumulator import Result
from lightning_neurogram.profiling.read_by_index import read_by_index
from lightning_neurogram.profiling.set_up import SetUp

_EXAMPLES_TO_CHECK = 8


class DatasetIndices:
    """A snapshot's rows have keys, which are dataset indices only if the loader's order is what it seems to be.

    Where that is in doubt, a few examples are read by index, and their fingerprints compared with the rows'. If they
    differ, all examples are read and matched by fingerprint.

    Args:
        loader: The one whose batches were kept, if the data is not read by index.
    """

    def __init__(self, set_up: SetUp, loader: Any = None) -> None:
        self.set_up, self._loader = set_up, loader
        self._fingerprints: dict[int, int] = {}

    def resolve(self, result: Result, is_watched: bool, knows_order: bool = True) -> Result:
        """The result with its examples' indices filled in, or -1 where they are unknown. Only rank 0 does any work."""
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
        """The keys, if the stream has the same example at the same position each time; otherwise -1."""
        keys, unknown = outcomes.keys, np.full(len(outcomes), -1)
        if is_indexed(self._loader):
            order, ranks = reading_order(self._loader), self.set_up.sample.ranks.size
            is_in_order = order is not None and np.array_equal(order, ranks * np.arange(len(order)))
            return keys if is_in_order or (is_watched and order is not None) else unknown
        if not is_watched or outcomes.fingerprints is None:
            return keys
        kept = np.concatenate([batch.indices for batch in self.set_up.sample.kept_batches])
        few = np.intersect1d(kept, keys)[:_EXAMPLES_TO_CHECK]
        fingerprints = np.array(self._fingerprints_of(few), np.int64)
        has_moved = np.isin(fingerprints, outcomes.fingerprints) & (
            outcomes.fingerprints[outcomes.rows_of(few)] != fingerprints
        )
        return unknown if has_moved.any() else keys

    def _indices(self, outcomes: Outcomes, among: np.ndarray, knows_order: bool) -> np.ndarray:
        """For data that can be read by index. `among` are the indices that the snapshot's examples may have."""
        unconfirmed = outcomes.keys if knows_order else np.full(len(outcomes), -1)
        if outcomes.fingerprints is None:
            return unconfirmed
        few = in_hash_order(outcomes.keys if knows_order else among, 0)[:_EXAMPLES_TO_CHECK]
        fingerprints = np.array(self._fingerprints_of(few))
        if not (
            is_met := np.isin(fingerprints, outcomes.fingerprints)
        ).any():  # Random transforms change every fingerprint.
            return unconfirmed
        if knows_order and (outcomes.fingerprints[outcomes.rows_of(few)] == fingerprints)[is_met].all():
            return outcomes.keys
        by_fingerprint = defaultdict(list)
        for index, fingerprint in zip(among[::-1].tolist(), self._fingerprints_of(among)[::-1], strict=True):
            by_fingerprint[fingerprint].append(index)
        return np.array([(by_fingerprint[fingerprint] or [-1]).pop() for fingerprint in outcomes.fingerprints.tolist()])

    def _fingerprints_of(self, indices: np.ndarray) -> list[int]:
        """Each example is read only once."""
        read, new = self.set_up.evidence.fingerprints, np.setdiff1d(indices, np.fromiter(self._fingerprints, int))
        assert read is not None
        self._fingerprints |= read_by_index(self.set_up, new, lambda batch: read(batch).tolist())
        return [self._fingerprints[index] for index in indices.tolist()]
