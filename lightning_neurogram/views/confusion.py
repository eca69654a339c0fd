"""The confusion matrix, with a map in each cell."""

from collections.abc import Collection

import numpy as np

from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.drawing.map_page import Cell
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.views.labels import FAINT_MEANS
from lightning_neurogram.views.maps import limit_of, map_page, meaning

_MOST_CLASSES = 12


def confusion_maps(
    layer: LayerProfile, layout: np.ndarray, step: int | None, views: Views, marked: Collection[int] = ()
) -> Sheet:
    """`marked` has the indices of the groups that a problem is about. Their cells get a frame."""
    table, limit = layer.table, limit_of(layer)
    counts, classes = table.counts.reshape(table.shape), most_confused(table, _MOST_CLASSES)

    def cell(label: int, predicted: int) -> Cell:
        group, count = label * len(counts) + predicted, counts[label, predicted]
        return Cell(
            layout, layer.values[group], limit, note=short(count) if count else "", framed=group in marked,
            strength=layer.strength[group], photo=table.example_of(group),
        )  # fmt: skip

    cells = [[cell(label, predicted) for predicted in classes] for label in classes]
    names = [table.axes[0][number] for number in classes]
    which = f", the {len(classes)} most confused classes" if len(classes) < len(counts) else ""
    sheet = map_page(layer, f"a row for each label{which}", step, views)
    sheet.matrix(names, names, cells, "predicted")
    sheet.colour_bar(limit, meaning(layer))
    sheet.caption(f"numbers: examples; {FAINT_MEANS}" + "; purple: a problem" * bool(marked))
    return sheet.finish()


def most_confused(table: GroupTable, most: int) -> list[int]:
    """The indices of up to `most` classes, taken from the pairs that are confused most often."""
    weights = table.weights.reshape(table.shape)
    errors = weights + weights.T
    np.fill_diagonal(errors, 0)
    pairs = np.column_stack(np.unravel_index(np.argsort(-errors, axis=None, kind="stable"), errors.shape))
    return sorted(list(dict.fromkeys(pairs.ravel().tolist()))[:most])
