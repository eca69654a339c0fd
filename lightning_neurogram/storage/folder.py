"""The files of one run, on any file system that fsspec reaches."""

import copy
import json
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from typing import IO, Any, Self, TypeVar

import fsspec

from lightning_neurogram.errors import NeurogramError, warn
from lightning_neurogram.options import Views
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.storage.snapshot import FORMAT, check_format

T = TypeVar("T")

RUNS = "neurogram"
MANIFEST, INFO = "run.json", "info.json"
PRUNING, CANDIDATES = "pruning.json", "pruning-candidates.csv"
EXAMPLES, EXAMPLES_CSV = "examples.npz", "examples.csv"
SNAPSHOT, MAPS, RESUMED = "step", "maps", "resumed"
_ZIP_END_BYTES = 22


class Damaged(NeurogramError):
    """A file that is cut short, altered or gone."""


@contextmanager
def warn_if_damaged() -> Iterator[None]:
    """Ends the block with a warning if it reads a damaged file, so that the rest of the run stays usable."""
    try:
        yield
    except Damaged as error:
        warn(f"{error} It is passed over.")


@dataclass(frozen=True)
class Manifest:
    """`id` follows a run through resuming. The counts give a view that is drawn again a tag of its own."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    views: Views = field(default_factory=Views)
    rewinds: int = 0
    final_views: int = 0
    format: int = FORMAT


class Folder:
    def __init__(self, url: str | PathLike[str]) -> None:
        self.fs, path = fsspec.url_to_fs(str(url))
        self.path = path.rstrip("/")

    @property
    def url(self) -> str:
        return str(self.path if "file" in self.fs.protocol else self.fs.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return self._at(self.path.rpartition("/")[0])

    def __fspath__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return self._at(f"{self.path}/{name}")

    def _at(self, path: str) -> Self:
        folder = copy.copy(self)
        folder.path = path
        return folder

    def is_run(self) -> bool:
        return bool(self.fs.exists(f"{self.path}/{MANIFEST}") or self.steps())

    def sizes(self) -> dict[str, int]:
        """The bytes of each entry, by name."""
        return {name: entry["size"] for name, entry in self._entries().items()}

    def versions(self) -> dict[str, int]:
        """By name, a number that changes when the file is written again, from its size, time or tag."""
        return {name: zlib.crc32(ascii(entry).encode()) for name, entry in self._entries().items()}

    def folders(self) -> list[Self]:
        return [self / name for name, entry in sorted(self._entries().items()) if entry["type"] == "directory"]

    def _entries(self) -> dict[str, Any]:
        """Nothing, if the folder is not there."""
        self.fs.invalidate_cache(self.path)
        entries = self.fs.ls(self.path, detail=True) if self.fs.isdir(self.path) else []
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry for entry in entries}

    def steps(self, kind: str = SNAPSHOT, sizes: dict[str, int] | None = None) -> dict[int, int]:
        """The bytes of each snapshot (or file of feature maps), by rising step. `sizes` saves listing the folder."""
        sizes = self.sizes() if sizes is None else sizes
        matches = ((re.fullmatch(rf"{kind}-(\d{{9,}})\.npz", name), size) for name, size in sizes.items())
        return dict(sorted((int(match[1]), size) for match, size in matches if match))

    def runs(self) -> dict[str, Self]:
        """In a log folder, the newest run of each name. A name's later runs are `name.2`, `name.3`, ..."""
        matches = filter(None, (re.fullmatch(r"([^.]+)(?:\.(\d+))?", name) for name in (self / RUNS).sizes()))
        numbered = sorted((int(match[2] or 1), match[1], match[0]) for match in matches)
        return {name: self / RUNS / entry for _, name, entry in numbered if (self / RUNS / entry).is_run()}

    def truncated_steps(self) -> list[int]:
        """The snapshots that lack the record with which a zip file ends."""
        sizes = {step: size for step, size in self.steps().items() if size >= _ZIP_END_BYTES}
        paths, ends = [f"{self.path}/{file_name(step)}" for step in sizes], list(sizes.values())
        tails = self.fs.cat_ranges(paths, [end - _ZIP_END_BYTES for end in ends], ends) if sizes else []
        whole = {
            step for step, tail in zip(sizes, tails, strict=True) if isinstance(tail, Exception) or tail[:2] == b"PK"
        }
        return [step for step in self.steps() if step not in whole]

    def manifest(self) -> Manifest:
        """Keys that this version does not know are ignored. A damaged one gives the defaults, with no id."""

        def parse(file: IO[bytes]) -> Manifest:
            stored = json.load(file)
            check_format(stored)
            return Manifest(**_known(Manifest, stored | {"views": Views(**_known(Views, stored["views"]))}))

        try:
            return self.read(MANIFEST, parse)
        except Damaged as error:
            if isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError):
                raise  # It may be whole, and only out of reach.
            warn(f"{error} The run is read with the default views.")
            return Manifest(id="", final_views=1)  # It may have had one, whose tags are taken.

    def info(self) -> RunInfo | None:
        """None for a run of format 1."""
        return (
            self.read(INFO, lambda file: RunInfo(**_known(RunInfo, json.load(file)))) if INFO in self.sizes() else None
        )

    def write_manifest(self, manifest: Manifest) -> None:
        self.write(MANIFEST, json.dumps(asdict(manifest), indent=2).encode())

    def read(self, name: str, parse: Callable[[IO[bytes]], T]) -> T:
        self.fs.invalidate_cache(self.path)  # S3 refuses to read a file that has changed since it was listed.
        try:
            with self.fs.open(f"{self.path}/{name}", "rb") as file:
                return parse(file)
        except NeurogramError as error:
            raise NeurogramError(f"Cannot read {self.url}/{name}: {error}.") from error
        except Exception as error:
            raise Damaged(f"Cannot read {self.url}/{name}: it is missing or damaged ({error!r}).") from error

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        path, partial = f"{self.path}/{name}", f"{self.path}/.partial"
        if self.fs.async_impl or "memory" in self.fs.protocol:  # An object store shows nothing but whole objects.
            self.fs.pipe_file(path, content)
            return
        try:
            self.fs.pipe_file(partial, content)
            (os.replace if "file" in self.fs.protocol else self.fs.mv)(partial, path)
        except OSError:
            with suppress(OSError):  # On a full disk, leave the room to the user's checkpoints.
                self.fs.rm_file(partial)
            raise

    def claim(self, name: str) -> bool:
        """Make an empty file; false if it is there already. On a local disk, only one of two processes succeeds."""
        if name in self.sizes():
            return False
        try:
            self.fs.open(f"{self.path}/{name}", "xb" if "file" in self.fs.protocol else "wb").close()
        except FileExistsError:
            return False
        return True

    def remove(self, name: str) -> None:
        self.fs.rm_file(f"{self.path}/{name}")


def _known(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {one.name: stored[one.name] for one in fields(kind) if one.name in stored}


def file_name(step: int, kind: str = SNAPSHOT) -> str:
    return f"{kind}-{step:09d}.npz"
