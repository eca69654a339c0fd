"""Records the `Evidence` for findings during a snapshot: tables of bounded size with a row per example."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.analysis.evidence import Activations, Evidence, Inputs, Outcomes
from lightning_neurogram.capture.data.choice import Rows
from lightning_neurogram.capture.data.labels import NO_GROUP, encoded
from lightning_neurogram.capture.groups.examples import Examples, Members
from lightning_neurogram.capture.groups.groupings import Label, Metadata
from lightning_neurogram.capture.groups.member_lists import Listed, MemberLists, joined_members
from lightning_neurogram.capture.groups.membership import Membership, members_of
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.plan import GroupingPlan
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.row_store import RowStore, merged
from lightning_neurogram.capture.sketch import Sketch
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.members import GroupMembers

_MOST_OUTCOMES, _MOST_INPUTS = 100_000, 2000
_ATTRIBUTE, _OTHER, _GROUP = "attribute ", "other ", "group "  # Prefixes of column names.


@dataclass(frozen=True)
class Wanted:
    """What to record besides each example's scores and a sketch of its activations.

    Attributes:
        inputs: The reduced inputs. They are only needed to compare held-out with training examples.
        members: Which examples each group has.
        is_narrow: Make sketches of few dimensions, so that there is room for every example.
    """

    inputs: bool = False
    members: bool = False
    is_narrow: bool = False


class EvidenceRows:
    """The tables of one snapshot. `columns` has each layer's slice of the units of all layers side by side."""

    def __init__(self, set_up: SetUp, columns: Mapping[str, slice], ranks: Ranks, wanted: Wanted) -> None:
        self._set_up, self._plan, self._ranks = set_up, set_up.evidence, ranks
        self._sketch, self._input_rows = Sketch(columns, wanted.is_narrow), wanted.inputs and self._plan.input_rows
        self._wants_members = wanted.members
        self.forget()

    def forget(self) -> None:
        """Empties the tables."""
        rooms = (_MOST_OUTCOMES, self._sketch.room, _MOST_INPUTS)
        self._outcomes, self._activations, self._inputs = (RowStore(room // self._ranks.size) for room in rooms)
        self._groups: dict[str, Tensor] = {}  # Of the batch's examples, by grouping.
        self._lists: dict[str, MemberLists] = defaultdict(MemberLists)

    def add_members(self, rows: Rows, examples: Examples, memberships: Sequence[Membership]) -> None:
        """Records the groups of a batch, or of a part of one. Call it before `add_examples`."""
        groupings = {one.name: one for one in self._set_up.groups.plans if not self._is_a_field(one)}
        for one in (one for one in memberships if self._wants_members and one.name in groupings):
            if one.members.one_each and examples.batch_rows is None:
                self._groups[one.name] = _only_group(one.members, len(rows.indices))
            else:
                self._lists[one.name].add(groupings[one.name], examples, one, len(rows.indices))

    def add_examples(
        self, observer: Observer, rows: Rows, scores: Mapping[str, Tensor], fields: Mapping[str, list[str | None]]
    ) -> None:
        """Records a batch's scores, metadata `fields`, fingerprints and inputs."""
        keys = _keys(rows)
        columns: dict[str, Any] = {"index": keys, "weight": rows.weights, **scores}
        columns |= {_ATTRIBUTE + name: np.array(values, object) for name, values in fields.items()}
        columns |= {_GROUP + name: self._groups.pop(name) for name in list(self._groups)}
        for lists in self._lists.values():
            lists.end_batch(keys)
        if observer.fingerprints is not None:
            columns["fingerprint"] = observer.fingerprints
        for name, read in self._plan.other_fields.items():
            with suppress(LookupError):  # The user did not ask for this field, so it is no error if a batch lacks it.
                columns[_OTHER + name] = _as_numbers(read(observer.batch))
        self._outcomes.add({name: one for name, one in columns.items() if np.shape(one) == keys.shape})
        if self._input_rows and len(wanted := np.flatnonzero(self._inputs.wanted(keys))):
            self._inputs.add({"index": keys[wanted], **self._input_rows(observer, wanted)})

    def add_activations(self, rows: Rows, examples: Examples, means: Tensor) -> None:
        """Records sketches of `means`, [examples, units]. `examples` has equally many rows for each of `rows`."""
        columns: dict[str, Any] = self._sketch(examples, means)
        first = self._set_up.groups.plans[0]
        if type(first.grouping) is not Label and not self._is_a_field(first):
            columns["group"] = _only_group(members_of(first, examples), len(means))
        self._activations.add({"index": _keys(rows).repeat(len(means) // len(rows.indices)), **columns})

    def evidence(self, layers: list[str]) -> Evidence | None:
        """Joins all ranks' tables; None if they are empty. All ranks call it together."""
        own = [store.on_host() for store in (self._outcomes, self._activations, self._inputs)]
        examples, rows, inputs = map(merged, zip(*self._ranks.gather(own), strict=True))
        listed = self._ranks.gather({name: lists.on_host() for name, lists in self._lists.items()})
        if not examples or not rows:
            return None
        info, task = self._set_up.groups.info, self._set_up.task
        outcomes = _outcomes(examples, info.metadata)
        none, labels = np.zeros((len(rows["index"]), 0), np.float32), rows["label"]
        groups = rows.get("group", labels)
        if self._is_a_field(self._set_up.groups.plans[0]):
            groups = outcomes.attributes[self._set_up.groups.plans[0].name][outcomes.rows_of(rows["index"])]
        sketches = {name: one for name, one in self._sketch.by_layer(rows["sketch"]).items() if name in layers}
        activations = Activations(
            rows["index"], rows["weight"].astype(float), rows["half"], labels, groups, rows.get("top_classes", none),
            rows.get("top_probabilities", none), sketches,
        )  # fmt: skip
        parts = [inputs.get(name) for name in ("tokens", "cells", "moments", "shape")]
        return Evidence(
            task.targets,
            not task.has_head,
            info.class_names,
            {name: info.metadata[name] for name in outcomes.attributes},
            outcomes,
            activations if activations.weights.all() else activations.among(activations.weights > 0),
            Inputs(inputs["index"], *parts) if len(inputs) > 1 else None,
            dict(self._members(outcomes, examples, listed)),
        )

    def _members(
        self, outcomes: Outcomes, columns: Mapping[str, np.ndarray], listed: Sequence[Mapping[str, list[Listed]]]
    ) -> Iterator[tuple[str, GroupMembers]]:
        for one in self._set_up.groups.plans:
            groups = outcomes.attributes.get(one.name) if self._is_a_field(one) else columns.get(_GROUP + one.name)
            if groups is not None:
                yield one.name, GroupMembers.one_each(one.axes, groups)
            elif parts := [part for own in listed for part in own.get(one.name, ())]:
                yield one.name, joined_members(parts, one, outcomes.keys)

    def _is_a_field(self, plan: GroupingPlan) -> bool:
        """Whether it groups by a metadata field. New values renumber such groups, so they are looked up at the end."""
        return isinstance(plan.grouping, Metadata) and plan.name in self._set_up.columns


def _outcomes(columns: dict[str, np.ndarray], values: Mapping[str, list[str]]) -> Outcomes:
    def named(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): one for name, one in columns.items() if name.startswith(prefix)}

    keys = columns["index"]
    no_class, no_number = np.full(len(keys), NO_GROUP), np.full(len(keys), np.nan, np.float32)
    return Outcomes(
        keys,
        keys,
        columns["weight"].astype(float),
        labels=columns.get("label", no_class),
        predicted=columns.get("predicted", no_class),
        **{name: columns.get(name, no_number).astype(np.float32) for name in ("confidence", "rest", "loss", "error")},
        fingerprints=columns.get("fingerprint"),
        attributes={name: encoded(one, values[name]) for name, one in named(_ATTRIBUTE).items()},
        other_fields=named(_OTHER),
    )


def _keys(rows: Rows) -> np.ndarray:
    """The examples' indices, with -1 for those that have no weight."""
    return np.where(rows.weights > 0, rows.indices, -1)


def _as_numbers(values: Any) -> Tensor | np.ndarray:
    """Whole numbers as they are, and anything else as a hash."""
    if isinstance(values, Tensor):
        return values.to(torch.int64, copy=True)
    return np.array([zlib.crc32(ascii(value).encode()) for value in values])


def _only_group(members: Members, count: int) -> Tensor:
    """Each example's group; -1 unless exactly one group has more than half of it."""
    if members.one_each:
        return members.groups.masked_fill(members.weights == 0, NO_GROUP)
    counts, sums = (
        members.weights.new_zeros(count).index_add_(0, members.rows, (members.weights > 0.5) * part)
        for part in (1.0, members.groups.float())
    )
    return sums.long().masked_fill(counts != 1, NO_GROUP)
