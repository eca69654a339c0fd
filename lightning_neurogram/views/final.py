"""The final view: the whole run redrawn on the last layout, with one colour scale and one order of groups."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.analysis.history import SETTLED, History
from lightning_neurogram.errors import NeurogramError, unknown
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import CONFIDENCE
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.views import confidence, maps
from lightning_neurogram.views.arrangement import MOST_PAGES, Arrangement
from lightning_neurogram.views.records import Animation, Record, Table

SLIDER_STEPS = 10  # TensorBoard keeps only so many images of a tag by default.
_ANIMATION_FRAMES = 48
_MOST_ROWS = 100
_MOST_ANIMATED_MAPS = 100


def final_view(
    history: History, views: Views, most_pages: int | None = MOST_PAGES, is_brief: bool = False
) -> Iterator[Record]:
    """Yields a filmstrip of each layer, and a slider and an animation of the last layer or of all.

    With `is_brief` and many groups, only the deepest layers are animated even if all pictures are asked for.
    """
    last = history.last
    layers = {
        name: layer
        for name, layer in last.profiles.items()
        if name != INPUT or not (layer.units <= 3 or maps.is_picture(layer))
    }
    arrangements = {name: Arrangement.of(layer, most_pages=most_pages) for name, layer in layers.items()}
    slider = {name: history.picks(name, SLIDER_STEPS) for name in layers}
    strips = {name: history.picks(name, SLIDER_STEPS, skips_pale=True) for name in layers}
    maps_per_layer = max((sum(map(len, one.pages)) for one in arrangements.values()), default=1)
    animated = list(layers)[-max(_MOST_ANIMATED_MAPS // maps_per_layer, 1) :] if is_brief else list(layers)
    animated = animated if views.pictures == "all" else animated[-1:]
    animation = {name: history.picks(name, _ANIMATION_FRAMES) for name in animated}
    wanted = {
        name: {*strips[name], *((*slider[name], *animation[name]) if name in animated else ())} for name in layers
    }
    # One pass over the stored snapshots, which keeps only the frames.
    frames: dict[tuple[str, int], dict[int, maps.Frame]] = defaultdict(dict)
    for snapshot in history.snapshots(set().union(*wanted.values())):
        for name in (name for name in layers if snapshot.step in wanted[name]):
            for number, page in enumerate(arrangements[name].pages):
                frames[name, number][snapshot.step] = maps.Frame.of(snapshot.profiles[name], page, snapshot.logged_step)
    for name, layer in layers.items():
        for number, (suffix, page) in enumerate(arrangements[name].named_pages()):
            at, scale = frames[name, number], (maps.Scale.over(history, name), views)
            draw = partial(maps.topomaps, layer, page)
            strip = maps.filmstrip(layer, page, [at[step] for step in strips[name]], *scale)
            yield Record(("final", name, "filmstrip", *suffix), last.logged_step, strip)
            if name not in animated:
                continue
            for step in slider[name]:
                yield Record(("final", name, "slider", *suffix), at[step].step or 0, draw(at[step], *scale))
            no_photos = [None] * len(page)  # They would not fit into a GIF's palette.
            film = Animation([draw(replace(at[step], photos=no_photos), *scale) for step in animation[name]])
            yield Record(("final", name, "animation", *suffix), last.logged_step, film)


def confidence_over_training(history: History, views: Views, class_name: str | None = None) -> Iterator[Record]:
    """One class's confidence maps at several steps, in the last layer. By default, the most overconfident class."""
    last, name = history.last, list(history.last.profiles)[-1]
    if CONFIDENCE not in last.profiles.groupings or name == INPUT:
        if class_name is not None:
            raise NeurogramError("This run has no confidence maps: its held-out data had no labels.")
        return
    layer = last.profiles.by(CONFIDENCE)[name]
    classes, overall = layer.table.axes[0], Calibration.of(layer.table, over=(1,))
    if class_name is not None and class_name not in classes:
        raise unknown("class", class_name, classes)
    excess = np.nan_to_num(overall.confidence - overall.accuracy, nan=-1)
    row = int(excess.argmax()) if class_name is None else classes.index(class_name)
    rows = [
        (snapshot.logged_step, confidence.confidence_cells(then, last.layouts[name], maps.limit_of(layer), views)[row])
        for snapshot in history.snapshots(history.picks(name, SLIDER_STEPS, CONFIDENCE))
        if (then := history.matching(snapshot, CONFIDENCE).get(name)) is not None
    ]
    sheet = confidence.class_over_steps(layer, classes[row], rows, views)
    yield Record(("final", name, "confidence"), last.logged_step, sheet)


def settling_table(history: History) -> Iterator[Record]:
    """The step at which each group's map came close to its final form, in each layer."""
    profiles = history.last.profiles
    layers = list(profiles.hidden)
    settled = [
        [None if step is None else history.logged_steps[step] for step in history.settled[name]] for name in layers
    ]
    rows = [
        [group, *("not yet" if steps[number] is None else steps[number] for steps in settled)]
        for number, group in enumerate(profiles.groups)
        if profiles.counts[number]
    ]
    caption = f"The step from which each map keeps a cosine of at least {SETTLED} with its final form."
    caption += f" The first {_MOST_ROWS} groups; settled_steps(run) has them all." if len(rows) > _MOST_ROWS else ""
    yield Record(
        ("final", "settled"), history.last.logged_step, Table(caption, [profiles.grouping, *layers], rows[:_MOST_ROWS])
    )
