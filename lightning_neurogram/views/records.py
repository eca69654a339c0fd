"""What views hand to outputs."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.results.spreadsheet import csv_bytes

OVERVIEW = "overview"
_WIDEST_TABLE = 80  # In characters.


@dataclass(frozen=True)
class Animation:
    frames: Sequence[Sheet]
    milliseconds: int = 250


@dataclass(frozen=True, eq=False)
class Histogram:
    """Of values in [0, 1]."""

    values: np.ndarray


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    code: str = ""  # Stands under the caption.

    def csv(self) -> bytes:
        return csv_bytes(self.header, self.rows)

    def markdown(self) -> str:
        """TensorBoard squeezes a wide table until its numbers break in two, so such rows become lists."""
        widths = [max(len(str(cell)) + 3 for cell in column) for column in zip(self.header, *self.rows, strict=True)]
        head = _as_text(self.caption) + ("\n\n" + textwrap.indent(self.code, "    ") if self.code else "")
        if sum(widths) > _WIDEST_TABLE:
            return "\n\n".join([head, *map(self._as_list, self.rows)])
        lines = [self.header, None, *self.rows] if self.rows else []
        cells = [["---"] * len(self.header) if line is None else map(_as_text, line) for line in lines]
        return "\n".join([head, "", *(f"| {' | '.join(line)} |" for line in cells)])

    def _as_list(self, row: Sequence[object]) -> str:
        first, *rest = (
            f"{_as_text(name)}: {_as_text(cell)}" for name, cell in zip(self.header, row, strict=True) if cell != ""
        )
        return "\n".join([f"**{first}**", "", *(f"- {line}" for line in rest)])


@dataclass(frozen=True)
class Record:
    """`path` is a section, such as "topomaps", and then the names that lead to the record within it."""

    path: tuple[str, ...]
    step: int
    content: Sheet | Animation | Histogram | Table | float

    def tag(self, prefix: Sequence[str] = ()) -> str:
        return tag_for(self.path, prefix)


Output = Callable[[str, Record], None]  # Takes a tag and its record.


def tag_for(path: Sequence[str], prefix: Sequence[str]) -> str:
    section, *names = path
    # TensorBoard's Images tab sorts "/" and "_" alike, and a digit before a letter.
    start = f"neurogram/0_{section}" if section == OVERVIEW else f"neurogram_{section}"
    return "/".join([start, *map(safe_name, (*prefix, *names))])


def safe_name(name: str) -> str:
    """One part of a tag or a path. Whatever could mean more than text there is percent-encoded."""
    return re.sub(r"^\.|[^\w.#-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name) or "_"


def _as_text(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#!$~\r\n]", lambda match: f"&#{ord(match[0])};", str(value))
