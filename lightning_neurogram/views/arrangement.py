"""Chooses which groups, layers and steps a picture shows, and splits many groups into pages."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.results import fading
from lightning_neurogram.results.profiles import LayerProfile

PER_PAGE = 36
MOST_PAGES = 3
MOST_LAYERS = 24  # In a picture of all layers.


@dataclass(frozen=True, eq=False)
class Slot:
    """The groups that one map shows: a single group or, if there are too many, several similar ones averaged."""

    label: str
    groups: np.ndarray

    @classmethod
    def merging(cls, layer: LayerProfile, groups: np.ndarray) -> "Slot":
        """A slot of these groups, named after the one nearest their mean, as in "cat +3"."""
        values = layer.values[groups]
        central = groups[np.linalg.norm(values - values.mean(0), axis=1).argmin()]
        return cls(layer.table.names[central] + f" +{len(groups) - 1}" * (len(groups) > 1), groups)

    def of(self, array: np.ndarray) -> np.ndarray:
        """Takes the slot's row from a [groups, ...] array: the mean over its groups that are not empty."""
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
        """The text under the map: the count and the sampling error, and the score on a second line."""
        error = float(fading.relative_error(self._noise(layer), self.of(layer.values)))
        note = self.count(layer) + (f" \u00b1{min(error, 9.99):.0%}" if np.isfinite(error) else "")
        return f"{note}\n{layer.table.score_of(self.groups)}".rstrip()

    def _noise(self, layer: LayerProfile) -> float:
        filled = self.groups[layer.table.filled[self.groups]]
        return float(np.linalg.norm(layer.noise[filled]) / max(len(filled), 1))


@dataclass(frozen=True, eq=False)
class Arrangement:
    """A layer's groups, in pages of slots."""

    pages: list[list[Slot]]

    @classmethod
    def of(cls, layer: LayerProfile, most_pages: int | None = MOST_PAGES, per_page: int = PER_PAGE) -> "Arrangement":
        """If the groups need more than `most_pages`, similar neighbours are merged until all fit on one page."""
        order = shown_groups(layer, per_page)
        if most_pages is not None and len(order) > most_pages * per_page:
            gaps = np.linalg.norm(np.diff(layer.values[order], axis=0), axis=1)
            cuts = np.sort(np.argsort(-gaps, kind="stable")[: per_page - 1]) + 1
            return cls([[Slot.merging(layer, groups) for groups in np.split(order, cuts)]])
        pages = np.array_split(order, -(-len(order) // per_page))
        return cls([[Slot(layer.table.names[group], np.array([group])) for group in page] for page in pages])

    def named_pages(self) -> Iterator[tuple[tuple[str, ...], list[Slot]]]:
        """Yields each page's suffix for its tag, and the page. A single page has no suffix."""
        for number, page in enumerate(self.pages, 1):
            yield (f"page_{number}",) if len(self.pages) > 1 else (), page


def shown_groups(layer: LayerProfile, room: int = PER_PAGE) -> np.ndarray:
    """The groups' indices in display order. Empty groups are included only if all groups fit into `room`."""
    order, filled = order_of(layer), layer.table.filled
    return order[:room] if len(order) <= room or not filled.any() else order[filled[order]]


def evenly_spaced(items: list, most: int) -> list:
    """Up to `most` of the items, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[index] for index in np.unique(indices)]
