"""Which groups go on which page, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.similarity import Dendrogram
from lightning_neurogram.results.profiles import LayerProfile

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

    def count(self, layer: LayerProfile, of_maps: bool = False) -> str:
        counts = layer.table.map_counts if of_maps and layer.table.map_counts is not None else layer.table.counts
        total = counts[self.groups].sum()
        return f"n={total}" if total < 100_000 else f"n={total / 1e6:.2f}M"

    def note(self, layer: LayerProfile) -> str:
        """The count, the split-half error of a single group's map, and on a second line the score."""
        error = layer.error[self.groups[0]] if len(self.groups) == 1 else np.nan
        note = self.count(layer) + (f" \u00b1{min(error, 9.99):.0%}" if np.isfinite(error) else "")
        return f"{note}\n{layer.table.score_of(self.groups)}".rstrip()


@dataclass(frozen=True, eq=False)
class Arrangement:
    pages: list[list[Slot]]
    order: np.ndarray
    condensed: bool = False

    @classmethod
    def of(
        cls,
        layer: LayerProfile,
        earlier: "Arrangement | None" = None,
        most_pages: int | None = MOST_PAGES,
        per_page: int = PER_PAGE,
    ) -> "Arrangement":
        tree, names = Dendrogram.of(layer), layer.table.names
        if layer.table.are_ranges and len(names) <= per_page:
            return cls([[Slot(name, np.array([group])) for group, name in enumerate(names)]], tree.order)
        if earlier is not None and earlier._still_suits(tree):
            return earlier
        if most_pages is not None and len(tree.groups) > most_pages * per_page:
            return cls([[branch(tree, groups, names) for groups in tree.branches(per_page)]], tree.order, True)
        pages = tree.pages(per_page)
        if tree.followers:
            pages = np.array_split(order := tree.whole_order, -(-len(order) // per_page))
        if len(names) <= per_page or not len(tree.groups):  # Empty groups are shown while there is room.
            pages = [np.r_[tree.order, np.flatnonzero(~layer.table.filled)][:per_page]]
        return cls([[Slot(names[group], np.array([group])) for group in page] for page in pages], tree.order)

    def _still_suits(self, tree: Dendrogram) -> bool:
        if self.condensed or not np.array_equal(np.sort(self.order), tree.groups):
            return False
        return tree.path_length(self.order) <= _TOLERATED_DETOUR * tree.path_length(tree.order)

    def named_pages(self) -> Iterator[tuple[tuple[str, ...], list[Slot]]]:
        """Each page, with what it adds to a tag."""
        for number, page in enumerate(self.pages, 1):
            yield (f"page_{number}",) if len(self.pages) > 1 else (), page


def branch(tree: Dendrogram, groups: np.ndarray, names: list[str]) -> Slot:
    """Several groups as one, named for the most central."""
    places = np.searchsorted(tree.groups, groups)
    central = groups[tree.distances[np.ix_(places, places)].sum(1).argmin()]
    groups = tree.with_followers(groups)
    return Slot(names[central] + (f" +{len(groups) - 1}" if len(groups) > 1 else ""), groups)
