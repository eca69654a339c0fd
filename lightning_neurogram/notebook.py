"""The figures behind `plot()`, and a run as a notebook shows it."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from lightning_neurogram.analysis.history import History
from lightning_neurogram.analysis.shared_space import SharedSpace
from lightning_neurogram.dashboard.report import in_notebook
from lightning_neurogram.drawing.heat_maps import contingency
from lightning_neurogram.drawing.inputs import explanation_sheet
from lightning_neurogram.drawing.vector import figure_of
from lightning_neurogram.errors import NeurogramError, check_choice
from lightning_neurogram.layouts.methods import compute_layout
from lightning_neurogram.layouts.points import checked_points
from lightning_neurogram.options import Views
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION
from lightning_neurogram.results.profiles import LayerProfile, Profiles, UtteranceActivity
from lightning_neurogram.results.pruning_curves import PruningCurves
from lightning_neurogram.storage.run import Run
from lightning_neurogram.views import maps, pruning, scan, similarity
from lightning_neurogram.views.arrangement import Arrangement, Slot
from lightning_neurogram.views.confidence import confidence_maps
from lightning_neurogram.views.confusion import confusion_maps
from lightning_neurogram.views.entropy import entropy_profile
from lightning_neurogram.views.final import SLIDER_STEPS
from lightning_neurogram.views.layers import layers_by_steps
from lightning_neurogram.views.outputs import image_bytes
from lightning_neurogram.views.side_by_side import side_by_side
from lightning_neurogram.views.training import training_maps

Layout = str | np.ndarray

_OF_A_LAYER = {"clusters": similarity.clusters, "heat_map": similarity.heat_map}
_OF_ALL_LAYERS = {
    "entropy": entropy_profile,
    "silhouette": similarity.silhouette_by_layer,
    "sensitivity": scan.network_sensitivity,
    "depth": scan.sensitivity_by_depth,
    "distribution": scan.activity_distribution,
}


def plot_side_by_side(layers: Mapping[str, LayerProfile], layout: str = "disc", views: Views | None = None) -> Figure:
    """A row of maps for each of several profiles of the same groups, from any layers and runs, turned to match."""
    rows = [(label, layer, _points(layer, layout)) for label, layer in layers.items()]
    return figure_of(side_by_side("Side by side", rows, None, views or Views()))


def plot_profiles(profiles: Profiles, layer: str | None, kind: str, layout: Layout, views: Views) -> Figure:
    check_choice("kind", kind, ["maps", "training", *_OF_A_LAYER, "layers", *_OF_ALL_LAYERS])
    if kind in _OF_ALL_LAYERS:
        return figure_of(_OF_ALL_LAYERS[kind](profiles))
    if kind == "layers":
        check_choice("layout", type(layout).__name__, ["str"])
        return plot_side_by_side(profiles.hidden, str(layout), views)
    chosen = profiles[list(profiles)[-1] if layer is None else layer]
    if isinstance(layout, str) and kind in ("maps", "training"):  # As in TensorBoard, all groupings share one layout.
        layout = _points(profiles.by(views.layout_from or profiles.groupings[0])[chosen.name], layout)
    if kind == "training":
        if profiles.training is None or chosen.name not in profiles.training:
            raise NeurogramError("This snapshot has no training examples. The last one of a Trainer's fit has them.")
        first = profiles.by(profiles.groupings[0])
        return figure_of(training_maps(first, chosen.name, _points(chosen, layout), None, views))
    return plot_layer(chosen, kind, layout, views)


def plot_layer(layer: LayerProfile, kind: str, layout: Layout, views: Views) -> Figure:
    check_choice("kind", kind, ["maps", *_OF_A_LAYER])
    if kind in _OF_A_LAYER:
        return figure_of(_OF_A_LAYER[kind](layer))
    points = _points(layer, layout)
    if layer.table.grouping == CONFUSION:
        return figure_of(confusion_maps(layer, points, None, views))
    if layer.table.grouping == CONFIDENCE:
        for sheet in confidence_maps(layer, points, None, views, int(views.wrong_predictions), one_page=True):
            return figure_of(sheet)
        raise NeurogramError("The model predicted no class for any example, so there are no confidence maps.")
    page = _one_page(layer)
    if maps.is_picture(layer):
        return figure_of(maps.input_profiles(layer, page, None))
    return figure_of(maps.topomaps(layer, page, maps.Frame.of(layer, page, None), maps.Scale.of(layer, points), views))


def plot_run(run: Run, name: str | None, kind: str) -> Figure:
    check_choice("kind", kind, ["filmstrip", "layers"])
    history = History(run)
    if kind == "layers":
        return figure_of(layers_by_steps(history.trend))
    layer = history.last.profiles[list(history.last.profiles)[-1] if name is None else name]
    page, snapshots = _one_page(layer), history.snapshots(history.picks(layer.name, SLIDER_STEPS))
    frames = [maps.Frame.of(snapshot.profiles[layer.name], page, snapshot.logged_step) for snapshot in snapshots]
    return figure_of(maps.filmstrip(layer, page, frames, maps.Scale.over(history, layer.name), run.manifest.views))


def plot_space(space: SharedSpace, kind: str) -> Figure:
    check_choice("kind", kind, scan.SPACE_KINDS)
    return figure_of(scan.space_picture(space, kind))


def animation_of(space: SharedSpace, activity: UtteranceActivity) -> bytes:
    return image_bytes(scan.utterance_animation(space, activity))


def plot_pruning(curves: PruningCurves, kind: str) -> Figure:
    kinds = {"accuracy": pruning.accuracy_chart, "remains": pruning.remains_diagram}
    check_choice("kind", kind, kinds)
    return figure_of(kinds[kind](curves))


def plot_explanation(explanation: Explanation) -> Figure:
    return figure_of(explanation_sheet(explanation))


def plot_contingency(counts: np.ndarray, rows: list[str], columns: list[str], corner: str) -> Figure:
    return figure_of(contingency("Predicted against annotated", corner, counts, rows, columns))


def html_of(run: Run) -> str:
    return in_notebook(run)


def _points(layer: LayerProfile, layout: Layout) -> np.ndarray:
    if isinstance(layout, str):
        return compute_layout(layer.nap, layout, values=layer.values)
    return checked_points("layout", layout, layer.units)


def _one_page(layer: LayerProfile) -> list[Slot]:
    return Arrangement.of(layer, most_pages=1).pages[0]
