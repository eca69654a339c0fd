"""The confusion matrix of maps."""

import numpy as np

from lightning_neurogram.drawing.map_page import Cell, put_on_one_scale
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import FEWEST_EXAMPLES
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.views.maps import map_page, meaning

_MOST_CLASSES = 12


def confusion_maps(layer: LayerProfile, layout: np.ndarray, step: int | None, views: Views) -> Sheet:
    table = layer.table
    counts, classes = table.counts.reshape(table.shape), _most_confused(table.weights.reshape(table.shape))

    def cell(label: int, predicted: int) -> Cell:
        group, count = label * len(counts) + predicted, counts[label, predicted]
        photo = table.example_of(group)
        return Cell(layout, layer.values[group], note=str(count or ""), faded=count < FEWEST_EXAMPLES, photo=photo)

    cells = [[cell(label, predicted) for predicted in classes] for label in classes]
    limit = put_on_one_scale(cells)
    names = [table.axes[0][number] for number in classes]
    which = f", the {len(classes)} most confused classes" if len(classes) < len(counts) else ""
    sheet = map_page(layer, f"a row for each label{which}", step, views)
    sheet.matrix(names, names, cells, "predicted")
    sheet.colour_bar(limit, meaning(layer))
    sheet.caption(f"numbers: examples; faded: under {FEWEST_EXAMPLES}")
    return sheet.finish()


def _most_confused(weights: np.ndarray) -> list[int]:
    """Both classes of the commonest errors, for as long as there is room."""
    errors = weights + weights.T
    np.fill_diagonal(errors, 0)
    pairs = np.column_stack(np.unravel_index(np.argsort(-errors, axis=None, kind="stable"), errors.shape))
    return sorted(list(dict.fromkeys(pairs.ravel().tolist()))[:_MOST_CLASSES])
