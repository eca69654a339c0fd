"""Finds the runs under TensorBoard's log folders. The tab can open only these."""

import os
import re
import time
from collections.abc import Iterator

from lightning_neurogram.storage.folder import RUNS, Folder, file_name
from lightning_neurogram.storage.run import DEFAULT_NAME

_DEEPEST = 8
_FRESH_SECONDS = 2


class Catalogue:
    """The runs under `--logdir` or `--logdir_spec`. The list is cached, for longer if the search is slow.

    Attributes:
        problems: A message for each log folder that could not be read.
        newest: The name of the run to open by default.
    """

    def __init__(self, logdir: str | None, logdir_spec: str | None) -> None:
        self._roots = (
            [("", logdir)] if logdir else [_name_and_path(part) for part in (logdir_spec or "").split(",") if part]
        )
        self._stale_at = 0.0
        self._runs: dict[str, Folder] = {}
        self.problems: list[str] = []
        self.newest = ""

    def runs(self) -> dict[str, Folder]:
        """The runs' folders by name, such as "version_0/fit", sorted so that "version_9" is before "version_10"."""
        if time.monotonic() > self._stale_at:
            runs: dict[str, Folder] = {}
            start, problems = time.monotonic(), []
            for name, url in self._roots:
                try:
                    runs |= dict(_runs_below(Folder(url), name))
                except (ImportError, OSError, ValueError) as error:
                    problems.append(f"Cannot read {name or 'the log folder'}: {error}")
            runs = {name: runs[name] for name in sorted(runs, key=_natural_sort_key)}
            newest = self.newest if runs.keys() == self._runs.keys() else _newest(runs)
            self._runs, self.newest, self.problems = runs, newest, problems
            self._stale_at = time.monotonic() + max(_FRESH_SECONDS, 10 * (time.monotonic() - start))
        return self._runs


def _natural_sort_key(name: str) -> list[str | int]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _newest(runs: dict[str, Folder]) -> str:
    """The name of the latest fit, or of the latest run if there is no fit.

    Among names that differ only in their numbers, the highest is the latest. Otherwise the files' times decide.
    """
    kinds = {name: re.sub(r"\.?[0-9]+", "", name) for name in runs}
    fits = [name for name, kind in kinds.items() if kind.rpartition("/")[2] == DEFAULT_NAME] or list(runs)
    last_of_kind = {kinds[name]: name for name in fits}
    return max(reversed(last_of_kind.values()), key=lambda name: _last_written(runs[name]), default="")


def _last_written(run: Folder) -> float:
    try:
        return float(run.fs.modified(f"{run.path}/{file_name(max(run.steps()))}").timestamp())
    except (NotImplementedError, OSError, ValueError):
        return 0


def _name_and_path(part: str) -> tuple[str, str]:
    """Splits `name:path`, or a path alone, into a name and a path, as TensorBoard does for --logdir_spec."""
    is_path = (
        ":" not in part or part.startswith("/") or re.match(r"[a-zA-Z][\w.]*://", part) or os.path.splitdrive(part)[0]
    )
    name, url = (part, part) if is_path else part.split(":", 1)
    return name, url


def _runs_below(root: Folder, name: str) -> Iterator[tuple[str, Folder]]:
    level, seen = [(root, [name] if name else [])], set()
    real_root = os.path.realpath(root.path)
    for _ in range(_DEEPEST):
        below = []
        for folder, parts in level:
            if "file" in root.fs.protocol:  # A link may lead out of the log folder, or round in a circle.
                real = os.path.realpath(folder.path)
                if real in seen or os.path.commonpath([real, real_root]) != real_root:
                    continue
                seen.add(real)
            if folder.is_run():
                yield "/".join(part for part in parts if part != RUNS) or ".", folder
            else:
                below += [(child, [*parts, child.name]) for child in folder.folders()]
        level = below
