"""Where records go: TensorBoard's event files, or a folder of figures."""

import csv
import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.summary.writer import record_writer

from lightning_neurogram.drawing import raster
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.views.records import Animation, Histogram, Record, Table

_LAST_FRAME_MS = 2000


def image_bytes(content: Sheet | Animation) -> bytes:
    """A PNG, or for an animation a GIF."""
    if isinstance(content, Animation):
        durations = [content.milliseconds] * (len(content.frames) - 1) + [_LAST_FRAME_MS]
        return raster.gif(map(raster.paint, content.frames), durations)
    return raster.png(raster.paint(content))


def masked_crc32c(data: bytes) -> int:
    """The checksum of a record in an event file."""
    checksum = google_crc32c.value(bytes(data))
    return int((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32


class EventOutput:
    """Writes through anything with `add_event`. Images go in as they were encoded, not as arrays to encode again."""

    def __init__(self, writer: Any) -> None:
        self.writer = writer
        # TensorBoard's own takes 0.1 s a megabyte, in Python, on a thread that holds up training meanwhile.
        record_writer.masked_crc32c = masked_crc32c

    def __call__(self, tag: str, record: Record) -> None:
        value, content = Summary.Value(tag=tag), record.content
        if isinstance(content, float):
            value.simple_value = content
        elif isinstance(content, Table):
            value.metadata.plugin_data.plugin_name = "text"
            value.tensor.CopyFrom(TensorProto(dtype=DT_STRING, string_val=[content.markdown().encode()]))
        elif isinstance(content, Histogram):
            values, histogram = content.values.astype(float), value.histo
            counts, edges = np.histogram(values, bins=20, range=(0, 1))
            histogram.min, histogram.max, histogram.num = 0, 1, len(values)
            histogram.sum, histogram.sum_squares = values.sum(), values @ values
            histogram.bucket.extend(counts.tolist())
            histogram.bucket_limit.extend(edges[1:].tolist())
        else:
            value.image.encoded_image_string = encoded = image_bytes(content)
            value.image.width, value.image.height = Image.open(io.BytesIO(encoded)).size
            value.image.colorspace = 3
        self.writer.add_event(Event(wall_time=time.time(), step=record.step, summary=Summary(value=[value])))


class FigureOutput:
    """Writes each picture in each format, animations as GIF and tables as CSV."""

    def __init__(self, folder: Path, formats: Sequence[str]) -> None:
        self.folder, self.formats = folder, formats
        self.written: list[Path] = []

    def __call__(self, tag: str, record: Record) -> None:
        content, stem = record.content, f"{tag.removeprefix('neurogram_')}-step{record.step}"
        if isinstance(content, Animation):
            self._write(f"{stem}.gif", image_bytes(content))
        elif isinstance(content, Table):
            self._write(f"{stem}.csv", csv_bytes(content))
        elif isinstance(content, Sheet):
            for suffix in self.formats:
                self._write(f"{stem}.{suffix}", _for_print(content, suffix))

    def _write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.written.append(path)


def _for_print(sheet: Sheet, suffix: str) -> bytes:
    if suffix == "png":
        return image_bytes(sheet.enlarged(2))
    from lightning_neurogram.drawing.vector import encoded, figure_of

    return encoded(figure_of(sheet), suffix)


def csv_bytes(table: Table) -> bytes:
    """With a BOM, and a quote before text that looks like a formula, so that spreadsheets show it as it is."""
    text = io.StringIO()
    for row in (table.header, *table.rows):
        csv.writer(text).writerow(
            [f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in row]
        )
    return text.getvalue().encode("utf-8-sig")
