"""Each layer's separation, effective rank and change of weights, as scalars and as a picture of layers by steps."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.drawing.tiles import Tiles, tile_tables
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.results.trend import MEASURES, Point
from lightning_neurogram.views.maps import short, without_common_prefix
from lightning_neurogram.views.records import Record

_MOST_STEPS, _MOST_LAYERS = 10, 24
_SEPARATION = "Separation: accuracy of a linear read-out (%)"
_CHANGE = "Change of weights since the snapshot before (%)"


def layer_scalars(snapshot: Snapshot) -> Iterator[Record]:
    for name, layer in snapshot.profiles.hidden.items():
        for measure in MEASURES:
            if np.isfinite(value := getattr(layer, measure)):
                yield Record(("layers", measure, name), snapshot.logged_step, float(value))


def layers_view(trend: Sequence[Point], path: tuple[str, ...] = ("layers", "by_step")) -> Iterator[Record]:
    if _measured(trend):
        yield Record(path, trend[-1].logged_step, layers_by_steps(trend))


def layers_by_steps(trend: Sequence[Point]) -> Sheet:
    if not (measured := _measured(trend)):
        raise NeurogramError("The layers of this run were not measured. The first release did not store that.")
    points, names = _spread(measured, _MOST_STEPS), _spread(list(measured[-1].layers), _MOST_LAYERS)
    separation, rank, change = (
        np.array(
            [[getattr(one.layers[name], measure) if name in one.layers else np.nan for one in points] for name in names]
        )
        for measure in MEASURES
    )

    def tiles(heading: str, values: np.ndarray, shades: np.ndarray, text: Callable[[float], str]) -> list[Tiles]:
        texts = [[text(value) if np.isfinite(value) else "" for value in row] for row in values]
        return [Tiles(heading, shades.clip(0, 1), texts)] * bool(np.isfinite(values).any())

    lowest, highest = (extreme.reduce(separation, axis=None) for extreme in (np.fmin, np.fmax))
    highest_rank = np.fmax.reduce(rank, axis=None, initial=1)
    tables = [
        *tiles(_SEPARATION, separation, (separation - lowest) / np.fmax(highest - lowest, 0.25), _percent),
        *tiles("Effective rank", rank, np.log1p(rank) / np.log1p(highest_rank), lambda one: f"{one:.{int(one < 10)}f}"),
        *tiles(_CHANGE, change, 1 + np.log10(change.clip(min=1e-9)) / 4, _percent),
    ]
    columns = [short(point.logged_step) for point in points]
    return tile_tables(
        "Layers by steps", "the first layer on top; redder is more", without_common_prefix(names), columns, tables
    )


def _measured(trend: Sequence[Point]) -> list[Point]:
    return [point for point in trend if any(np.isfinite(layer.effective_rank) for layer in point.layers.values())]


def _spread(items: list, most: int) -> list:
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _percent(share: float) -> str:
    if share == 0 or share >= 0.01:
        return short(round(100 * share))
    return f"{100 * share:.1g}".removeprefix("0") if share >= 1e-5 else "<.001"
