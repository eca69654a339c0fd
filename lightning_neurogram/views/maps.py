"""A layer's topographic maps, at one step and over training, and the profiles of the input as pictures."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.history import History
from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.drawing.inputs import input_gallery
from lightning_neurogram.drawing.limits import colour_limit, largest
from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.options import Views
from lightning_neurogram.results.fading import FAINT
from lightning_neurogram.results.profiles import INPUT, LayerProfile
from lightning_neurogram.views.arrangement import Slot
from lightning_neurogram.views.labels import FAINT_MEANS, at_step

_HEADROOM = 1.25  # The colour limit over all steps is at most this multiple of the last step's.


@dataclass(frozen=True, eq=False)
class Frame:
    """What one page of maps shows at one step, with an entry for each slot.

    A view over many steps keeps these instead of the profiles, which are far larger if there are many groups.
    """

    step: int | None
    values: np.ndarray
    strengths: list[float]
    notes: list[str]
    photos: Sequence[np.ndarray | None]

    @classmethod
    def of(cls, layer: LayerProfile, page: Sequence[Slot], step: int | None) -> "Frame":
        values, notes = np.stack([slot.of(layer.values) for slot in page]), [slot.note(layer) for slot in page]
        strengths = [slot.strength(layer) for slot in page]
        return cls(step, values, strengths, notes, [layer.table.example_of(slot.groups[0]) for slot in page])


@dataclass(frozen=True, eq=False)
class Scale:
    """The layout and the colour scale that several maps share.

    Values beyond `limit` are drawn at full colour. `peak` is the largest absolute value, for the caption.
    """

    layout: np.ndarray
    limit: float
    peak: float = 0

    @classmethod
    def of(cls, layer: LayerProfile, layout: np.ndarray) -> "Scale":
        return cls(layout, limit_of(layer), largest(layer.values))

    @classmethod
    def over(cls, history: History, name: str) -> "Scale":
        """One scale for all steps. Many layers peak early in training, and that peak would make the final maps pale."""
        final, peak = limit_of(history.last.profiles[name]), history.peaks[name]
        return cls(history.last.layouts[name], min(_HEADROOM * final, peak or 1), peak)

    def add_legend(self, sheet: MapPage, layer: LayerProfile) -> None:
        sheet.colour_bar(self.limit, meaning(layer))
        if self.peak > self.limit:
            sheet.caption(f"a few values go beyond this scale, up to {self.peak:.3g}")


def limit_of(layer: LayerProfile) -> float:
    """The colour limit of a layer's maps. Faint maps are ignored, unless all are faint."""
    is_strong = layer.table.filled & (layer.strength >= FAINT)
    return colour_limit(layer.values[is_strong] if is_strong.any() else layer.values)


def input_treatment(layer: LayerProfile) -> str:
    """A caption that warns if the input's profiles were shifted by alignment; empty if they were not."""
    moved = "each example is shifted so that what the model attends to most is in the centre"
    if layer.aligned is None and layer.nap.ndim > 2:
        return f"Aligned, unless the run had align=False: {moved}."
    return f"Aligned: {moved}. align=False shows the true places." * bool(layer.aligned)


def meaning(layer: LayerProfile) -> str:
    """What the colours of a layer's maps stand for, for the legend."""
    return "activation minus the average" if layer.baseline.any() else "activation"


def map_page(layer: LayerProfile, subtitle: str, step: int | None, views: Views) -> MapPage:
    return MapPage(layer.name, subtitle, at_step(step), dots=views.style == "scatter")


def topomaps(
    layer: LayerProfile, page: Sequence[Slot], frame: Frame, scale: Scale, views: Views, marked: Collection[int] = ()
) -> Sheet:
    """Draws one page of maps. The groups in `marked`, which a problem is about, get a frame."""
    sheet = map_page(layer, f"{layer.units} units, {_grouped(layer, page)}; \u00b1: sampling error", frame.step, views)
    cells = [
        Cell(
            scale.layout, frame.values[number], scale.limit, slot.label, frame.notes[number],
            framed=any(group in marked for group in slot.groups.tolist()), strength=frame.strengths[number],
            photo=frame.photos[number],
        )
        for number, slot in enumerate(page)
    ]  # fmt: skip
    sheet.gallery(cells)
    scale.add_legend(sheet, layer)
    sheet.caption(FAINT_MEANS + "; purple: a problem" * any(cell.framed for cell in cells))
    return sheet.finish()


def filmstrip(layer: LayerProfile, page: Sequence[Slot], frames: Sequence[Frame], scale: Scale, views: Views) -> Sheet:
    """Draws a row of maps for each slot, with a column for each step."""
    sheet = map_page(layer, f"{layer.units} units, {_grouped(layer, page)}, on the final layout", None, views)
    cells = [
        [Cell(scale.layout, frame.values[row], scale.limit, strength=frame.strengths[row]) for frame in frames]
        for row in range(len(page))
    ]
    sheet.matrix([slot.label for slot in page], [short(frame.step or 0) for frame in frames], cells, "step")
    scale.add_legend(sheet, layer)
    counts = [layer.table.counts[slot.groups].sum() for slot in page]
    span = f"{min(counts)}" if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    sheet.caption(f"n = {span} for each row at the last step; {FAINT_MEANS}")
    return sheet.finish()


def is_picture(layer: LayerProfile) -> bool:
    """Whether this is the model's input and can be drawn as an image or a spectrogram."""
    return layer.name == INPUT and (layer.nap.ndim > 2 or layer.spectrogram is not None)


def faded_input(layer: LayerProfile) -> tuple[np.ndarray, float]:
    """The input's profiles, clipped to their colour limit and faded by their sampling error, and that limit."""
    strengths = layer.nap_strength
    is_strong = layer.table.filled & (strengths >= FAINT)
    limit = largest(layer.nap[is_strong] if is_strong.any() else layer.nap) or 1
    return layer.nap.clip(-limit, limit) * strengths.astype(np.float32).reshape(-1, *[1] * (layer.nap.ndim - 1)), limit


def input_profiles(layer: LayerProfile, page: Sequence[Slot], step: int | None) -> Sheet:
    labels = [(slot.label, slot.count(layer, of_maps=True)) for slot in page]
    pictures, limit = faded_input(layer)
    naps = np.stack([slot.of(pictures) for slot in page])
    subtitle = f"profiles {_grouped(layer, page)}; {FAINT_MEANS}. {input_treatment(layer)}"
    return input_gallery(layer.name, subtitle, at_step(step), labels, naps, limit, layer.spectrogram)


def _grouped(layer: LayerProfile, page: Sequence[Slot]) -> str:
    merged = any(len(slot.groups) > 1 for slot in page)
    return f"by {layer.table.grouping}" + (", like groups merged" if merged else "")
