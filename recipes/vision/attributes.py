"""Reads a CSV of image attributes in FairFace's layout, as spreadsheets save it."""

import csv
import io
import os
import unicodedata
from functools import cache
from pathlib import Path

from lightning_neurogram import NeurogramError

_FILE = "file"
_SEPARATORS = ",;\t|"
_MISSING = {"", "n/a", "#n/a"}


def read_attributes(table: Path, images: Path) -> tuple[list[Path], dict[str, list[str]]]:
    """The images that the table names and, by column, their values: in lower case, and empty where one is missing."""
    header, rows = _parse(table)
    columns = [name for name in header if name and name != _FILE]
    if not columns or len({*columns, _FILE}) < sum(map(bool, header)):
        raise NeurogramError(f"{table} needs, beside {_FILE!r}, columns with names of their own. It has {header}.")
    records: dict[Path, tuple[int, list[str]]] = {}
    for line, cells in rows:
        if [_tidy(cell) for cell in cells] == header:
            continue
        if len(cells) < len(header) - header[::-1].index(columns[-1]) or any(map(str.strip, cells[len(header) :])):
            raise NeurogramError(f"{table}, line {line}: {len(cells)} cells, where the header has {len(header)}.")
        record = dict(zip(header, cells, strict=False))
        path = _find(images, record.get(_FILE, "").strip())
        if path is None:
            raise NeurogramError(f"{table}, line {line}: there is no image {record.get(_FILE, '')!r} in {images}.")
        values = ["" if _tidy(record[name]) in _MISSING else _tidy(record[name]) for name in columns]
        if records.setdefault(path, (line, values))[1] != values:
            raise NeurogramError(f"{table}: lines {records[path][0]} and {line} disagree about {path.name}.")
    if not records:
        raise NeurogramError(f"{table} has no rows below its header.")
    paths = sorted(records)
    return paths, {name: [records[path][1][number] for path in paths] for number, name in enumerate(columns)}


def _parse(table: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first row with a cell "file", which also tells the separator. Titles may stand above it."""
    try:
        lines = io.StringIO(table.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise NeurogramError(f'{table} is not UTF-8 ({error}). Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise NeurogramError(f"Cannot read {table}: {error.strerror}.") from error
    for start, text in enumerate(lines[:50]):
        for separator in _SEPARATORS:
            header = [_tidy(cell) for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
            if _FILE in header and len(header) > 1:
                reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
                try:
                    return header, [(start + 1 + reader.line_num, row) for row in reader if any(map(str.strip, row))]
                except csv.Error as error:
                    raise NeurogramError(f"{table}, line {start + 1 + reader.line_num}: {error}.") from error
    raise NeurogramError(f"{table} has no header row with a column {_FILE!r} and at least one attribute.")


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).split()).casefold()


def _find(folder: Path, name: str) -> Path | None:
    """As on Windows, either slash will do, and letter case does not matter unless two files differ in it alone."""
    for part in Path(name.replace("\\", "/")).parts:
        matches = [part] if (folder / part).exists() else _entries(folder).get(part.casefold(), [])
        if len(matches) != 1:
            return None
        folder /= matches[0]
    return folder if folder.is_file() else None


@cache
def _entries(folder: Path) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for name in os.listdir(folder) if folder.is_dir() else ():
        entries.setdefault(name.casefold(), []).append(name)
    return entries
