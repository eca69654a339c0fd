"""The figures behind `plot()`."""

import numpy as np
from matplotlib.figure import Figure

from lightning_neurogram.drawing.compose import colour_limit
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.drawing.vector import figure_of
from lightning_neurogram.layouts.methods import checked_points, compute_layout
from lightning_neurogram.options import Views
from lightning_neurogram.profiles.results import LayerProfile
from lightning_neurogram.profiles.run import Run
from lightning_neurogram.views import maps
from lightning_neurogram.views.arrangement import Arrangement, Slot
from lightning_neurogram.views.final import SLIDER_STEPS
from lightning_neurogram.views.history import History
from lightning_neurogram.views.records import Picture


def as_figure(picture: Picture) -> Figure:
    return figure_of(picture) if isinstance(picture, Sheet) else picture


def plot_layer(layer: LayerProfile, layout: str | np.ndarray) -> Figure:
    page = _one_page(layer)
    if maps.is_picture(layer):
        return as_figure(maps.input_profiles(layer, page, None))
    points = (
        compute_layout(layer.nap, layout) if isinstance(layout, str) else checked_points("layout", layout, layer.units)
    )
    frame = maps.Frame.of(layer, page, None)
    return figure_of(maps.topomaps(layer, page, frame, points, colour_limit(layer.values), Views()))


def plot_run(run: Run, name: str | None) -> Figure:
    history = History(run)
    layer = history.last.profiles[list(history.last.profiles)[-1] if name is None else name]
    page, snapshots = _one_page(layer), history.snapshots(history.picks(layer.name, SLIDER_STEPS))
    frames = [maps.Frame.of(snapshot.profiles[layer.name], page, snapshot.logged_step) for snapshot in snapshots]
    layout, limit = history.last.layouts[layer.name], history.limits[layer.name]
    return figure_of(maps.filmstrip(layer, page, frames, layout, limit, run.manifest.views))


def _one_page(layer: LayerProfile) -> list[Slot]:
    return Arrangement.of(layer, most_pages=1).pages[0]
