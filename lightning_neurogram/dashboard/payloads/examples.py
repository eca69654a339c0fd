"""The payload of the table of examples."""

import base64
import io

import numpy as np
from PIL import Image

from lightning_neurogram.dashboard.payloads.common import Json, packed
from lightning_neurogram.results.example_table import Preview
from lightning_neurogram.storage.examples import read_examples
from lightning_neurogram.storage.run import Run


def examples(run: Run) -> Json | None:
    if (stored := read_examples(run.folder)) is None:
        return None
    table = stored.table
    return {
        "step": stored.step,
        "columns": [{"name": name, **_column(column)} for name, column in table.items()],
        "classNames": table.class_names,
        "placesByLoss": packed(table.places_by_loss(), "<i4"),
        "members": {
            name: {
                "axes": one.axes,
                "groups": packed(one.groups, "<i4"),
                "rows": packed(one.rows, "<i4"),
                "isWhole": one.is_whole,
            }
            for name, one in table.members.items()
        },
        "inputs": {index: _input(one) for index, one in table.inputs.items()},
    }


def _column(column: np.ndarray) -> Json:
    if column.dtype.kind == "f":
        return {"floats": packed(column)}
    if column.dtype.kind in "iu":
        return {"integers": packed(column, "<i4")}
    texts, codes = np.unique(column, return_inverse=True)
    return {"integers": packed(codes, "<i4"), "texts": texts.tolist()}


def _input(preview: Preview) -> Json:
    if isinstance(preview, str):
        return {"text": preview}
    Image.fromarray(preview).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return {"picture": f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"}
