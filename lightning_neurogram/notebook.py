"""Makes the matplotlib figures for the results' `plot()` methods, and the HTML that a notebook shows for a run.

The results cannot import the code that draws them, which imports them in turn. They reach this module through
`results.plotting.backend()`, and their methods document the arguments.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_neurogram.analysis.history import History
from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.analysis.shared_space import SharedSpace
from lightning_neurogram.dashboard.report import in_notebook
from lightning_neurogram.drawing.heat_maps import contingency
from lightning_neurogram.drawing.inputs import explanation_sheet, input_chart, preview_chart
from lightning_neurogram.drawing.map_page import Cell
from lightning_neurogram.drawing.sheet import Chart, Sheet
from lightning_neurogram.drawing.vector import figure_of, one_map
from lightning_neurogram.errors import NeurogramError, check_choice
from lightning_neurogram.layouts.methods import compute_layout
from lightning_neurogram.layouts.points import checked_points
from lightning_neurogram.options import Views
from lightning_neurogram.results.example_table import Preview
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
from lightning_neurogram.views.overview import overview
from lightning_neurogram.views.side_by_side import side_by_side
from lightning_neurogram.views.training import training_maps

Layout = str | np.ndarray | None  # A method's name, [units, 2], or None for the stored layout if there is one.

_KINDS_FOR_ONE_LAYER = {"clusters": similarity.clusters, "heat_map": similarity.heat_map}
_KINDS_FOR_ALL_LAYERS = {
    "entropy": entropy_profile,
    "silhouette": similarity.silhouette_by_layer,
    "sensitivity": scan.network_sensitivity,
    "depth": scan.sensitivity_by_depth,
    "distribution": scan.activity_distribution,
}


def plot_side_by_side(layers: Mapping[str, LayerProfile], layout: str = "disc", views: Views | None = None) -> Figure:
    """Draws the maps of several layers in one figure, with a row for each layer and a column for each group.

    The layers may come from different steps, runs or models. Each row's layout is rotated or mirrored to match the row
    below it, so that the rows can be compared. Of more than 12 groups, 12 columns are drawn.

    Args:
        layers: The layers by the labels of their rows, from top to bottom. All must have the same groups.
        layout: The method of `compute_layout` that places the units.
        views: Only its `style` applies here.

    Returns:
        A matplotlib figure, with axes for each map. Save it with `savefig`.

    Raises:
        NeurogramError: If `layers` is empty, their groups differ, or the layout method is unknown.

    Example:
        >>> from lightning_neurogram import demo, plot_side_by_side
        >>> run = demo.stored_run()
        >>> before, after = run[run.steps[0]], run[run.steps[-1]]
        >>> figure = plot_side_by_side({"untrained": before["dense.relu"], "trained": after["dense.relu"]})
        >>> {"untrained", "trained"} <= {text.get_text() for text in figure.texts}
        True
    """
    return figure_of(_side_by_side(layers, layout, views or Views()))


def plot_profiles(
    profiles: Profiles, layer: str | None, kind: str, layout: Layout, views: Views, group: str | None, ax: Axes | None
) -> Figure:
    check_choice("kind", kind, ["maps", "training", *_KINDS_FOR_ONE_LAYER, "layers", *_KINDS_FOR_ALL_LAYERS])
    _check_group(group, kind)
    profiles = with_order(profiles)
    if kind in _KINDS_FOR_ALL_LAYERS:
        return figure_of(_KINDS_FOR_ALL_LAYERS[kind](profiles), ax)
    if kind == "layers":
        if not isinstance(layout, str | None):
            raise NeurogramError('kind="layers" draws several layers, so layout must be the name of a method.')
        return figure_of(_side_by_side(profiles.hidden, layout, views), ax)
    chosen = profiles[list(profiles)[-1] if layer is None else layer]
    if isinstance(layout, str | None) and kind in ("maps", "training"):
        # As in TensorBoard, all groupings share one layout.
        layout = "disc" if layout is None and views.layout_from else layout
        layout = _points(profiles.by(views.layout_from or profiles.groupings[0])[chosen.name], layout)
    if kind == "training":
        if profiles.training is None or chosen.name not in profiles.training:
            raise NeurogramError("This snapshot has no training examples. The last one of a Trainer's fit has them.")
        first = profiles.by(profiles.groupings[0])
        return figure_of(training_maps(first, chosen.name, _points(chosen, layout), None, views), ax)
    return plot_layer(chosen, kind, layout, views, group, ax)


def plot_layer(
    layer: LayerProfile, kind: str, layout: Layout, views: Views, group: str | None, ax: Axes | None
) -> Figure:
    check_choice("kind", kind, ["maps", *_KINDS_FOR_ONE_LAYER])
    _check_group(group, kind)
    if kind in _KINDS_FOR_ONE_LAYER:
        return figure_of(_KINDS_FOR_ONE_LAYER[kind](layer), ax)
    points = _points(layer, layout)
    return figure_of(
        _all_maps(layer, points, views) if group is None else _one_map(layer, points, views, str(group)), ax
    )


def plot_run(run: Run, name: str | None, kind: str) -> Figure:
    check_choice("kind", kind, ["filmstrip", "layers", "overview"])
    history = History(run)
    if kind == "overview":
        return figure_of(overview(history.last, history.trend, run.info, run.manifest.views))
    if kind == "layers":
        return figure_of(layers_by_steps(history.trend))
    layer = history.last.profiles[list(history.last.profiles)[-1] if name is None else name]
    page, snapshots = _one_page(layer), history.snapshots(history.picks(layer.name, SLIDER_STEPS, skips_pale=True))
    frames = [maps.Frame.of(snapshot.profiles[layer.name], page, snapshot.logged_step) for snapshot in snapshots]
    return figure_of(maps.filmstrip(layer, page, frames, maps.Scale.over(history, layer.name), run.manifest.views))


def plot_space(space: SharedSpace, kind: str, ax: Axes | None) -> Figure:
    check_choice("kind", kind, scan.SPACE_KINDS)
    return figure_of(scan.space_picture(space, kind), ax)


def animation_of(space: SharedSpace, activity: UtteranceActivity) -> bytes:
    return image_bytes(scan.utterance_animation(space, activity))


def plot_pruning(curves: PruningCurves, kind: str, ax: Axes | None) -> Figure:
    kinds = {"accuracy": pruning.accuracy_chart, "remains": pruning.remains_diagram}
    check_choice("kind", kind, kinds)
    return figure_of(kinds[kind](curves), ax)


def plot_explanation(explanation: Explanation) -> Figure:
    return figure_of(explanation_sheet(explanation))


def plot_contingency(counts: np.ndarray, rows: list[str], columns: list[str], corner: str, ax: Axes | None) -> Figure:
    return figure_of(contingency("Predicted against annotated", corner, counts, rows, columns), ax)


def plot_previews(titles: Sequence[str], previews: Sequence[Preview]) -> Figure:
    return figure_of(preview_chart(titles, previews))


def html_of(run: Run) -> str:
    return in_notebook(run)


def _side_by_side(layers: Mapping[str, LayerProfile], layout: Layout, views: Views) -> Sheet:
    rows = [(label, layer, _points(layer, layout)) for label, layer in layers.items()]
    return side_by_side("Side by side", rows, None, views)


def _all_maps(layer: LayerProfile, points: np.ndarray, views: Views) -> Sheet:
    if layer.table.grouping == CONFUSION:
        return confusion_maps(layer, points, None, views)
    if layer.table.grouping == CONFIDENCE:
        for sheet in confidence_maps(layer, points, None, views, int(views.wrong_predictions), one_page=True):
            return sheet
        raise NeurogramError("The model predicted no class for any example, so there are no confidence maps.")
    page = _one_page(layer)
    if maps.is_picture(layer):
        return maps.input_profiles(layer, page, None)
    return maps.topomaps(layer, page, maps.Frame.of(layer, page, None), maps.Scale.of(layer, points), views)


def _one_map(layer: LayerProfile, points: np.ndarray, views: Views, group: str) -> Chart:
    check_choice("group", group, layer.table.names)
    number = layer.table.names.index(group)
    if maps.is_picture(layer):
        pictures, limit = maps.faded_input(layer)
        return input_chart(group, pictures[number], limit, layer.spectrogram, maps.input_treatment(layer))
    cell = Cell(points, layer.values[number], maps.limit_of(layer), group, strength=layer.strength[number])
    return one_map(cell.as_mark(dots=views.style == "scatter"), maps.meaning(layer))


def _check_group(group: str | None, kind: str) -> None:
    if group is not None and kind != "maps":
        raise NeurogramError(f'group= chooses one of the "maps", and not of the kind {kind!r}.')


def _points(layer: LayerProfile, layout: Layout) -> np.ndarray:
    if layout is None and layer.layout is not None:
        return layer.layout
    if isinstance(layout, str | None):
        return compute_layout(layer.nap, "disc" if layout is None else layout, values=layer.values)
    return checked_points("layout", layout, layer.units)


def _one_page(layer: LayerProfile) -> list[Slot]:
    return Arrangement.of(layer, most_pages=1).pages[0]
