"""Adds up what observers see, batch by batch, and makes a snapshot of the sums, for watching and replaying alike."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Evidence
from lightning_neurogram.capture.arithmetic import any_algorithms, exact_products
from lightning_neurogram.capture.averaging import NotFinite, averages
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.labels import as_names, encoded
from lightning_neurogram.capture.data.previews import thumbnail
from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.membership import Membership
from lightning_neurogram.capture.map_sums import MapSums
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.plan import Plan
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.sums import UnitSums
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.profiling.evidence_rows import EvidenceRows, Wanted
from lightning_neurogram.profiling.set_up import SetUp, left_out_remark
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.observed import Columns


@dataclass(frozen=True)
class Result:
    """One snapshot.

    Attributes:
        profiles: None on all ranks but the first.
        left_out: By name, why a layer has no profile in this snapshot.
        evidence: None if none was wanted, or no example counted.
        is_whole: No examples were left out to save time.
    """

    profiles: Profiles | None
    left_out: dict[str, str]
    evidence: Evidence | None
    is_whole: bool


class Accumulator:
    """The sums of one snapshot on one rank. `wanted` is None if nothing is to be recorded for findings."""

    def __init__(self, set_up: SetUp, task: BoundTask, plan: Plan, ranks: Ranks, wanted: Wanted | None) -> None:
        self._set_up, self._task, self._ranks = set_up, task, ranks
        self._device = device_of(task.runner.model)
        self._sums = UnitSums(plan, self._device)
        self._maps = MapSums(plan, self._device) if plan.has_maps else None
        self._rows = EvidenceRows(set_up, self._sums.columns, ranks, wanted) if wanted else None
        self._left_out: dict[str, str] = {}
        self._thumbnails: dict[tuple[str, str], tuple[int, np.ndarray]] = {}

    def add(self, observer: Observer, rows: Rows) -> None:
        """Adds one observed batch; also its feature maps, unless the observer has pooled them."""
        fields, groups = self._metadata_of(observer, rows), self._set_up.groups
        counted = {name: np.array(values, object)[rows.weights > 0] for name, values in fields.items()}
        if groups.include(counted | self._task.metadata_values_in(observer), self._task.classes_in(observer)):
            self._regroup()
        codes = {name: encoded(values, groups.info.metadata[name]) for name, values in fields.items()}
        self._left_out |= observer.left_out
        columns = replace(Columns.of(rows, codes, self._device), groups=groups)
        with exact_products(self._device), any_algorithms(self._device):
            observed = self._task.observe(observer, columns)
            for examples, activity in observed.parts:
                if not len(examples.indices):
                    continue
                memberships = [
                    Membership(grouping, examples)
                    for grouping in self._sums.plan.groupings
                    if examples.assigned is None or grouping.name in examples.assigned
                ]
                means = self._sums.add(examples, memberships, activity)
                if self._maps is not None and not observer.focus.pools:
                    self._maps.add(memberships, activity)
                if self._rows and observed.positions is None:
                    self._rows.add_activations(rows, examples, means)
                if self._rows:
                    self._rows.add_members(rows, examples, memberships)
                if self._task.independent and self._set_up.request.options.example_inputs:
                    self._keep_thumbnails(rows, examples, memberships)
            if self._rows and observed.positions is not None:
                examples, activity = observed.positions()
                means = torch.cat([layer.values for layer in self._sums.pooled(examples, activity)], 1)
                self._rows.add_activations(rows, examples, means)
            if self._rows:
                self._rows.add_examples(observer, rows, observed.scores, fields)

    def forget(self) -> None:
        """Empties the sums, on a rank whose examples another rank has also seen."""
        for tensor in self._tensors():
            tensor.zero_()
        if self._rows:
            self._rows.forget()

    def evidence(self) -> Evidence | None:
        """All ranks call it together."""
        layers = [name for name in self._sums.columns if name not in self._left_out]
        return self._rows.evidence(layers) if self._rows else None

    def leave_out_split_layers(self, same_data: list[int]) -> None:
        """Leaves out the layers of which each rank has only a part. All ranks call it together.

        `same_data` are the ranks that saw this one's examples. A whole layer has the same activations on all of them.
        """
        own = self._sums.ranges.cpu()
        theirs = self._ranks.gather(own)[same_data[0]]
        for name, columns in self._sums.columns.items():
            is_narrower = name in self._left_out and len(same_data) > 1
            if is_narrower or not torch.allclose(
                own[..., columns], theirs[..., columns], rtol=1e-2, atol=1e-4, equal_nan=True
            ):
                self._left_out[name] = "it is split over the ranks"

    def result(self, is_whole: bool, has_indices: bool = True) -> Result:
        """Adds up all ranks' sums and makes profiles of them. All ranks call it together.

        Args:
            is_whole: No examples were left out to save time.
            has_indices: The rows' indices are the dataset's, so an error message may name them.
        """
        ranks, groups = self._ranks, self._set_up.groups
        own = groups.info, self._left_out, self._thumbnails, self._sums.ranges.cpu()
        infos, reasons, pictures, ranges = zip(*ranks.gather(own), strict=True)
        for info in infos:
            groups.include(info.metadata, len(info.class_names))
        self._regroup()
        self._left_out = {name: why for of_rank in reasons for name, why in of_rank.items()}
        if len(self._left_out) == len(self._sums.columns):
            raise NeurogramError(f"No layer could be profiled; {left_out_remark(self._left_out)}")
        self._sums.ranges = torch.stack(ranges).amax(0)
        for tensor in self._tensors() if ranks.size > 1 else ():
            tensor.copy_(ranks.sum(tensor.contiguous()))
        evidence = self.evidence()
        by_falling_index = sorted((one for own in pictures for one in own.items()), key=lambda one: -one[1][0])

        def profiles() -> Profiles:
            shown = {key: picture for key, (_, picture) in by_falling_index}
            try:
                with exact_products(self._device):
                    return Profiles(averages(self._sums, self._maps, self._left_out, shown))
            except NotFinite as error:
                raise NotFinite(f"{error}{_examples_not_finite(evidence, has_indices)}", error.layer) from None

        found = ranks.together(lambda: profiles() if ranks.rank == 0 else None)
        return Result(found, self._left_out, evidence, is_whole)

    def _metadata_of(self, observer: Observer, rows: Rows) -> dict[str, list[str | None]]:
        """For each metadata field that is grouped by, the batch's values as text."""
        fields = {name: as_names(name, read(observer.batch)) for name, read in self._set_up.columns.items()}
        for name, values in fields.items():
            if len(values) != len(rows.indices):
                raise NeurogramError(f"A batch of {len(rows.indices)} examples has {len(values)} values for {name!r}.")
        return fields

    def _tensors(self) -> list[Tensor]:
        numbers = range(len(self._sums.plan.groupings))
        return [tensor for sums in (self._sums, self._maps) if sums for n in numbers for tensor in sums.of_grouping(n)]

    def _regroup(self) -> None:
        """Moves the sums into larger ones, after new labels or metadata values have added groups."""
        before, plans = self._sums.plan, self._set_up.groups.plans
        if not before.groupings or [one.axes for one in before.groupings] == [one.axes for one in plans]:
            return
        old, plan = (self._sums, self._maps), replace(before, groupings=plans)
        self._sums, self._maps = UnitSums(plan, self._device), self._maps and MapSums(plan, self._device)
        self._sums.ranges = old[0].ranges
        for number, (earlier, grouping) in enumerate(zip(before.groupings, plans, strict=True)):
            rows = torch.from_numpy(encoded(earlier.names, grouping.names)).to(self._device)
            for source, target in zip(old, (self._sums, self._maps), strict=True):
                if source is not None and target is not None:
                    for sums, grown in zip(source.of_grouping(number), target.of_grouping(number), strict=True):
                        grown[rows] = sums

    def _keep_thumbnails(self, rows: Rows, examples: Examples, memberships: list[Membership]) -> None:
        """Keeps a thumbnail of the example with the lowest index in each group."""
        made: dict[int, np.ndarray | None] = {}
        for grouping, membership in zip(self._sums.plan.groupings, memberships, strict=True):
            members, names = membership.members, grouping.names
            for row, group in torch.stack([members.rows, members.groups], 1)[membership.weights > 0].tolist():
                key, index = (grouping.name, names[group]), int(rows.indices[row])
                if key not in self._thumbnails or index < self._thumbnails[key][0]:
                    made[row] = made[row] if row in made else thumbnail(examples.batch, row)
                    if (picture := made[row]) is None:
                        return
                    self._thumbnails[key] = index, picture


def _examples_not_finite(evidence: Evidence | None, has_indices: bool) -> str:
    """The end of an error message. If only a minority of the examples is not finite, it suspects their inputs."""
    if evidence is None:
        return ""
    rows = evidence.activations
    keys = np.unique(rows.keys[~np.isfinite(np.hstack(list(rows.sketches.values()))).all(1)])
    if not 0 < len(keys) < len(np.unique(rows.keys)) / 2:
        return ""
    which = f" (indices: {shortlist(keys)})" * has_indices
    return f" for only {len(keys)} of the examples{which}, whose inputs may hold such values"
