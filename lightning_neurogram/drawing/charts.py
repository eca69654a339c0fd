"""Line and bar charts."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from lightning_neurogram.drawing import axes
from lightning_neurogram.drawing.page import NOTE, WIDTH, Page
from lightning_neurogram.drawing.palette import line_colours
from lightning_neurogram.drawing.sheet import Box, Chart, Dots, Line, Sheet

_LEFT, _RIGHT, _HEIGHT = 76, WIDTH - 40, 320
_LINE = 26


def line_chart(
    title: str,
    corner: str,
    lines: Mapping[str, Sequence[np.ndarray]],
    labels: tuple[str, str],
    x_names: Sequence[str] = (),
) -> Sheet:
    """Each of `lines` is its x and y values. `labels` name the axes, and `x_names` the positions 0, 1, 2 and so on."""
    page = Page(title, labels[1], corner)
    series = [np.column_stack(line)[np.isfinite(line[1])] for line in lines.values()]
    everything = np.concatenate([*series, np.zeros((0, 2))])
    x_ticks = np.arange(max(len(x_names), 2)) if x_names else _ticks(everything[:, 0])
    y_ticks, bottom = _ticks(everything[:, 1]), page.add_space(12 + _HEIGHT) + 12 + _HEIGHT

    def placed(points: np.ndarray) -> np.ndarray:
        across = np.interp(points[:, 0], x_ticks[[0, -1]], (_LEFT, _RIGHT))
        return np.column_stack([across, np.interp(points[:, 1], y_ticks[[0, -1]], (bottom, bottom - _HEIGHT))])

    for tick, y in zip(y_ticks, np.linspace(bottom, bottom - _HEIGHT, len(y_ticks)), strict=True):
        page.add(Box(_LEFT, round(y), _RIGHT - _LEFT, 1, 0.8))
        page.text(_LEFT - 10, y, f"{tick:g}", NOTE, _LEFT - 12, 1, 0.2)
    if x_names:
        _named_axis(page, x_names)
    else:
        _number_axis(page, x_ticks, _LEFT)
    page.text((_LEFT + _RIGHT) / 2, page.line(NOTE), labels[0], NOTE, WIDTH - 100, 0.5)
    colours = line_colours(len(lines))
    legend = page.add_space((len(lines) + 1) // 2 * _LINE + 8) + 8 + _LINE // 2
    for number, (name, points) in enumerate(zip(lines, series, strict=True)):
        x, y, colour = 24 + 350 * (number % 2), legend + number // 2 * _LINE, colours[number]
        page.add(Line(placed(points), colour), Box(x, y - 4, 24, 8, colour))
        page.text(x + 34, y, name, NOTE, 300)
        if len(points) < 16:
            page.add(Dots(placed(points), 6, colour))
    named = dict(zip(lines, series, strict=True))
    return page.finish(Chart([partial(axes.lines, title=title, series=named, labels=labels, x_names=x_names)]))


def bars(title: str, corner: str, subtitle: str, names: Sequence[str], lengths: np.ndarray) -> Sheet:
    page, left, line = Page(title, subtitle, corner), 170, 26 if len(names) <= 20 else 18
    ticks = _ticks(np.r_[0, lengths])
    for name, length in zip(names, lengths, strict=True):
        top = page.add_space(line)
        page.text(left - 8, top + line / 2, name, min(line - 3, NOTE), 150, align=1)
        page.add(Box(left, top + 2, round(length / ticks[-1] * (_RIGHT - left)), line - 4, 0.45))
    page.add(Box(left, page.add_space(4) + 3, _RIGHT - left, 1, 0.5))
    _number_axis(page, ticks, left)
    draw = partial(axes.bars, title=title, names=names, lengths=lengths, label=subtitle)
    return page.finish(Chart([draw], (6.6, 1.4 + 0.22 * len(names))))


def add_bars(page: Page, names: Sequence[str], lengths: Sequence[float], texts: Sequence[str]) -> None:
    """Adds horizontal bars, each between its name and its text. `lengths` run from 0 to 1."""
    left, full = 220, WIDTH - 320
    for name, length, text in zip(names, lengths, texts, strict=True):
        top = page.add_space(_LINE)
        page.text(left - 8, top + _LINE / 2, name, NOTE, left - 20, align=1)
        page.add(Box(left, top + 4, full, _LINE - 8, 0.92), Box(left, top + 4, round(length * full), _LINE - 8, 0.45))
        page.text(left + full + 8, top + _LINE / 2, text, NOTE, 84)


def _number_axis(page: Page, ticks: np.ndarray, left: int) -> None:
    top = page.add_space(8 + _LINE)
    for tick, x in zip(ticks, np.linspace(left, _RIGHT, len(ticks)), strict=True):
        page.add(Box(round(x), top, 1, 8, 0.5))
        page.text(x, top + 20, f"{tick:g}", NOTE, 76, 0.5, 0.2)


def _named_axis(page: Page, names: Sequence[str]) -> None:
    """The names alternate between several rows, since they may be long."""
    rows = min(len(names), 3)
    top, room = page.add_space(8 + rows * _LINE), rows * (_RIGHT - _LEFT) / len(names) - 8
    for number, (name, x) in enumerate(zip(names, np.linspace(_LEFT, _RIGHT, len(names)), strict=True)):
        drop, align = 8 + number % rows * _LINE, 0.5 if 0 < number < len(names) - 1 else min(number, 1)
        page.add(Box(round(x), top, 1, drop, 0.5))
        page.text(x + (align - 0.5) * 60, top + drop + 12, name, NOTE, room, align, 0.2)


def _ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers that span the values in at most six steps."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    span = high - low or 1
    step = next(step for step in np.array([0.2, 0.5, 1, 2]) * 10 ** np.floor(np.log10(span)) if span <= 5 * step)
    first = np.floor(low / step + 1e-6)
    return (np.arange(first, max(np.ceil(high / step - 1e-6), first + 1) + 1) * step).round(12) + 0
