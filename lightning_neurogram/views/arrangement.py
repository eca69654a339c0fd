"""Which groups go on which page, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.similarity import Dendrogram
from lightning_neurogram.profiles.results import LayerProfile

PER_PAGE = 36
MOST_PAGES = 3
_TOLERATED_DETOUR = 1.15  # An earlier order stands until the dendrogram's is this much shorter.


@dataclass(frozen=True, eq=False)
class Slot:
    """One map's groups: a single one or, where there are too many to show, a branch of the dendrogram."""

    label: str
    groups: np.ndarray

    def of(self, array: np.ndarray) -> np.ndarray:
        """The slot's row of a [groups, ...] array: the mean over its groups that are not empty."""
        rows = array[self.groups]
        filled = ~np.isnan(rows.reshape(len(rows), -1)[:, 0])
        return rows[filled].mean(0) if filled.any() else rows[0]

    def note(self, layer: LayerProfile) -> str:
        return f"n = {layer.table.counts[self.groups].sum()}"


@dataclass(frozen=True, eq=False)
class Arrangement:
    pages: list[list[Slot]]
    order: np.ndarray
    condensed: bool = False

    @classmethod
    def of(
        cls, layer: LayerProfile, earlier: "Arrangement | None" = None, most_pages: int | None = MOST_PAGES
    ) -> "Arrangement":
        tree, names = Dendrogram.of(layer), layer.table.names
        if earlier is not None and not earlier.condensed and np.array_equal(np.sort(earlier.order), tree.groups):  # noqa: SIM102
            if tree.path_length(earlier.order) <= _TOLERATED_DETOUR * tree.path_length(tree.order):
                return earlier
        if most_pages is not None and len(tree.groups) > most_pages * PER_PAGE:
            return cls([[_branch(tree, groups, names) for groups in tree.branches(PER_PAGE)]], tree.order, True)
        pages = tree.pages(PER_PAGE)
        if len(names) <= PER_PAGE or not len(tree.groups):  # Empty groups are shown while there is room.
            pages = [np.r_[tree.order, np.flatnonzero(~layer.table.filled)][:PER_PAGE]]
        return cls([[Slot(names[group], np.array([group])) for group in page] for page in pages], tree.order)

    def named_pages(self) -> Iterator[tuple[tuple[str, ...], list[Slot]]]:
        """Each page, with what it adds to a tag."""
        for number, page in enumerate(self.pages, 1):
            yield (f"page_{number}",) if len(self.pages) > 1 else (), page


def _branch(tree: Dendrogram, groups: np.ndarray, names: list[str]) -> Slot:
    places = np.searchsorted(tree.groups, groups)
    central = groups[tree.distances[np.ix_(places, places)].sum(1).argmin()]
    return Slot(names[central] + (f" +{len(groups) - 1}" if len(groups) > 1 else ""), groups)
