"""Records, which views yield and outputs write, and their TensorBoard tags."""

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
    """Values in [0, 1], to be logged as a histogram."""

    values: np.ndarray


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    code: str = ""  # Python to show under the caption.

    def csv(self) -> bytes:
        return csv_bytes(self.header, self.rows)

    def markdown(self) -> str:
        """A wide table becomes a list for each row, since TensorBoard would squeeze it until its numbers break."""
        widths = [max(len(str(cell)) + 3 for cell in column) for column in zip(self.header, *self.rows, strict=True)]
        head = _escaped(self.caption) + ("\n\n" + textwrap.indent(self.code, "    ") if self.code else "")
        if sum(widths) > _WIDEST_TABLE:
            return "\n\n".join([head, *map(self._as_list, self.rows)])
        lines = [self.header, None, *self.rows] if self.rows else []
        cells = [["---"] * len(self.header) if line is None else map(_escaped, line) for line in lines]
        return "\n".join([head, "", *(f"| {' | '.join(line)} |" for line in cells)])

    def _as_list(self, row: Sequence[object]) -> str:
        first, *rest = (
            f"{_escaped(name)}: {_escaped(cell)}" for name, cell in zip(self.header, row, strict=True) if cell != ""
        )
        return "\n".join([f"**{first}**", "", *(f"- {line}" for line in rest)])


@dataclass(frozen=True)
class Record:
    """One thing to log. `path` starts with a section, such as "topomaps", and becomes the tag or the file name."""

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
    """Makes a name safe as one part of a tag or a path, by percent-encoding slashes and other special characters."""
    return re.sub(r"^\.|[^\w.#-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name) or "_"


def _escaped(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#!$~\r\n]", lambda match: f"&#{ord(match[0])};", str(value))
