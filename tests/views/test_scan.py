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
    compute_profiles,
    shared_space,
    utterance_activity,
)
from tests.capture.test_frames import Listener, loader, network, utterances
from tests.capture.test_profiles import profile_of
from tests.support import cnn, events, fit, images


def test_sensitivity_by_layer_and_for_the_network():
    profiles = compute_profiles(cnn(), images(), ["input", "auto"])
    by_layer = [profiles[name].sensitivity.mean(1) for name in ("2", "6")]
    np.testing.assert_allclose(profiles.layer_sensitivity, by_layer)
    np.testing.assert_allclose(profiles.network_sensitivity, np.mean(by_layer, 0))
    panels = [axes.images[0].get_array() for axes in profiles.plot(kind="distribution").axes[:3]]
    first = profiles["6"].sensitivity[profiles.network_sensitivity.argmax()]
    np.testing.assert_allclose(panels[0][[0, -1], 1], [first.min(), first.max()], rtol=1e-5)


@pytest.mark.parametrize("method", ["tsne", "disc"])
def test_units_of_several_runs_that_favour_a_group_share_a_named_region(method):
    def run(seed):
        favourites = np.arange(45) % 3
        activity = (favourites == np.arange(3)[:, None]) + 0.2 * np.random.default_rng(seed).random((3, 45))
        return {"layer": profile_of(activity, range(3), class_names=["cat", "dog", "eel"])}

    space = shared_space({"a": run(0), "b": run(1)}, method)
    points = space.by_layer()
    nearest = KDTree(points["a: layer"]).query(points["b: layer"])[1]
    assert np.mean(nearest % 3 == np.arange(45) % 3) > 0.85
    names = {text.get_text(): text.get_position() for text in space.plot().axes[0].texts}
    assert {name: KDTree(space.points).query(at)[1] % 3 for name, at in names.items()} == {"cat": 0, "dog": 1, "eel": 2}
    assert len(space.plot("layers").axes) == 2
    assert len(space.plot("entropy").axes[0].collections[0].get_offsets()) == 90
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
        groups="phone", task=Frames(), every_n_epochs=1, options=Options(example_inputs=example_inputs)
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
