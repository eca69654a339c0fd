from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from lightning_neurogram import Neurogram, Views, compute_layout, map_quality
from lightning_neurogram.layouts.quality import regions
from lightning_neurogram.layouts.steadiness import roughness
from tests.layouts.test_layouts import sheet_of_units
from tests.support import Lit, events, fit, mlp


def test_regions_of_a_known_picture():
    pixels = np.full((100, 100, 3), 255, np.uint8)
    pixels[0:20, 0:20] = pixels[50:60, 50:60] = (255, 230, 230)
    pixels[90:93, 0:3] = (255, 0, 0)  # Too small to count.
    pixels[80:90, 80:90] = (255, 231, 231)  # Too pale.
    assert regions(Image.fromarray(pixels)) == pytest.approx((2, 250 / 7854, 250 / 7854))
    pixels[25:46, 60:81] = (0, 0, 255)
    pixels[25:40, 66:75] = 255  # A U, whose perimeter is longer than its hull.
    count, _, convexity = regions(Image.fromarray(pixels))
    assert (count, convexity) == pytest.approx((3, (250 + 306 * 80 / 108.83) / 2 / 7854), rel=1e-3)


def test_roughness_by_its_definition():
    rng = np.random.default_rng(0)
    vectors, layout = rng.normal(size=(30, 4)), rng.random((30, 2))
    squared = cdist(vectors, vectors, "sqeuclidean")
    near = np.take_along_axis(squared, cdist(layout, layout).argsort(1)[:, 1:7], 1)
    assert roughness(vectors, layout) == pytest.approx(near.mean() / squared[~np.eye(30, dtype=bool)].mean())


def test_every_measure_prefers_an_ordered_layout_to_a_shuffled_one():
    nap = sheet_of_units(150)
    layout = compute_layout(nap)
    good, bad = (asdict(map_quality(nap, points)) for points in (layout, np.random.default_rng(0).permutation(layout)))
    higher = {measure for measure in good if good[measure] > bad[measure]}
    assert (len(good), higher) == (7, {"component_area", "convexity", "trustworthiness"})


def test_the_callback_logs_them():
    trainer, run = fit(Neurogram(views=Views(quality=True), every_n_epochs=1), Lit(mlp()))
    for measure, value in asdict(map_quality(run[5]["net.2"].nap, run.layout("net.2"))).items():
        assert events(trainer.log_dir)[f"neurogram_quality/{measure}/net.2"][-1][1].simple_value == pytest.approx(value)
