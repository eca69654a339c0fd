"""The names of a run's files, and access to them on any file system that fsspec supports."""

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

RUNS = "neurogram"  # The subfolder of a log folder that holds its runs.
MANIFEST, INFO = "run.json", "info.json"
PRUNING, CANDIDATES = "pruning.json", "pruning-candidates.csv"
EXAMPLES, EXAMPLES_CSV = "examples.npz", "examples.csv"
SNAPSHOT, MAPS, RESUMED = "step", "maps", "resumed"  # Prefixes of names that end in a step.
_ZIP_END_BYTES = 22  # The length of the record that ends a zip file. It begins with "PK".


class Damaged(NeurogramError):
    """A file is missing, truncated or corrupt."""


@contextmanager
def warn_if_damaged() -> Iterator[None]:
    """Ends the block with a warning if it reads a damaged file, so that the rest of the run stays usable."""
    try:
        yield
    except Damaged as error:
        warn(f"{error} It is passed over.")


@dataclass(frozen=True)
class Manifest:
    """The content of run.json.

    TensorBoard cannot replace what it has stored, so the two counts go into the tags of pictures that are drawn again.

    Attributes:
        id: Identifies the run in checkpoints. It stays the same when the run is resumed, moved or copied.
        views: How the run is drawn.
        rewinds: How often the run was resumed from a step before its latest snapshot.
        final_views: How often its final view has been drawn.
        format: The version of the stored format.
    """

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    views: Views = field(default_factory=Views)
    rewinds: int = 0
    final_views: int = 0
    format: int = FORMAT


class Folder:
    """A path on an fsspec file system: a run's own folder, or a log folder that holds runs."""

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
        return self.has(MANIFEST) or bool(self.steps())

    def has(self, name: str) -> bool:
        """Whether the entry is there now. Unlike a listing, this takes no longer in a run of many snapshots."""
        self.fs.invalidate_cache(self.path)
        return bool(self.fs.exists(f"{self.path}/{name}"))

    def sizes(self) -> dict[str, int]:
        """Returns the size in bytes of each entry, by name."""
        return {name: entry["size"] for name, entry in self._entries().items()}

    def versions(self) -> dict[str, int]:
        """Returns a number for each entry that changes when it is rewritten: a hash of its size, time or ETag."""
        return {name: zlib.crc32(ascii(entry).encode()) for name, entry in self._entries().items()}

    def folders(self) -> list[Self]:
        return [self / name for name, entry in sorted(self._entries().items()) if entry["type"] == "directory"]

    def _entries(self) -> dict[str, Any]:
        """Lists the folder, bypassing fsspec's cache. A missing folder has no entries."""
        self.fs.invalidate_cache(self.path)
        entries = self.fs.ls(self.path, detail=True) if self.fs.isdir(self.path) else []
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry for entry in entries}

    def steps(self, kind: str = SNAPSHOT, sizes: dict[str, int] | None = None) -> dict[int, int]:
        """Returns the size in bytes of each file of a `kind`, by rising step.

        A caller that has the result of `sizes()` can pass it, which saves listing the folder again.
        """
        sizes = self.sizes() if sizes is None else sizes
        matches = ((re.fullmatch(rf"{kind}-(\d{{9,}})\.npz", name), size) for name, size in sizes.items())
        return dict(sorted((int(match[1]), size) for match, size in matches if match))

    def runs(self) -> dict[str, Self]:
        """Returns the newest run of each name in this log folder."""
        return {name: folder for _, name, folder in self.numbered_runs() if folder.is_run()}

    def numbered_runs(self) -> list[tuple[int, str, Self]]:
        """Returns the number, name and folder of each run in this log folder, by rising number.

        The first run of a name is in the folder `name`, and later ones are in `name.2`, `name.3` and so on.
        """
        matches = filter(None, (re.fullmatch(r"([^.]+)(?:\.(\d+))?", name) for name in (self / RUNS).sizes()))
        numbered = sorted((int(match[2] or 1), match[1], match[0]) for match in matches)
        return [(number, name, self / RUNS / entry) for number, name, entry in numbered]

    def truncated_steps(self) -> list[int]:
        """Returns the steps whose files lack the record that ends a zip file. Only their last bytes are read."""
        sizes = {step: size for step, size in self.steps().items() if size >= _ZIP_END_BYTES}
        paths, ends = [f"{self.path}/{file_name(step)}" for step in sizes], list(sizes.values())
        tails = self.fs.cat_ranges(paths, [end - _ZIP_END_BYTES for end in ends], ends) if sizes else []
        whole = {
            step for step, tail in zip(sizes, tails, strict=True) if isinstance(tail, Exception) or tail[:2] == b"PK"
        }
        return [step for step in self.steps() if step not in whole]

    def manifest(self) -> Manifest:
        """Reads run.json, ignoring unknown keys. If it is damaged, warns and returns defaults with an empty id."""

        def parse(file: IO[bytes]) -> Manifest:
            stored = json.load(file)
            check_format(stored)
            views = _known_fields(Views, stored["views"])
            # The first release stored whatever it was given for a flag, and went by its truth.
            views |= {
                one.name: bool(views[one.name]) for one in fields(Views) if one.type is bool and one.name in views
            }
            return Manifest(**_known_fields(Manifest, stored | {"views": Views(**views)}))

        try:
            return self.read(MANIFEST, parse)
        except Damaged as error:
            if isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError):
                raise  # An I/O error, as on a network, does not mean that the file is damaged.
            warn(f"{error} The run is read with the default views.")
            return Manifest(id="", final_views=1)  # In case the first final view's tags are in use.

    def info(self) -> RunInfo | None:
        """Reads info.json. A run of format 1 has none."""
        return (
            self.read(INFO, lambda file: RunInfo(**_known_fields(RunInfo, json.load(file)))) if self.has(INFO) else None
        )

    def write_manifest(self, manifest: Manifest) -> None:
        self.write(MANIFEST, json.dumps(asdict(manifest), indent=2).encode())

    def read(self, name: str, parse: Callable[[IO[bytes]], T]) -> T:
        """Returns what `parse` makes of the open file. Any failure but a NeurogramError is raised as `Damaged`."""
        self.fs.invalidate_cache(self.path)  # S3 refuses to read a file that has changed since it was listed.
        try:
            with self.fs.open(f"{self.path}/{name}", "rb") as file:
                return parse(file)
        except NeurogramError as error:
            raise NeurogramError(f"Cannot read {self.url}/{name}: {error}.") from error
        except Exception as error:
            raise Damaged(f"Cannot read {self.url}/{name}: it is missing or damaged ({error!r}).") from error

    def write(self, name: str, content: bytes) -> None:
        """Writes atomically, so that readers and a crash never leave or see half a file."""
        path, partial = f"{self.path}/{name}", f"{self.path}/.partial"
        if self.fs.async_impl or "memory" in self.fs.protocol:  # Writes to an object store are atomic already.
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
        """Creates an empty file, or returns False if it exists. On a local disk, only one process can succeed."""
        if self.has(name):
            return False
        try:
            self.fs.open(f"{self.path}/{name}", "xb" if "file" in self.fs.protocol else "wb").close()
        except FileExistsError:
            return False
        return True

    def remove(self, name: str) -> None:
        self.fs.rm_file(f"{self.path}/{name}")


def _known_fields(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {one.name: stored[one.name] for one in fields(kind) if one.name in stored}


def file_name(step: int, kind: str = SNAPSHOT) -> str:
    return f"{kind}-{step:09d}.npz"
