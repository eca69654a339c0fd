"""The views of Sim's SCAN method: sensitivity by group and depth, and the shared space of all layers' units."""

from collections.abc import Iterator

import numpy as np

from lightning_neurogram.analysis.shared_space import SharedSpace, shared_space
from lightning_neurogram.drawing import scan
from lightning_neurogram.drawing.charts import bars, line_chart
from lightning_neurogram.drawing.map_page import MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.profiles import Profiles, UtteranceActivity
from lightning_neurogram.views.labels import at_step
from lightning_neurogram.views.records import Animation, Record

_MOST_GROUPS, _MOST_LINES = 64, 12
_QUANTILES = 100
_MOST_FRAMES = 250


def scan_views(profiles: Profiles, step: int, utterance: UtteranceActivity | None, has_all: bool) -> Iterator[Record]:
    """Yields the animation of `utterance` if there is one, and the other views only if `has_all`."""
    if profiles.table.filled.sum() < 2 or not profiles.hidden or not (has_all or utterance):
        return
    space = shared_space(profiles, "disc")  # t-SNE would take a minute for a few thousand units.
    if utterance is not None:
        yield Record(("shared_space", "utterance"), step, utterance_animation(space, utterance))
    if not has_all:
        return
    yield Record(("sensitivity", "network"), step, network_sensitivity(profiles, step))
    yield Record(("sensitivity", "activity_distribution"), step, activity_distribution(profiles, step))
    if len(space.layers) > 1:
        yield Record(("sensitivity", "by_depth"), step, sensitivity_by_depth(profiles, step))
    for kind in SPACE_KINDS if len(space.layers) > 1 else SPACE_KINDS[:2]:
        yield Record(("shared_space", kind), step, space_picture(space, kind, step))


def network_sensitivity(profiles: Profiles, step: int | None = None) -> Sheet:
    groups = _extremes(profiles, profiles.network_sensitivity, _MOST_GROUPS)
    names = [profiles.groups[group] for group in groups]
    subtitle = f"each group's mean share of a unit's activity{_how_many(profiles, groups)}"
    return bars("Sensitivity", at_step(step), subtitle, names, profiles.network_sensitivity[groups])


def sensitivity_by_depth(profiles: Profiles, step: int | None = None) -> Sheet:
    """Draws the groups whose sensitivity rises most with depth, and those whose sensitivity falls most."""
    by_layer = profiles.layer_sensitivity
    groups = _extremes(profiles, by_layer[-1] - by_layer[0], _MOST_LINES)
    lines = {profiles.groups[group]: (np.arange(len(by_layer)), by_layer[:, group]) for group in groups}
    labels = ("rising most first" + _how_many(profiles, groups), "sensitivity")
    return line_chart("Sensitivity by depth", at_step(step), lines, labels, x_names=list(profiles.hidden))


def activity_distribution(profiles: Profiles, step: int | None = None) -> Sheet:
    groups, levels = _extremes(profiles, profiles.network_sensitivity, _MOST_GROUPS), np.linspace(0, 1, _QUANTILES)
    columns = [np.quantile(layer.sensitivity[groups], levels, axis=1).T for layer in profiles.hidden.values()]
    return scan.distribution_profiles(at_step(step), [profiles.groups[group] for group in groups], np.stack(columns, 2))


SPACE_KINDS = ("regions", "entropy", "layers")


def space_picture(space: SharedSpace, kind: str, step: int | None = None) -> Sheet:
    if kind == "regions":
        return scan.regions(at_step(step), space.points, space.sensitivity, space.groups)
    if kind == "entropy":
        return scan.entropy_scatter(at_step(step), space.points, space.entropy)
    return scan.projections(at_step(step), space.by_layer())


def utterance_animation(space: SharedSpace, activity: UtteranceActivity) -> Animation:
    """Colours each unit by its activation at each frame, relative to its layer's 99th percentile."""
    if any(activity.layers.get(name, np.empty((0, 0))).shape[1] != layer.units for name, layer in space.layers.items()):
        raise NeurogramError(
            f"The space has the layers {list(space.layers)}, and the utterance {list(activity.layers)}."
        )
    levels = np.hstack(
        [(a := activity.layers[name].clip(min=0)) / (np.quantile(a, 0.99) or a.max() or 1) for name in space.layers]
    )
    sheets, every = [], -(-len(levels) // _MOST_FRAMES)
    for frame in range(0, len(levels), every):
        sheet = MapPage("One utterance", f"predicted: {activity.predicted[frame] or '(blank)'}", f"frame {frame}")
        sheet.map_beside(space.points, levels[frame], activity.spectrogram, (frame + 0.5) / len(levels))
        sheet.legend("0", "high", "activation", low=0)
        sheets.append(sheet.finish())
    return Animation(sheets, milliseconds=60)


def _extremes(profiles: Profiles, scores: np.ndarray, most: int) -> np.ndarray:
    """The groups that are not empty, highest score first. If there are over `most`, only the highest and the lowest."""
    order = np.array([group for group in np.argsort(-scores, kind="stable") if profiles.counts[group]])
    return order if len(order) <= most else np.r_[order[: most // 2], order[-most // 2 :]]


def _how_many(profiles: Profiles, groups: np.ndarray) -> str:
    return f" ({len(groups)} of {profiles.table.filled.sum()})" if len(groups) < profiles.table.filled.sum() else ""
