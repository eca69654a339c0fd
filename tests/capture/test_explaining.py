import numpy as np
import pytest
import torch
from torch import nn

from lightning_neurogram import Frames, NeurogramError, compute_layout, explain, largest_region
from tests.capture.test_frames import loader, network, utterances
from tests.support import cnn, images, words_in


@pytest.mark.parametrize(("layer", "depth"), [("2", 3), ("6", 7)])
def test_examples_saliency_and_an_optimised_image(layer, depth):
    model, data, units = cnn().eval(), images(), [1, 4]
    found = explain(model, data, layer, units, count=4)
    pixels = data.tensors[0].clone().requires_grad_()

    def drive(inputs):
        return model[:depth](inputs)[:, units].flatten(1).mean(1)

    drive(pixels).sum().backward()
    strongest = drive(pixels).argsort(descending=True)[:4]
    assert found.indices.tolist() == strongest.tolist()
    np.testing.assert_allclose(found.inputs, data.tensors[0][strongest])
    np.testing.assert_allclose(found.saliency, pixels.grad[strongest].abs(), atol=1e-6)
    assert drive(torch.tensor(found.optimised[None])).item() == pytest.approx(found.optimised_drive, rel=1e-4)
    assert found.optimised_drive > found.drives[0]
    assert pixels.min() <= found.optimised.min() < found.optimised.max() <= pixels.max()
    assert [len(axes.images) for axes in found.plot().axes] == [1] * 9


def test_for_frames_an_example_is_the_receptive_field_of_the_strongest_one():
    model = network()
    found = explain(model, loader(), "3", [2], count=2, task=Frames(step_ms=8))
    drives = [model[:4](one["features"])[2].detach() for one in utterances()]
    best = max(range(6), key=lambda number: drives[number].max())
    start = 2 * int(drives[best].argmax())
    assert found.indices[0] == best
    np.testing.assert_allclose(found.inputs[0], utterances()[best]["features"][:, start : start + 9])
    assert model[:4](torch.tensor(found.optimised))[2].item() == pytest.approx(found.optimised_drive, rel=1e-4)
    assert found.optimised_drive > found.drives[0]
    assert {"-20", "20"} < set(words_in(found.plot()))  # Milliseconds, of a window of 72.


@pytest.mark.parametrize(
    ("layer", "units", "message"),
    [("2", [6], "from 0 to 5"), ("2", [], "list of numbers"), ("[26]", [0], "exactly one")],
)
def test_bad_regions_are_named(layer, units, message):
    with pytest.raises(NeurogramError, match=message):
        explain(cnn(), images(), layer, units)


def test_token_inputs_are_explained_by_their_strongest_token():
    model = nn.Sequential(nn.Embedding(9, 4), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))
    model[0].weight.data[:, 0] = torch.arange(9.0)
    found = explain(model, [(torch.tensor([1, n, 3]), n % 2) for n in (2, 7, 5, 4)], "1", [0], count=2)
    assert (found.indices.tolist(), found.drives.tolist(), found.tokens[0]) == ([1, 2], [7, 5], ["1", "7", "3"])


def test_the_largest_active_region():
    layout = compute_layout(np.random.default_rng(0).normal(size=(3, 200)))
    large, small = (
        np.linalg.norm(layout - centre, axis=1) < radius for centre, radius in [((0.3, 0.5), 0.2), ((0.85, 0.5), 0.1)]
    )
    values = large + 3.0 * small - 1.0 * (layout[:, 1] > 0.85)
    assert largest_region(values, layout).tolist() == np.flatnonzero(large).tolist()
    assert largest_region(-values, layout).tolist() == np.flatnonzero(layout[:, 1] > 0.85).tolist()
    assert largest_region(-abs(values), layout).tolist() == []


def test_an_input_is_found_for_a_unit_that_is_silent_on_plain_ones():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2), torch.nn.ReLU(), torch.nn.Linear(2, 3))
    model[1].weight.data, model[1].bias.data = torch.eye(2, 64), torch.full((2,), -1.5)
    found = explain(model, images(), "2", [0])
    assert found.optimised_drive > found.drives[0] > 0
