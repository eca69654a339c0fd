"""The tab's page and one run's numbers as a single HTML file, which works offline."""

import base64
import html
import json
import posixpath
import re
from collections.abc import Iterator

import numpy as np

from lightning_neurogram.dashboard import payloads
from lightning_neurogram.dashboard.plugin import STATIC
from lightning_neurogram.options import MEGABYTE
from lightning_neurogram.progress import with_progress
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.storage.run import Run

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline' data:; \
style-src 'unsafe-inline'; img-src data: blob:">
<title>Neurogram: {title}</title>
<style>{styles}</style>
<script type="importmap">{modules}</script>
<script type="application/json" id="stored">{answers}</script>
<body><script type="module">import {{ render }} from "neurogram/index.js"; render();</script></body>
</html>
"""


def report(run: Run, megabytes: float = 64) -> str:
    """A run too large for `megabytes` keeps fewer snapshots, but always its first and last, and the page says so."""
    name, overview = f"{run.folder.parent.parent.name}/{run.folder.name}", payloads.overview(run)
    pairs = [(layer, grouping) for layer in overview["layers"] for grouping in overview["groupings"]]

    last = {pair: payloads.frame(run, *pair, run.steps[-1]) for pair in pairs}
    count = int(np.clip(megabytes * MEGABYTE // len(json.dumps(list(last.values()))), 2, None))
    shown = {run.steps[place] for place in np.linspace(0, len(run) - 1, min(count, len(run))).round().astype(int)}
    answers: dict[str, object] = {}
    for step, frames in _frames(run, pairs, shown):
        answers |= {_key("frame", name, *pair, str(step)): frame for pair, frame in frames.items()}
    steps = [step for step in run.steps if step in shown]
    answers |= {_key("geometry", name, *pair): payloads.geometry(run, *pair) for pair in pairs}
    thinned = [f"To stay small, this report shows {len(steps)} of the run's {len(run)} snapshots."] * (
        len(steps) < len(run)
    )
    answers[_key("runs")] = {"runs": [name], "problems": thinned}
    answers[_key("overview", name)] = overview | {"steps": steps}
    styles = "".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.rglob("*.css")))
    return _PAGE.format(
        title=html.escape(name), styles=styles, modules=_in_script({"imports": _modules()}), answers=_in_script(answers)
    )


def in_notebook(run: Run) -> str:
    page = html.escape(report(run, megabytes=16))
    return f'<iframe srcdoc="{page}" title="Neurogram" style="width: 100%; height: 760px; border: 0"></iframe>'


def _frames(run: Run, pairs: list[tuple[str, str]], shown: set[int]) -> Iterator[tuple[int, dict]]:
    """What `payloads.frame` gives at each shown step, from one pass over the run."""
    latest: dict[tuple[str, str], Snapshot] = {}
    rule = run.manifest.views.overconfidence
    for snapshot in with_progress(run.snapshots(run.steps), "reading the run"):
        profiles = snapshot.profiles
        latest = {pair: earlier for pair, earlier in latest.items() if pair[0] in profiles}
        latest |= {pair: snapshot for pair in pairs if pair[0] in profiles and pair[1] in profiles.groupings}
        if snapshot.step in shown:
            frames = {(a, b): payloads.frame_of(one, one.profiles.by(b)[a], rule) for (a, b), one in latest.items()}
            yield snapshot.step, dict.fromkeys(pairs) | frames


def _key(*parts: str) -> str:
    return "\n".join(parts)


def _modules() -> dict[str, str]:
    """Each module as a data URL. Those have no folder, so relative imports become names in the import map."""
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


def _in_script(value: object) -> str:
    return json.dumps(value).replace("<", "\\u003c")
