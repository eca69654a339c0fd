"""What a picture shows is real, and can be read."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.plugin_util import markdown_to_safe_html
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, Options, compute_profiles
from lightning_neurogram.analysis.history import History
from lightning_neurogram.analysis.order import order_of, with_order
from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.map_page import MapPage
from lightning_neurogram.drawing.sheet import Grid, Map, Text
from lightning_neurogram.layouts.methods import compute_layout
from lightning_neurogram.options import Views
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views.live import LiveView
from lightning_neurogram.views.records import Table
from tests.analysis.test_similarity import layer_of
from tests.capture.test_profiles import profile_of
from tests.support import Lit, fit, images, mlp, words_in
from tests.views.test_pictures import marks


@pytest.mark.parametrize("groups", [2, 10])
def test_maps_of_noise_are_faint_and_real_ones_are_not(groups):
    noise, real = [], []
    for seed in range(12):
        rng, labels = np.random.default_rng(seed), np.arange(60 * groups) % groups
        activations = rng.normal(size=(len(labels), 5)) @ rng.normal(size=(5, 40))
        noise += list(profile_of(activations, labels, groups).strength)
        real += list(profile_of(activations + 4 * rng.normal(size=(groups, 40))[labels], labels, groups).strength)
    assert np.mean(np.array(noise) < 0.5) > 0.9
    assert min(real) == 1


def test_a_gap_within_its_sampling_error_is_faint():
    training, held_out = images(600, seed=1), images(600)
    training.tensors[0][training.tensors[1] == 2, :, -2:] += 3
    run = fit(Neurogram(every_n_epochs=1), Lit(mlp(units=40)), (DataLoader(training, 30), DataLoader(held_out, 200)))[1]
    gaps = [axes.images[0].get_alpha() for axes in run[20].plot(kind="training").axes[6:9]]
    assert {group: alpha > 0.5 for group, alpha in zip(run[20].table.order, gaps, strict=True)} == {
        0: False,
        1: False,
        2: True,
    }


@pytest.mark.parametrize("seed", range(5))
def test_groups_along_a_line_are_shown_along_it_in_any_run(seed):
    places, rng = np.array([0, 5, 1, 9, 2, 8.9, 4, 3, 6, 7]), np.random.default_rng(seed)
    values = np.outer(places, rng.normal(size=30)) + 0.01 * rng.normal(size=(10, 30))
    assert order_of(layer_of(values)).tolist() == [*np.argsort(places), 10]  # The empty group comes last.


def test_an_order_stays_through_a_near_tie_but_not_through_a_real_change():
    def ordered(places, earlier=None):
        layer = profile_of(np.outer(places, [1, 1]), range(6), 6)
        return with_order(Profiles([{"layer": replace(layer, table=replace(layer.table, order=None))}]), earlier)

    first = ordered([0, 1, 2, 2.01, 3, 4])
    assert ordered([0, 1, 2.01, 2, 3, 4], first).table.order.tolist() == [0, 1, 2, 3, 4, 5]
    assert ordered([0, 1, 2.01, 2, 3, 4]).table.order.tolist() == [0, 1, 3, 2, 4, 5]
    assert ordered([0, 3, 2, 2.01, 1, 4], first).table.order.tolist() == [0, 4, 2, 3, 1, 5]


def test_entropies_near_one_fill_their_scale():
    page, entropy = MapPage("", ""), np.linspace(0.93, 1, 48)
    page.entropy_map(compute_layout(entropy[None]), entropy, np.zeros(0, int))
    assert np.ptp(marks(page.sheet, Map)[0].values) > 0.9
    assert "0.93" in [text.text for text in marks(page.sheet, Text)]


def test_a_filmstrip_has_one_white_column_at_most():
    model = Lit(mlp())
    model.net[1].weight.data *= 0.01
    run = fit(Neurogram(every_n_steps=1), model, max_epochs=6)[1]
    sizes = {step: np.linalg.norm(run[step]["net.2"].values) / np.linalg.norm(run[30]["net.2"].values) for step in run}
    assert sum(sizes[step] < 0.2 for step in History(run).picks("net.2", 10)) > 2
    shown = [int(word) for word in words_in(run.plot())[3:13]]
    assert (shown[0], shown[-1], sum(sizes[step] < 0.2 for step in shown)) == (0, 30, 1)


def test_an_example_input_covers_no_text():
    pictures, labels = images(200, 10).tensors
    names, options = [f"a long name {number}" for number in range(10)], Options(example_inputs=True)
    profiles = compute_profiles(mlp(10), TensorDataset(pictures, labels), class_names=names, options=options)
    snapshot = Snapshot(0, 0, 0, profiles, {"2": compute_layout(profiles["2"].nap)})
    sheet = next(LiveView(Views()).pictures(snapshot)).content
    photos = [one for one in marks(sheet, Grid) if one.greys]
    assert len(photos) == 10
    for text in marks(sheet, Text):
        left = text.x - text.align * (width := width_of(text.text, text.size))
        for photo in photos:
            is_level = photo.y - text.size / 2 < text.y < photo.y + photo.height + text.size / 2
            assert not (is_level and photo.x - width < left < photo.x + photo.width)


def test_a_number_is_never_cut():
    text, size = fitted("n=1234", 13, 30)
    assert (text, width_of(text, size) <= 31) == ("n=1234", True)


def test_a_wide_table_becomes_lists():
    rows = [["layer", 128, ", ".join(map(str, range(40)))]]
    assert "<li>units: 128</li>" in markdown_to_safe_html(Table("", ["layer", "units", "which"], rows).markdown())
    assert "<td>128</td>" in markdown_to_safe_html(Table("", ["layer", "units"], [rows[0][:2]]).markdown())


def test_a_lambda_is_named_after_what_it_reads():
    data = [{"x": x, "y": y, "age": n} for n, (x, y) in enumerate(images())]
    groups = [
        lambda batch: batch["age"] > 30,
        lambda batch: batch["age"] % 2,
        lambda batch: torch.ones(len(batch["x"]) + len(batch["y"]))[::2].long(),
    ]
    assert compute_profiles(mlp(), data, groups=groups).groupings == ["age", "custom", "custom_2"]
