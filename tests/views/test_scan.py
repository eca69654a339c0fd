import io

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from lightning_neurogram import (
    Frames,
    Neurogram,
    NeurogramError,
    Options,
    Views,
    compute_profiles,
    largest_region,
    shared_space,
    utterance_activity,
)
from lightning_neurogram.drawing.sheet import Grid
from lightning_neurogram.views.scan import activity_distribution
from tests.capture.test_frames import Listener, loader, network, utterances
from tests.capture.test_profiles import profile_of
from tests.support import cnn, events, fit, images


def test_sensitivity_by_layer_and_for_the_network():
    profiles = compute_profiles(cnn(), images(), ["input", "auto"])
    by_layer = [profiles[name].sensitivity.mean(1) for name in ("2", "6")]
    np.testing.assert_allclose(profiles.layer_sensitivity, by_layer)
    np.testing.assert_allclose(profiles.network_sensitivity, np.mean(by_layer, 0))
    panel = next(mark for mark in activity_distribution(profiles).marks if isinstance(mark, Grid)).values[:, 1]
    first = profiles["6"].sensitivity[profiles.network_sensitivity.argmax()]
    np.testing.assert_allclose(panel[::-1] / panel[0], np.quantile(first, np.linspace(0, 1, 100)) / first.max(), 1e-4)


@pytest.mark.parametrize("method", ["tsne", "disc"])
def test_units_of_several_runs_that_favour_a_group_share_a_named_region(method):
    def run(seed):
        favourites = np.arange(45) % 3
        activity = (favourites == np.arange(3)[:, None]) + 0.2 * np.random.default_rng(seed).random((3, 45))
        return {"layer": profile_of(activity, range(3), class_names=["cat", "dog", "eel"])}

    space = shared_space({"a": run(0), "b": run(1)}, method)
    for favourite in range(3):  # One unbroken region holds all that favour a group, from both runs.
        units = np.arange(favourite, 90, 3)
        np.testing.assert_array_equal(largest_region(np.isin(np.arange(90), units), space.points), units)
    dots = space.plot("entropy").axes[0].collections[0].get_offsets()
    np.testing.assert_array_equal(dots, space.points)
    names = {text.get_text(): text.get_position() for text in space.plot().axes[0].texts}
    assert {name: KDTree(dots).query(at)[1] % 3 for name, at in names.items()} == {"cat": 0, "dog": 1, "eel": 2}
    assert [axes.get_title() for axes in space.plot("layers").axes] == ["a: layer", "b: layer"]
    with pytest.raises(NeurogramError, match="same groups"):
        shared_space({"a": run(0), "b": compute_profiles(cnn(), images())})


def test_an_utterance_frame_by_frame():
    model = network()
    activity = utterance_activity(model, loader())
    np.testing.assert_allclose(activity.layers["3"], model[:4](utterances()[0]["features"]).detach().T, atol=1e-6)
    shared_space(compute_profiles(model, loader(), groups="phone", task=Frames())).animate(activity, "utterance.gif")
    assert Image.open("utterance.gif").n_frames == len(activity.predicted) == 27


@pytest.mark.parametrize("example_inputs", [False, True])
def test_the_callback_logs_them_and_an_utterance_only_if_asked(example_inputs):
    callback = Neurogram(
        groups="phone",
        task=Frames(),
        every_n_epochs=1,
        options=Options(example_inputs=example_inputs),
        views=Views(pictures="all"),
    )
    tags = events(fit(callback, Listener(network()), (loader(), loader()))[0].log_dir)
    expected = ["sensitivity/network", "sensitivity/by_depth", "sensitivity/activity_distribution"]
    expected += [f"shared_space/{kind}" for kind in ("regions", "entropy", "layers")]
    assert all(f"neurogram_{tag}" in tags for tag in expected)
    films = [
        Image.open(io.BytesIO(value.image.encoded_image_string))
        for _, value in tags.get("neurogram_shared_space/utterance", [])
    ]
    assert [film.n_frames for film in films] == [27] * example_inputs
