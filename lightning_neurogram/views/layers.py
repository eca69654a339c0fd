"""Each layer's separation, effective rank and change of weights, as scalars and as a picture of layers by steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.drawing.fonts import short
from lightning_neurogram.drawing.sheet import Sheet
from lightning_neurogram.drawing.tiles import Tiles, tile_tables
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.results.trend import MEASURES, Point
from lightning_neurogram.views.arrangement import MOST_LAYERS, evenly_spaced
from lightning_neurogram.views.labels import without_common_prefix
from lightning_neurogram.views.records import Record

_MOST_STEPS = 10
# Separation is lower when it is measured on few examples. A step gets a star if it had under 70% as many as the
# step with the most, counting up to 2,000.
_ENOUGH_ROWS, _FEWER_ROWS = 2000, 0.7
_SEPARATION = "Separation: accuracy of a linear read-out (%)"
_CHANGE = "Change of weights since the snapshot before (%)"


@dataclass(frozen=True, eq=False)
class LayersBySteps:
    """A table for each measure that is known, with a row for each of `layers` and a column for each of `points`."""

    layers: list[str]
    points: list[Point]
    tables: list[Tiles]

    @classmethod
    def of(cls, trend: Sequence[Point], most_layers: int = MOST_LAYERS) -> "LayersBySteps | None":
        """Builds the tables from evenly spaced steps and layers. None if no snapshot's layers were measured."""
        if not (measured := [point for point in trend if is_measured(point)]):
            return None
        points, names = evenly_spaced(measured, _MOST_STEPS), evenly_spaced(list(measured[-1].layers), most_layers)
        separation, rank, change = (
            np.array([[getattr(one.layers.get(name), measure, np.nan) for one in points] for name in names])
            for measure in MEASURES
        )
        lowest, highest = (extreme.reduce(separation, axis=None) for extreme in (np.fmin, np.fmax))
        highest_rank = np.fmax.reduce(rank, axis=None, initial=1)
        tables = [
            _tiles(_SEPARATION, 100 * separation, (separation - lowest) / np.fmax(highest - lowest, 0.25), _percent),
            _tiles("Effective rank", rank, np.log1p(rank) / np.log1p(highest_rank), _rank),
            _tiles(_CHANGE, 100 * change, 1 + np.log10(change.clip(min=1e-9)) / 4, _percent),
        ]
        rows = np.array([min(point.scores.rows, _ENOUGH_ROWS) for point in points])
        for column in np.flatnonzero(rows < _FEWER_ROWS * rows.max()):
            for texts in (texts for texts in tables[0].texts if texts[column]):
                texts[column] += "*"
        return cls(names, points, [table for table in tables if np.isfinite(table.values).any()])

    @property
    def row_names(self) -> list[str]:
        return without_common_prefix(self.layers)

    @property
    def column_names(self) -> list[str]:
        return [short(point.logged_step) for point in self.points]

    @property
    def footnote(self) -> str:
        has_stars = any(text.endswith("*") for table in self.tables for row in table.texts for text in row)
        return "* From fewer examples, which lowers it." * has_stars

    def sheet(self) -> Sheet:
        subtitle = f"The first layer is on top; darker is more. {self.footnote}"
        return tile_tables("Layers by steps", subtitle, self.row_names, self.column_names, self.tables)


def is_measured(point: Point) -> bool:
    return any(np.isfinite(layer.effective_rank) for layer in point.layers.values())


def layer_scalars(snapshot: Snapshot) -> Iterator[Record]:
    for name, layer in snapshot.profiles.hidden.items():
        for measure in MEASURES:
            if np.isfinite(value := getattr(layer, measure)):
                yield Record(("layers", measure, name), snapshot.logged_step, float(value))


def layers_view(trend: Sequence[Point], path: tuple[str, ...] = ("layers", "by_step")) -> Iterator[Record]:
    if by_steps := LayersBySteps.of(trend):
        yield Record(path, trend[-1].logged_step, by_steps.sheet())


def layers_by_steps(trend: Sequence[Point]) -> Sheet:
    if (by_steps := LayersBySteps.of(trend)) is None:
        raise NeurogramError("The layers of this run were not measured. The first release did not store that.")
    return by_steps.sheet()


def _tiles(heading: str, values: np.ndarray, shades: np.ndarray, text: Callable[[float], str]) -> Tiles:
    texts = [[text(value) if np.isfinite(value) else "" for value in row] for row in values]
    return Tiles(heading, values, np.nan_to_num(shades).clip(0, 1), texts)


def _rank(rank: float) -> str:
    return f"{rank:.{int(rank < 10)}f}"


def _percent(percent: float) -> str:
    if percent == 0 or percent >= 1:
        return short(round(percent))
    return f"{percent:.1g}".removeprefix("0") if percent >= 1e-3 else "<.001"
