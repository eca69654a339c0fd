"""The payloads about a run as a whole: what it contains, its findings and scores, and its layers over time."""

from dataclasses import asdict

import numpy as np

from lightning_neurogram.analysis.regions import REGION_THRESHOLD
from lightning_neurogram.dashboard.payloads.common import Contents, Json, coarse, latest, newest, steps_back_from
from lightning_neurogram.drawing import palette
from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.results import fading
from lightning_neurogram.results.finding import Finding
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.results.spreadsheet import FORMULA_STARTS
from lightning_neurogram.storage.folder import EXAMPLES, file_name
from lightning_neurogram.storage.run import Run, read_outlines
from lightning_neurogram.views import health as words
from lightning_neurogram.views.arrangement import MOST_LAYERS, evenly_spaced
from lightning_neurogram.views.labels import without_common_prefix
from lightning_neurogram.views.layers import LayersBySteps
from lightning_neurogram.views.pointers import pointer_for
from lightning_neurogram.views.snippets import template

_MOST_BARS = 12
_STEPS_TO_LOOK_AT = 40
_HEADROOM = 4  # Small maps are drawn with the newest colour limit, which may be above that of their own step.

# The constants that the page needs in order to draw as Python does.
RULES = {
    "light": palette.LIGHT,
    "dark": palette.DARK,
    "lines": [["#{:02x}{:02x}{:02x}".format(*one) for one in palette.line_colours(count)] for count in range(13)],
    "deepestTile": palette.DEEPEST_TILE,
    "fading": {"errors": fading.ERRORS, "strengths": fading.STRENGTHS},
    "region": REGION_THRESHOLD,
    "formulaStarts": FORMULA_STARTS,
}


def revision(run: Run) -> Json:
    """The versions of the run's files, which the page polls. A step's payloads change only when its version does."""
    versions = run.folder.versions()
    steps = [step for step in run.steps if file_name(step) in versions]
    return {
        "history": f"{run.manifest.id}/{run.manifest.rewinds}",
        "steps": steps,
        "versions": [versions[file_name(step)] for step in steps],
        "examples": versions.get(EXAMPLES),
        "files": sum(version for name, version in versions.items() if not name.startswith(".")),
    }


def outline(run: Run) -> Json:
    """What the run contains, and what the page needs for all steps."""
    last, info = newest(run), run.info
    profiles, small = last.profiles, evenly_spaced(list(last.profiles.hidden), MOST_LAYERS)
    return {
        "newest": run.steps[-1],
        "rules": RULES,
        "layers": list(profiles),
        "groupings": profiles.groupings,
        "smallMaps": {
            "layers": small,
            "names": without_common_prefix(small),
            "groups": words.groups_for_small_maps(profiles),
        },
        "reading": words.how_it_was_read(info),
        "python": {name: template(name, info or _guessed_info(profiles)) for name in ("explain", "plot_examples")},
        "hasEnded": info is None or info.has_ended,
        "hasTraining": _has_training(run, last.step),
        "damaged": run.damaged_steps,
    }


def health(run: Run, step: int, groups: list[int]) -> Json:
    """The findings, scores and small maps of `groups`, at the last snapshot up to `step` that was checked."""
    snapshot = latest(run, step, Contents(findings=True)) or latest(run, step, Contents())
    if snapshot is None:
        return {"found": None, "damaged": run.damaged_steps}
    profiles, small = snapshot.profiles, {}
    has_the_groups = max(groups, default=0) < len(profiles.groups)  # An earlier snapshot may have had fewer.
    for name in evenly_spaced(list(profiles.hidden), MOST_LAYERS) if has_the_groups else ():
        layer = profiles[name]
        strengths = np.where(layer.table.filled, layer.strength, 0)[groups].round(3).tolist()
        values = layer.values[groups]
        small[name] = {"strengths": strengths, **coarse(values, _HEADROOM * colour_limit(values))}
    has_training = bool(profiles.findings) and _has_training(run, snapshot.step)
    found = {
        "step": snapshot.step,
        "verdict": words.verdict(profiles.findings),
        "scores": words.scores_in_words(profiles, run.info),
        "rankings": list(map(asdict, words.rankings(profiles, _MOST_BARS))),
        "findings": [_finding(one, profiles, has_training) for one in profiles.findings or ()],
        "smallMaps": small,
    }
    return {"found": found, "damaged": run.damaged_steps}


def trend(run: Run) -> Json | None:
    """The tables of layers by steps. None if the layers were never measured."""
    steps = sorted({*run.steps[:10], *evenly_spaced(run.steps, _STEPS_TO_LOOK_AT)})
    if (by_steps := LayersBySteps.of([one.point for one in read_outlines(run, steps)])) is None:
        return None
    return {
        "layers": by_steps.layers,
        "names": by_steps.row_names,
        "footnote": by_steps.footnote,
        "steps": [point.step for point in by_steps.points],
        "tables": [
            {"heading": table.heading, "shades": table.shades.round(3).tolist(), "texts": table.texts}
            for table in by_steps.tables
        ],
    }


def _finding(finding: Finding, profiles: Profiles, has_training: bool) -> Json:
    shown = ("kind", "message", "evidence", "advice", "severity", "examples", "symptoms", "units")
    return {name: getattr(finding, name) for name in shown} | {
        "place": finding.place and asdict(finding.place),
        "pointer": asdict(pointer_for(finding, profiles, has_training)),
    }


def _has_training(run: Run, step: int) -> bool:
    recent = steps_back_from(run, step)[:_STEPS_TO_LOOK_AT]
    return run.manifest.format > 1 and any(one.training_layers for one in read_outlines(run, recent))


def _guessed_info(profiles: Profiles) -> RunInfo:
    """A run of format 1 did not store its task. If its input is a spectrogram, the task was `Frames`."""
    if any(layer.spectrogram for layer in profiles.values()):
        return RunInfo(task="Frames()", task_import="from lightning_neurogram import Frames")
    return RunInfo()
