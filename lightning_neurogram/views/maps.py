"""A layer's topomaps, at one step and over training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.history import History
from lightning_neurogram.drawing.inputs import input_gallery
from lightning_neurogram.drawing.limits import colour_limit, largest
from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.profiles import INPUT, LayerProfile
from lightning_neurogram.views.arrangement import Slot

_HEADROOM = 1.25


@dataclass(frozen=True, eq=False)
class Frame:
    """What one page shows of a layer at one step. Far smaller than the profile, where there are many groups."""

    step: int | None
    values: np.ndarray
    notes: list[str]
    photos: Sequence[np.ndarray | None]

    @classmethod
    def of(cls, layer: LayerProfile, page: Sequence[Slot], step: int | None) -> "Frame":
        values, notes = np.stack([slot.of(layer.values) for slot in page]), [slot.note(layer) for slot in page]
        return cls(step, values, notes, [layer.table.example_of(slot.groups[0]) for slot in page])


@dataclass(frozen=True, eq=False)
class Scale:
    """What the maps of one picture, or of one series, share. Values beyond `limit` are drawn at full colour."""

    layout: np.ndarray
    limit: float
    peak: float = 0

    @classmethod
    def of(cls, layer: LayerProfile, layout: np.ndarray, least: float = 0) -> "Scale":
        return cls(layout, max(colour_limit(layer.values), least), largest(layer.values))

    @classmethod
    def over(cls, history: History, name: str) -> "Scale":
        """Many layers are far more active early on than in the end; their peak would bleach the maps that matter."""
        final, peak = colour_limit(history.last.profiles[name].values), history.peaks[name]
        return cls(history.last.layouts[name], min(_HEADROOM * final, peak or 1), peak)

    def add_legend(self, sheet: MapPage, layer: LayerProfile) -> None:
        sheet.colour_bar(self.limit, meaning(layer))
        if self.peak > self.limit:
            sheet.caption(f"a few values go beyond this scale, up to {self.peak:.3g}")


def at_step(step: int | None) -> str:
    return "" if step is None else f"step {step:,}"


def meaning(layer: LayerProfile) -> str:
    return "activation less the average" if layer.baseline.any() else "activation"


def map_page(layer: LayerProfile, subtitle: str, step: int | None, views: Views) -> MapPage:
    return MapPage(layer.name, subtitle, at_step(step), dots=views.style == "scatter")


def topomaps(layer: LayerProfile, page: Sequence[Slot], frame: Frame, scale: Scale, views: Views) -> Sheet:
    sheet = map_page(layer, f"{layer.units} units, {_grouped(layer, page)}; \u00b1: sampling error", frame.step, views)
    shown = zip(page, frame.values, frame.notes, frame.photos, strict=True)
    sheet.gallery(
        [Cell(scale.layout, values, scale.limit, slot.label, note, photo=photo) for slot, values, note, photo in shown]
    )
    scale.add_legend(sheet, layer)
    return sheet.finish()


def filmstrip(layer: LayerProfile, page: Sequence[Slot], frames: Sequence[Frame], scale: Scale, views: Views) -> Sheet:
    sheet = map_page(layer, f"{layer.units} units, {_grouped(layer, page)}, on the final layout", None, views)
    cells = [[Cell(scale.layout, frame.values[row], scale.limit) for frame in frames] for row in range(len(page))]
    sheet.matrix([slot.label for slot in page], [short(frame.step or 0) for frame in frames], cells, "step")
    scale.add_legend(sheet, layer)
    counts = [layer.table.counts[slot.groups].sum() for slot in page]
    span = f"{min(counts)}" if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    sheet.caption(f"n = {span} for each row at the last step")
    return sheet.finish()


def is_picture(layer: LayerProfile) -> bool:
    """Whether this is an input, to be drawn as the image or spectrogram that it is."""
    return layer.name == INPUT and (layer.nap.ndim > 2 or layer.spectrogram is not None)


def input_profiles(layer: LayerProfile, page: Sequence[Slot], step: int | None) -> Sheet:
    labels = [(slot.label, slot.count(layer, of_maps=True)) for slot in page]
    naps = np.stack([slot.of(layer.nap) for slot in page])
    return input_gallery(
        layer.name, f"profiles {_grouped(layer, page)}", at_step(step), labels, naps, layer.spectrogram
    )


def short(step: int) -> str:
    """A step in at most five characters."""
    if step < 10_000:
        return str(step)
    return f"{step / 1e3:.3g}k" if step < 999_500 else f"{step / 1e6:.3g}M"


def without_common_prefix(layers: Sequence[str]) -> list[str]:
    """What their paths share tells none apart."""
    paths = [name.split(".") for name in layers]
    while all(len(path) > 2 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return [".".join(path) for path in paths]


def _grouped(layer: LayerProfile, page: Sequence[Slot]) -> str:
    merged = any(len(slot.groups) > 1 for slot in page)
    return f"by {layer.table.grouping}" + (", like groups merged" if merged else "")
