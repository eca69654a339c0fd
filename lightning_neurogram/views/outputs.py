"""Writes records to TensorBoard's event files, or to a folder of figures."""

import io
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.proto.types_pb2 import DT_STRING

from lightning_neurogram.drawing import raster
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import warn
from lightning_neurogram.integrations.tensorboard_internals import append_event, writes_locally
from lightning_neurogram.views.records import Animation, Histogram, Record, Table

_LAST_FRAME_MS = 2000


def image_bytes(content: Sheet | Animation) -> bytes:
    """Encodes a sheet as PNG, or an animation as GIF."""
    if isinstance(content, Animation):
        durations = [content.milliseconds] * (len(content.frames) - 1) + [_LAST_FRAME_MS]
        return raster.gif(map(raster.paint, content.frames), durations)
    return raster.png(raster.paint(content))


class EventOutput:
    """Writes records through an `EventFileWriter`.

    Images go in as PNG or GIF bytes. `add_image` would take an array and encode it again.

    Args:
        is_shared: The user's logger writes to the same file. If a write then fails, as on a full disk, this warns once
            and writes nothing more instead of raising.
    """

    def __init__(self, writer: Any, is_shared: bool = False) -> None:
        self.writer, self._is_shared, self._is_full = writer, is_shared, False

    def __call__(self, tag: str, record: Record) -> None:
        if self._is_full:
            return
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
        event = Event(wall_time=time.time(), step=record.step, summary=Summary(value=[value]))
        # Each write to an object store is slow, so small records wait in the writer's queue.
        if not value.HasField("image") and not writes_locally(self.writer):
            self.writer.add_event(event)
            return
        try:
            append_event(self.writer, event.SerializeToString())
        except OSError as error:
            if not self._is_shared:
                raise
            self._is_full = True
            warn(f"Neurogram logs nothing more to TensorBoard: {error}. `neurogram render` can draw the run later.")


class FigureOutput:
    """Writes each picture in each format, animations as GIF and tables as CSV."""

    def __init__(self, folder: Path, formats: Sequence[str]) -> None:
        self.folder, self.formats = folder, formats
        self.written: list[Path] = []

    def __call__(self, tag: str, record: Record) -> None:
        content, stem = record.content, f"{re.sub('^neurogram.(0_)?', '', tag)}-step{record.step}"
        if isinstance(content, Animation):
            self._write(f"{stem}.gif", image_bytes(content))
        elif isinstance(content, Table):
            self._write(f"{stem}.csv", content.csv())
        elif isinstance(content, Sheet):
            for suffix in self.formats:
                self._write(f"{stem}.{suffix}", _encoded_figure(content, suffix))

    def _write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.written.append(path)


def _encoded_figure(sheet: Sheet, suffix: str) -> bytes:
    if suffix == "png":
        return image_bytes(sheet.enlarged(2))
    from lightning_neurogram.drawing.vector import encoded, figure_of

    return encoded(figure_of(sheet), suffix)
