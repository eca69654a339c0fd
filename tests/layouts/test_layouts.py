import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import griddata
from scipy.spatial.distance import pdist

from benchmarks.published import plain_swarm
from lightning_neurogram import Neurogram, NeurogramError, Views, compute_layout, map_quality, match_layout
from lightning_neurogram.layouts.features import unit_vectors
from lightning_neurogram.layouts.interpolation import Interpolator
from lightning_neurogram.layouts.methods import METHODS
from lightning_neurogram.layouts.steadiness import roughness
from lightning_neurogram.layouts.swarm import swarm
from tests.support import Lit, fit, mlp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:umap", "ignore::ImportWarning")


def sheet_of_units(units, seed=0, groups=8):
    """Profiles that vary smoothly over a hidden plane, so that a good layout exists."""
    rng = np.random.default_rng(seed)
    return np.sin(rng.normal(size=(groups, 2)) * 2 @ rng.random((2, units)) + rng.uniform(0, 6, (groups, 1)))


def assert_is_layout(points, units):
    assert points.shape == (units, 2)
    assert ((points >= 0) & (points <= 1)).all()


def test_all_published_methods_are_there():
    assert len(METHODS) == 13


@pytest.mark.xdist_group("umap")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_seeded_and_keeps_like_units_together(method):
    nap, threads = sheet_of_units(60), torch.get_num_threads()
    points = compute_layout(nap, method, seed=1)
    assert torch.get_num_threads() == threads
    assert_is_layout(points, 60)
    np.testing.assert_array_equal(points, compute_layout(nap, method, seed=1))
    score = roughness(unit_vectors(nap), points)
    assert score > 0.8 if method == "random_pso" else score < (0.9 if method == "pso" else 0.5)
    moved = compute_layout(nap + 0.01 * sheet_of_units(60, 1), method, seed=2, start=points)
    assert method in ("som", "som_pso") or np.linalg.norm(moved - points, axis=1).mean() < 0.15


@pytest.mark.xdist_group("umap")
@pytest.mark.parametrize("method", METHODS)
def test_tiny_constant_and_duplicate_layers(method):
    naps = [sheet_of_units(units) for units in (1, 2, 5)]
    naps += [np.zeros((3, 9)), sheet_of_units(9, groups=1), np.c_[sheet_of_units(2).repeat(5, 1), np.zeros((8, 3))]]
    for nap in naps:
        points = compute_layout(nap, method)
        assert_is_layout(points, nap.shape[1])
        if method.endswith("pso") or method == "disc":
            assert len(np.unique(points, axis=0)) == len(points)


@given(units=st.integers(1, 400), groups=st.integers(1, 5), scale=st.sampled_from([1e-20, 1, 1e20]))
def test_the_disc_is_round_and_even(units, groups, scale):
    points = compute_layout(sheet_of_units(units, groups=groups) * scale)
    assert_is_layout(points, units)
    assert np.linalg.norm(points - 0.5, axis=1).max() <= 0.5001
    assert units == 1 or pdist(points).min() > 0.35 / np.sqrt(units)


def test_silent_units_do_not_squeeze_the_others_onto_the_rim():
    nap = np.c_[sheet_of_units(100), np.zeros((8, 300))]
    radii = 2 * np.linalg.norm(compute_layout(nap) - 0.5, axis=1)
    assert radii[:100].max() < 0.9
    assert radii[:100].mean() < 0.5


def test_the_values_that_are_drawn_form_fewer_regions_if_the_layout_is_told_of_them():
    nap, values = sheet_of_units(200), sheet_of_units(200, seed=1, groups=2)
    told, untold = (map_quality(nap, compute_layout(nap, values=given), values) for given in (values, None))
    assert told.components < 0.7 * untold.components
    with pytest.raises(NeurogramError, match="values has 5 units, and nap has 200"):
        compute_layout(nap, values=values[:, :5])


@pytest.mark.parametrize("units", [100, 700])
def test_a_live_disc_stays_put_until_the_units_change(units):
    nap = sheet_of_units(units)
    before = compute_layout(nap)
    nudged = nap + 0.03 * np.random.default_rng(0).normal(size=nap.shape)
    assert np.linalg.norm(compute_layout(nudged, start=before) - before, axis=1).mean() < 1 / np.sqrt(
        units
    )  # A site's width.
    other = sheet_of_units(units, seed=5)
    fresh, live = (roughness(unit_vectors(other), compute_layout(other, start=start)) for start in (None, before))
    assert live < 1.25 * fresh


def test_empty_groups_are_left_out_and_other_nans_refused():
    nap = sheet_of_units(20)
    np.testing.assert_array_equal(compute_layout(np.r_[nap, np.full((1, 20), np.nan)]), compute_layout(nap))
    nap[0, 0] = np.nan
    with pytest.raises(NeurogramError, match="NaN"):
        compute_layout(nap)
    with pytest.raises(NeurogramError, match="shape"):
        compute_layout(np.zeros(5))
    with pytest.raises(NeurogramError, match="at most 8192"):
        compute_layout(np.zeros((2, 9000)), "pso")


def test_a_missing_library_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(NeurogramError, match=r'pip install "\.\[layouts\]"'):
        Neurogram(layout="umap_pso")


# Later on, the global force has shrunk the plain version's swarm below its rounding error.
@pytest.mark.parametrize(("units", "steps", "with_profiles"), [(30, 1000, False), (300, 200, False), (300, 15, True)])
def test_the_swarm_has_the_published_dynamics(units, steps, with_profiles):
    points = np.random.default_rng(0).random((units, 2))
    vectors = unit_vectors(sheet_of_units(units)) if with_profiles else None
    expected = plain_swarm(points, vectors, steps)
    np.testing.assert_allclose(swarm(points, vectors, steps), expected, atol=2e-3 * np.ptp(expected, axis=0).min())


def test_interpolation_is_linear_between_the_units():
    rng = np.random.default_rng(0)
    layout, values = rng.random((40, 2)).astype(np.float32), rng.normal(size=40)
    x, y = np.meshgrid(np.linspace(0, 1, 50), np.linspace(1, 0, 50))
    np.testing.assert_allclose(
        Interpolator(layout, 50)(values), griddata(layout, values, (x, y), fill_value=0), atol=1e-4
    )


@given(degrees=st.integers(0, 359), mirrored=st.booleans())
def test_matching_undoes_a_turn_and_a_mirroring(degrees, mirrored):
    nap = sheet_of_units(80)
    layout = compute_layout(nap)
    turned = ((layout - 0.5) @ [1, -1j if mirrored else 1j]) * np.exp(1j * np.radians(degrees))
    matched = match_layout(3 * nap, np.c_[turned.real, turned.imag] + 0.5, nap, layout)
    np.testing.assert_allclose(matched, layout, atol=0.02)


def test_the_callback_takes_a_method_a_function_and_another_groupings_layout():
    for layout in ("pca_pso", lambda vectors: vectors[:, :2]):
        run = fit(Neurogram(layout=layout, every_n_epochs=1), Lit(mlp()))[1]
        np.testing.assert_array_equal(run.snapshot(0).layouts["net.2"], compute_layout(run[0]["net.2"].nap, layout))
    run = fit(Neurogram(views=Views(layout_from="confidence"), every_n_epochs=1), Lit(mlp()))[1]
    expected = compute_layout(run[5].by("confidence")["net.2"].nap, start=run.snapshot(0).layouts["net.2"])
    np.testing.assert_array_equal(run.layout("net.2"), expected)
