"""Figures have real axes, in the units of their data."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from lightning_neurogram import (
    Neurogram,
    NeurogramError,
    compare_pruning,
    compute_layout,
    compute_profiles,
    group_distances,
    shared_space,
)
from tests.support import cnn, fit, images, words_in

NAMES = ["$a$", "_b", "中", "d"]


@pytest.fixture(scope="module")
def profiles():
    return compute_profiles(cnn(4), images(400, 4), class_names=NAMES)


@pytest.fixture
def ax():
    return Figure().add_subplot(1, 2, 2)


def test_line_and_bar_charts_hold_their_data(profiles, ax):
    assert profiles.plot(kind="entropy", ax=ax) is ax.figure
    np.testing.assert_allclose(ax.lines[1].get_ydata()[[0, -1]], np.quantile(profiles["6"].entropy, [0, 1]))
    lengths = [bar.get_width() for bar in profiles.plot(kind="sensitivity").axes[0].patches]
    np.testing.assert_allclose(lengths, np.sort(profiles.network_sensitivity)[::-1])
    legend = profiles.plot(kind="depth").axes[0].get_legend()
    assert {r"\$a\$", "_b"} < {text.get_text() for text in legend.get_texts()}


def test_a_cluster_map_holds_the_distances(profiles, ax):
    profiles["6"].plot("clusters", ax=ax)
    np.testing.assert_allclose(np.sort(ax.images[0].get_array(), None), np.sort(group_distances(profiles["6"]), None))


def test_pruning_and_the_shared_space_take_axes(profiles, ax):
    curves = compare_pruning(cnn(4), images(80, 4), ["random"], [0.5], refit=False)
    curves.plot(ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0, 100 * curves.score], [50, 100 * curves.points[0].score]])
    ax.clear()
    shared_space(profiles, "disc").plot("entropy", ax=ax)
    assert len(ax.collections[0].get_array()) == 18


def test_a_map_is_in_its_layouts_coordinates_and_holds_activations(profiles, ax):
    layer = profiles["6"]
    layout = compute_layout(layer.nap, values=layer.values)
    inner = np.linalg.norm(layout - 0.5, axis=1) < 0.49
    (in_the_gallery,) = (one for one in profiles.plot().axes if one.get_label() == "_b")
    for axes in (in_the_gallery, profiles.plot(group="_b", ax=ax).axes[0]):
        image = axes.images[0]
        (left, right, bottom, top), side = image.get_extent(), len(image.get_array())
        columns, rows = ((layout[inner] - [left, top]) / [right - left, bottom - top] * side).astype(int).T
        np.testing.assert_allclose(
            image.get_array()[rows, columns], layer.values[1, inner], atol=0.02 * image.get_clim()[1]
        )


def test_restyling_one_map_restyles_the_others_and_their_legend(profiles):
    figure = profiles.plot()
    figure.axes[1].images[0].set(cmap="PiYG", clim=(-2, 3))
    assert {(one.images[0].cmap.name, one.images[0].get_clim()) for one in figure.axes} == {("PiYG", (-2, 3))}
    assert {"-2", "+3"} < set(words_in(figure))


def test_a_stored_snapshot_is_drawn_on_its_own_layout():
    run = fit(Neurogram(every_n_epochs=1, layout="pca"))[1]
    usual, given = (
        run[5].plot(group="1", **layout).axes[0].images[0] for layout in ({}, {"layout": run.layout("net.6")})
    )
    np.testing.assert_array_equal(usual.get_array(), given.get_array())


def test_axes_for_a_figure_of_many_maps_are_refused(profiles, ax):
    with pytest.raises(NeurogramError, match="group="):
        profiles.plot(ax=ax)
    with pytest.raises(NeurogramError, match="one matplotlib Axes"):
        profiles.plot(kind="entropy", ax=Figure().subplots(2))
    with pytest.raises(NeurogramError, match="Unknown group"):
        profiles.plot(group="e")


def test_each_row_of_all_layers_has_its_limit(profiles):
    figure = profiles.plot(kind="layers")
    limits = [f"scale {figure.axes[place].images[0].get_clim()[1]:.2g}" for place in (0, 4)]
    assert [word for word in words_in(figure) if word.startswith("scale ")] == limits


def test_points_cannot_be_the_layout_of_all_layers(profiles):
    with pytest.raises(NeurogramError, match="layout must be the name of a method"):
        profiles.plot(kind="layers", layout=np.zeros((8, 2)))
