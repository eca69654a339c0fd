"""Line charts. They are sheets, because one is drawn for each snapshot and matplotlib takes ten times as long."""

from collections.abc import Mapping, Sequence

import numpy as np

from lightning_neurogram.drawing.compose import WIDTH, Composer
from lightning_neurogram.drawing.fonts import fitted
from lightning_neurogram.drawing.sheet import SERIES, Box, Line, Sheet, Text

_LEFT, _RIGHT, _HEIGHT = 76, WIDTH - 40, 320
_SIZE, _LINE = 19, 26


def line_chart(
    title: str,
    corner: str,
    lines: Mapping[str, Sequence[np.ndarray]],
    labels: tuple[str, str],
    x_names: Sequence[str] = (),
) -> Sheet:
    """Each line is its x and its y values. `labels` name the axes, and `x_names` the places 0, 1, 2, ..."""
    sheet = Composer(title, labels[1], corner).sheet
    series = [np.column_stack(line)[np.isfinite(line[1])] for line in lines.values()]
    everything = np.concatenate([*series, np.zeros((0, 2))])
    x_ticks, y_ticks = (
        np.arange(max(len(x_names), 2)) if x_names else _ticks(everything[:, 0]),
        _ticks(everything[:, 1]),
    )
    bottom = sheet.height + 12 + _HEIGHT

    def placed(points: np.ndarray) -> np.ndarray:
        across = np.interp(points[:, 0], x_ticks[[0, -1]], (_LEFT, _RIGHT))
        return np.c_[across, np.interp(points[:, 1], y_ticks[[0, -1]], (bottom, bottom - _HEIGHT))]

    for tick, (_, y) in zip(y_ticks, placed(np.c_[y_ticks, y_ticks]), strict=True):
        sheet.marks += [Box(_LEFT, round(y), _RIGHT - _LEFT, 1, 0.8), Text(_LEFT - 10, y, f"{tick:g}", _SIZE, 1, 0.2)]
    rows = min(len(x_names), 3) or 1  # Long names take turns on several rows.
    names = x_names or [f"{tick:g}" for tick in x_ticks]
    for number, (name, (x, _)) in enumerate(zip(names, placed(np.c_[x_ticks, x_ticks]), strict=False)):
        drop, room = 8 + number % rows * _LINE, rows * (_RIGHT - _LEFT) / len(names) - 8
        align = 0.5 if not x_names or 0 < number < len(names) - 1 else min(number, 1)
        anchor = x + (align - 0.5) * 60
        sheet.marks += [
            Box(round(x), bottom, 1, drop, 0.5),
            Text(anchor, bottom + drop + 12, *fitted(name, _SIZE, room), align, 0.2),
        ]
    y = bottom + 22 + rows * _LINE
    sheet.marks.append(Text((_LEFT + _RIGHT) / 2, y, *fitted(labels[0], _SIZE, WIDTH - 100), 0.5))
    colours = (
        np.linspace(2 * (len(lines) < 8), len(SERIES) - 2 + (len(lines) > 10), len(lines)).round().astype(int).tolist()
    )
    for number, (name, points, colour) in enumerate(zip(lines, series, colours, strict=True)):
        x, row = 24 + 350 * (number % 2), y + 36 + number // 2 * _LINE
        dots = placed(points) if len(points) < 16 else ()
        sheet.marks += [
            Line(placed(points), colour),
            *(Line(at + np.array([(-5, 0), (5, 0)]), colour, 10) for at in dots),
        ]
        sheet.marks += [
            Line(np.array([(x, row), (x + 24, row)]), colour, 8),
            Text(x + 34, row, *fitted(name, _SIZE, 300)),
        ]
    sheet.height = y + 36 + (len(lines) + 1) // 2 * _LINE
    return sheet


def _ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers that span the values in at most six steps."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    span = high - low or 1
    step = next(step for step in np.array([0.2, 0.5, 1, 2]) * 10 ** np.floor(np.log10(span)) if span <= 5 * step)
    first = np.floor(low / step + 1e-6)
    return (np.arange(first, max(np.ceil(high / step - 1e-6), first + 1) + 1) * step).round(12) + 0
