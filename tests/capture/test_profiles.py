"""Profiles against a slow version that takes one example and one position at a time."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from lightning_neurogram import Classification, NeurogramError, Options, compute_profiles
from tests.support import assert_same_profiles, cnn, images, mlp


def one_example(model, depth, image):
    activation = model.eval()[: depth + 1](image[None]).detach().requires_grad_()
    model[depth + 1 :](activation).max().backward()
    return activation[0].detach().numpy(), activation.grad[0].abs().numpy()


def centred(array, saliency, smoothing):
    size, reach = saliency.shape[1:], smoothing // 2
    positions = list(itertools.product(*map(range, size)))
    peak = max(
        positions, key=lambda at: saliency.mean(0)[tuple(slice(max(i - reach, 0), i + reach + 1) for i in at)].mean()
    )
    moved = np.zeros_like(array)
    for at in positions:
        to = [i + length // 2 - p for i, length, p in zip(at, size, peak, strict=True)]
        if all(0 <= i < length for i, length in zip(to, size, strict=True)):
            moved[:, *to] = array[:, *at]
    return moved


def slow_profile(model, depth, data, align, mask, options):
    inputs, labels = (tensor.numpy() for tensor in data.tensors)
    pairs = [one_example(model, depth, torch.tensor(image)) for image in inputs]
    raw = np.array([activation for activation, _ in pairs])
    if align and raw.ndim > 2:
        pairs = [[centred(array, pair[1], options.smoothing) for array in pair] for pair in pairs]

    def by_group(arrays):
        return np.array([np.mean([a for a, y in zip(arrays, labels, strict=True) if y == g], 0) for g in range(3)])

    def normalised(arrays):
        groups = by_group(arrays)
        return groups - {"groups": groups.mean(0), "examples": np.mean(arrays, 0), "none": 0}[options.normalise]

    nap = normalised([pair[0] for pair in pairs])
    if mask:
        nap = nap * np.array([(s - s.min()) / (s.max() - s.min()) for s in by_group([pair[1] for pair in pairs])])
    flat = nap.reshape(3, nap.shape[1], -1)
    values = {
        "mean": flat.mean(2) if mask else normalised(raw).reshape(flat.shape).mean(2),
        "max": flat.max(2),
        "centre": nap[:, :, *(length // 2 for length in nap.shape[2:])],
    }[options.aggregate]
    signs = np.where((raw > 0).any(0).reshape(flat.shape[1:]).any(1), 1, -1)
    activity = by_group((raw.reshape(len(raw), *flat.shape[1:]) * signs[:, None]).clip(min=0)).mean(2)
    if options.sensitivity == "sum":
        activity = activity * np.bincount(labels)[:, None]
    return nap, values, activity / activity.sum(0)


@given(
    align=st.booleans(),
    mask=st.booleans(),
    seed=st.integers(0, 99),
    options=st.builds(
        Options,
        smoothing=st.sampled_from([1, 3]),
        normalise=st.sampled_from(["groups", "examples", "none"]),
        aggregate=st.sampled_from(["mean", "max", "centre"]),
        sensitivity=st.sampled_from(["mean", "sum"]),
    ),
)
def test_profiles_equal_the_slow_version(align, mask, seed, options):
    model, data = cnn(seed=seed), images(20, seed=seed)
    profiles = compute_profiles(model, DataLoader(data, 7), align=align, mask=mask, options=options)
    assert list(profiles) == ["2", "6"]
    for name, layer in profiles.items():
        nap, values, sensitivity = slow_profile(model, int(name), data, align, mask, options)
        np.testing.assert_allclose(layer.nap, nap, atol=2e-5)
        np.testing.assert_allclose(layer.values, values, atol=2e-5)
        np.testing.assert_allclose(layer.sensitivity, sensitivity, atol=2e-5)
        entropy = -(sensitivity * np.log(sensitivity.clip(min=1e-30))).sum(0) / np.log(3)
        np.testing.assert_allclose(layer.entropy, entropy, atol=1e-4)


def test_large_feature_maps_equal_the_slow_version():
    torch.manual_seed(0)
    model, data = nn.Sequential(nn.Conv2d(1, 350, (3, 4)), nn.ReLU(), nn.Flatten(), nn.Linear(10500, 3)), images(20)
    nap, _, _ = slow_profile(model, 1, data, True, True, Options())
    for groups in (["label"], ["label", "predicted"]):  # One grouping slides into its sums; two share a scatter.
        np.testing.assert_allclose(compute_profiles(model, data, groups=groups, mask=True)["1"].nap, nap, atol=1e-5)


def test_one_dimensional_convolutions_equal_the_slow_version():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(4, 5, 3), nn.Tanh(), nn.Flatten(), nn.Linear(45, 3))
    data = TensorDataset(torch.randn(21, 4, 11), torch.arange(21) % 3)
    nap, _, _ = slow_profile(model, 1, data, True, True, Options())
    np.testing.assert_allclose(compute_profiles(model, data, mask=True)["1"].nap, nap, atol=1e-5)


@given(batch_size=st.integers(1, 70), shuffle=st.booleans())
def test_batch_size_and_shuffling_do_not_matter(batch_size, shuffle):
    expected = compute_profiles(cnn(), images(), examples_per_group=9)
    loader = DataLoader(images(), batch_size, shuffle=shuffle, drop_last=True)
    assert_same_profiles(compute_profiles(cnn(), loader, examples_per_group=9), expected)


@given(order=st.permutations(range(30)))
def test_order_does_not_matter(order):
    assert_same_profiles(compute_profiles(cnn(), Subset(images(30), order)), compute_profiles(cnn(), images(30)))


@given(classes=st.integers(2, 7), count=st.integers(7, 40), seed=st.integers(0, 99))
def test_normalised_profiles_sum_to_zero_and_sensitivities_to_one(classes, count, seed):
    for layer in compute_profiles(cnn(classes, seed), images(count, classes, seed)).values():
        np.testing.assert_allclose(layer.nap.sum(0), 0, atol=1e-5)
        np.testing.assert_allclose(layer.values.sum(0), 0, atol=1e-5)
        np.testing.assert_allclose(layer.sensitivity.sum(0), 1, atol=1e-5)
        assert layer.nap.dtype == layer.values.dtype == layer.entropy.dtype == np.float32


def profile_of(activations, labels, classes=3, **settings):
    """The profile of a layer whose activations are given."""
    activations = torch.as_tensor(activations, dtype=torch.float32)
    model = nn.Sequential(nn.Identity(), nn.Flatten(), nn.Linear(activations[0].numel(), classes))
    data = TensorDataset(activations, torch.as_tensor(labels))
    return compute_profiles(model, data, "0", task=Classification(), **settings)["0"]


def test_the_thesis_example_of_normalisation():
    layer = profile_of([[1, 1.2], [2, 1], [1.4, 2]], [0, 1, 2])
    np.testing.assert_allclose(layer.nap, [[-0.47, -0.20], [0.53, -0.40], [-0.07, 0.60]], atol=0.005)


def test_dead_rare_selective_and_negative_units():
    labels = np.arange(600) % 3
    rare = np.arange(600) == 0
    layer = profile_of(np.c_[0 * labels, 0 * labels + 2, rare, labels == 1, -1.0 * (labels == 2)], labels)
    assert layer.dead.tolist() == [True, True, False, False, False]
    assert layer.rare.tolist() == [False, False, True, False, False]
    np.testing.assert_allclose(layer.entropy, [1, 1, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(layer.sensitivity[:, 4], [0, 0, 1])


def test_an_absent_class_takes_no_part():
    layer = profile_of([[1, 0], [3, 4]], [0, 2])
    np.testing.assert_array_equal(layer.values, [[-1, -2], [np.nan, np.nan], [1, 2]])
    np.testing.assert_allclose(layer.sensitivity, [[0.25, 0], [0, 0], [0.75, 1]])
    np.testing.assert_allclose(layer.entropy, [0.8113, 0], atol=1e-4)


def test_flat_saliency_moves_and_masks_nothing():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    unaligned = compute_profiles(model, images(), align=False)
    assert_same_profiles(compute_profiles(model, images(), options=Options(smoothing=3)), unaligned)
    nn.init.constant_(model[-1].weight, 0.3)
    assert_same_profiles(compute_profiles(model, images(), mask=True), unaligned)


def test_a_spectrogram_moves_in_time_only():
    pixels = torch.zeros(4, 1, 5, 9)
    pixels[range(4), 0, 0, [0, 3, 7, 8]] = 1
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(1, 2))
    nn.init.ones_(model[0].weight)
    data, options = TensorDataset(pixels, torch.zeros(4, dtype=int)), Options(normalise="none")
    for align, place in [("time", [0, 4]), (True, [2, 4])]:
        nap = compute_profiles(model, data, "input", align=align, options=options)["input"].nap
        assert np.argwhere(nap[0, 0]).tolist() == [place]


def test_the_random_position_is_shared():
    layer = compute_profiles(cnn(), images(), options=Options(aggregate="random"))["2"]
    assert (layer.nap == layer.values[..., None, None]).all((0, 1)).sum() == 1


def test_maps_are_pooled_after_alignment_to_fit_the_budget(said):
    whole = compute_profiles(cnn(), images(), "2")["2"]
    pooled = compute_profiles(cnn(), images(), "2", options=Options(sums_mb=1250 / 2**20))["2"]
    np.testing.assert_allclose(pooled.nap, whole.nap.reshape(3, 6, 3, 2, 3, 2).mean((3, 5)), atol=1e-6)
    np.testing.assert_array_equal(pooled.values, whole.values)
    assert "pooled after alignment: 2 to 3x3" in said[-1]
    with pytest.raises(NeurogramError, match="sums_mb"):
        compute_profiles(cnn(), images(), options=Options(sums_mb=0.0001))


def test_the_split_half_error_estimates_the_real_one():
    rng = np.random.default_rng(0)
    labels, means = np.arange(300) % 3, rng.normal(size=(3, 400))
    layer = profile_of(means[labels] + 3 * rng.normal(size=(300, 400)), labels, options=Options(normalise="none"))
    real = np.linalg.norm(layer.values - means, axis=1) / np.linalg.norm(layer.values, axis=1)
    np.testing.assert_allclose(layer.error, real, rtol=0.15)


def test_results_read_well():
    profiles = compute_profiles(mlp(), images(), groups=["label", "predicted"])
    assert repr(profiles).startswith("Profiles by label (0, 1, 2) of 60 examples; also by predicted\n  2: 12 units")
    assert profiles.by("predicted").by("label")["2"] is profiles["2"]
    with pytest.raises(KeyError, match="Did you mean 'predicted'"):
        profiles.by("predict")
    assert "nothing" not in profiles
