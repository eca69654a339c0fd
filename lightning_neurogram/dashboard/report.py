"""The tab's page and one run's numbers as a single HTML file, which works offline."""

import base64
import html
import json
import posixpath
import re
from functools import lru_cache
from typing import Any

from lightning_neurogram.dashboard.plugin import STATIC
from lightning_neurogram.dashboard.routes import answer
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.run import Run
from lightning_neurogram.views.arrangement import evenly_spaced

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline' data:; \
style-src 'unsafe-inline'; img-src data: blob:">
<title>Neurogram: {title}</title>
<style>{styles}</style>
<script type="importmap">{modules}</script>
<script type="application/jsonl" id="stored">{answers}</script>
<body><script type="module">import {{ render }} from "neurogram/index.js"; render();</script></body>
</html>
"""


class _CachingRun(Run):
    """A run that caches whole snapshots, because a report asks for every layer of each in turn."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.folder)
        self._whole = lru_cache(4)(lambda step: Run.snapshot(self, step, maps=False))

    def snapshot(self, step: int | None = None, maps: bool = True, only: str | None = None) -> Snapshot:
        return super().snapshot(None, maps, only) if step is None else self._whole(step)


class _Answers:
    """Collects the JSON answers that a report embeds. Identical answers are stored once.

    Attributes:
        places: By route and query, the number of the answer.
        texts: The distinct answers, each with its number.
        size: Their total length.
    """

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._name = _CachingRun(run), name
        self.places: dict[str, int] = {}
        self.texts: dict[str, int] = {}
        self.size = 0

    def ask(self, route: str, **query: str) -> Any:
        payload = answer(route, {"run": self._name, **query}, lambda name: self._run, [self._name], shows_folder=False)
        return self.add(payload, route, self._name, *query.values())

    def add(self, payload: Any, *key: str) -> Any:
        text = json.dumps(payload)
        self.size += len(text) * (text not in self.texts)
        self.places["\n".join(key)] = self.texts.setdefault(text, len(self.texts))
        return payload


def report(run: Run, megabytes: float = 64) -> str:
    """Returns the HTML of a report on the run.

    If the run is too large for `megabytes`, the report has fewer snapshots and says so. It always has the first and the
    last.
    """
    if not megabytes > 0:
        raise NeurogramError(f"megabytes must be above 0, not {megabytes}.")
    name = f"{run.folder.parent.parent.name}/{run.folder.name}"
    answers = _Answers(run, name)
    outline, revision = answers.ask("outline"), answers.ask("revision")
    for route in ("trend", "pruning", "examples"):
        answers.ask(route)
    for grouping in outline["groupings"]:
        for layer in outline["layers"]:
            answers.ask("geometry", layer=layer, grouping=grouping)
        if INPUT in outline["layers"]:
            answers.ask("inputs", grouping=grouping)

    def add_step(step: int) -> None:
        answers.ask("health", groups=" ".join(map(str, outline["smallMaps"]["groups"])), step=str(step))
        for layer in outline["layers"]:
            for grouping in outline["groupings"]:
                answers.ask("frame", layer=layer, grouping=grouping, step=str(step))
            if outline["hasTraining"]:
                answers.ask("training", layer=layer, step=str(step))

    fixed, steps = answers.size, revision["steps"]
    add_step(steps[-1])
    shown = evenly_spaced(steps, int(min(max((megabytes * MEGABYTE - fixed) / (answers.size - fixed), 2), len(steps))))
    for step in with_progress(shown[:-1], "reading the run"):
        add_step(step)
    thinned = f"To stay small, this report shows {len(shown)} of the run's {len(steps)} snapshots."
    answers.add({"runs": [name], "newest": name, "problems": [thinned] * (len(shown) < len(steps))}, "runs")
    answers.add(revision | {"steps": shown, "versions": shown}, "revision", name)
    styles = "".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.rglob("*.css")))
    stored = _in_script(json.dumps(answers.places) + "\n" + "\n".join(answers.texts))
    modules = _in_script(json.dumps({"imports": _modules()}))
    return _PAGE.format(title=html.escape(name), styles=styles, modules=modules, answers=stored)


def in_notebook(run: Run) -> str:
    """Returns a smaller report in an iframe, for a notebook to show."""
    page = html.escape(report(run, megabytes=16))
    return f'<iframe srcdoc="{page}" title="Neurogram" style="width: 100%; height: 760px; border: 0"></iframe>'


def _modules() -> dict[str, str]:
    """The page's modules as data URLs, by name. A data URL has no folder, so relative imports become those names."""
    modules = {}
    for path in STATIC.rglob("*.js"):
        name = f"neurogram/{path.relative_to(STATIC).as_posix()}"
        source = re.sub(
            r'(?<=from ")\.\.?/[^"]+',
            lambda match, name=name: posixpath.normpath(posixpath.join(posixpath.dirname(name), match[0])),  # type: ignore[misc]
            path.read_text(encoding="utf-8"),
        )
        modules[name] = f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"
    return modules


def _in_script(json_text: str) -> str:
    """Escapes JSON so that no text in it can end a script element."""
    return json_text.replace("<", "\\u003c")
