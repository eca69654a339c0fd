"""The payload of the pruning view: which units can be removed, and what that costs."""

import numpy as np

from lightning_neurogram.dashboard.payloads.common import Json, newest
from lightning_neurogram.storage.run import Run
from lightning_neurogram.views import pruning_advice as advice


def pruning(run: Run, folder: str | None) -> Json:
    """`folder` is the run's path for the Python that the page offers, or None if the page must not show it."""
    curves, info, last = run.pruning, run.info, newest(run)
    if curves is None:
        if info is None:
            reason = "the run does not say why."
        elif info.has_ended:
            reason = info.why_no_pruning or "its file cannot be read."
        else:
            reason = "that happens when a fit ends, and this one is still going or was cut off."
        return {"step": last.step, "verdict": advice.unmeasured(reason), "code": advice.line_to_measure(info, folder)}
    best, shown = curves.within(), last.profiles.hidden
    rows = [dict(zip(("name", "units", "going", "which"), row, strict=True)) for row in advice.by_layer(curves, best)]
    measured = {
        "axis": curves.measure.axis,
        "curves": {name: np.nan_to_num(line).round(6).T.tolist() for name, line in curves.lines().items()},
        "rows": rows,
        "knowsMaps": bool(curves.maps),  # Format 1 does not tell which map shows a layer's units.
        "onMaps": list(advice.on_maps(curves, best, shown).items()),
        "leftAlone": list(curves.left_alone.items()),
        "entropy": advice.entropy_verdict(curves),
        "byEntropy": list(advice.on_maps(curves, advice.entropy_candidates(curves), shown).items()),
    }
    code = advice.line_to_prune(curves, info)
    return {"step": last.step, "verdict": advice.verdict(curves), "code": code, "measured": measured}
