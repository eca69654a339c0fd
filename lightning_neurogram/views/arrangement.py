"""Which groups go on which page."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.results import fading
from lightning_neurogram.results.profiles import LayerProfile

PER_PAGE = 36
MOST_PAGES = 3


@dataclass(frozen=True, eq=False)
class Slot:
    """One map's groups: a single one or, where there are too many to show, several like ones."""

    label: str
    groups: np.ndarray

    @classmethod
    def merging(cls, layer: LayerProfile, groups: np.ndarray) -> "Slot":
        """Named for the most central."""
        values = layer.values[groups]
        central = groups[np.linalg.norm(values - values.mean(0), axis=1).argmin()]
        return cls(layer.table.names[central] + f" +{len(groups) - 1}" * (len(groups) > 1), groups)

    def of(self, array: np.ndarray) -> np.ndarray:
        """The slot's row of a [groups, ...] array: the mean over its groups that are not empty."""
        rows = array[self.groups]
        filled = ~np.isnan(rows.reshape(len(rows), -1)[:, 0])
        return rows[filled].mean(0) if filled.any() else rows[0]

    def strength(self, layer: LayerProfile) -> float:
        if len(self.groups) == 1:
            return float(layer.strength[self.groups[0]])
        return float(fading.strength(self._noise(layer), self.of(layer.values)))

    def count(self, layer: LayerProfile, of_maps: bool = False) -> str:
        counts = layer.table.counts_in_maps if of_maps else layer.table.counts
        return f"n={short(counts[self.groups].sum())}"

    def note(self, layer: LayerProfile) -> str:
        """The count and the sampling error, and on a second line the score."""
        error = float(fading.relative_error(self._noise(layer), self.of(layer.values)))
        note = self.count(layer) + (f" \u00b1{min(error, 9.99):.0%}" if np.isfinite(error) else "")
        return f"{note}\n{layer.table.score_of(self.groups)}".rstrip()

    def _noise(self, layer: LayerProfile) -> float:
        filled = self.groups[layer.table.filled[self.groups]]
        return float(np.linalg.norm(layer.noise[filled]) / max(len(filled), 1))


@dataclass(frozen=True, eq=False)
class Arrangement:
    pages: list[list[Slot]]

    @classmethod
    def of(cls, layer: LayerProfile, most_pages: int | None = MOST_PAGES, per_page: int = PER_PAGE) -> "Arrangement":
        order = shown_groups(layer, per_page)
        if most_pages is not None and len(order) > most_pages * per_page:
            gaps = np.linalg.norm(np.diff(layer.values[order], axis=0), axis=1)
            cuts = np.sort(np.argsort(-gaps, kind="stable")[: per_page - 1]) + 1
            return cls([[Slot.merging(layer, groups) for groups in np.split(order, cuts)]])
        pages = np.array_split(order, -(-len(order) // per_page))
        return cls([[Slot(layer.table.names[group], np.array([group])) for group in page] for page in pages])

    def named_pages(self) -> Iterator[tuple[tuple[str, ...], list[Slot]]]:
        """Each page, with what it adds to a tag."""
        for number, page in enumerate(self.pages, 1):
            yield (f"page_{number}",) if len(self.pages) > 1 else (), page


def shown_groups(layer: LayerProfile, room: int = PER_PAGE) -> np.ndarray:
    """In their order. Empty ones are shown only while all fit."""
    order, filled = order_of(layer), layer.table.filled
    return order[:room] if len(order) <= room or not filled.any() else order[filled[order]]
