import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)
from torchvision.models import mobilenet_v3_large

from lightning_neurogram import NeurogramError, Options, compute_profiles
from lightning_neurogram.capture.data.choice import choose
from lightning_neurogram.capture.request import Request
from lightning_neurogram.profiling.compute import set_up_alone
from tests.support import Tally, assert_same_profiles, cnn, images, mlp


class Counted(Dataset):
    def __init__(self, data, targets=None, classes=None):
        self.data, self.targets, self.classes, self.read = data, targets, classes, Tally()

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        self.read.append(index)
        return self.data[index]


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from images()


@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=8), cap=st.integers(1, 30), total=st.integers(8, 100))
def test_the_choice_keeps_to_its_caps_and_its_weights_restore_the_sizes(sizes, cap, total):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    choice = choose(np.arange(len(strata)), strata, cap, total, seed=0)
    counts = np.bincount(strata[choice.indices])
    assert counts.sum() == min(total, np.minimum(sizes, cap).sum())
    assert counts.max() <= cap
    assert (counts >= np.minimum(sizes, counts.max() - 1)).all()
    np.testing.assert_allclose(np.bincount(strata[choice.indices], choice.weights), sizes)
    assert abs(np.bincount(strata[choice.indices], choice.halves)).max() <= 1


def test_data_sorted_by_class_gives_every_class():
    data = images(300)
    ordered = Counted(Subset(data, data.tensors[1].argsort().tolist()))
    assert compute_profiles(mlp(), ordered, options=Options(max_examples=30)).counts.tolist() == [10, 10, 10]


def test_listed_labels_spare_the_scan_and_give_the_same_sample():
    data = images(300)
    listing, silent = Counted(data, data.tensors[1].tolist()), Counted(data)
    assert_same_profiles(*(compute_profiles(mlp(), each, examples_per_group=5) for each in (listing, silent)))
    assert len(listing.read) == 15 + 7  # And a trial batch.
    assert len(silent.read) >= 300


def test_listed_labels_and_names_that_the_dataset_does_not_yield_are_not_believed():
    data = images(90)
    remapped = Counted(data, (np.arange(90) // 30).tolist(), ["a", "b", "c"])
    assert_same_profiles(*(compute_profiles(mlp(), each, examples_per_group=5) for each in (remapped, data)))


def test_class_names_come_through_wrappers():
    named = Counted(images(), classes=["cat", "dog", "eel"])
    assert compute_profiles(mlp(), Subset(ConcatDataset([named, named]), range(70))).groups == named.classes
    with pytest.raises(NeurogramError, match="2 names, but the model has 3 classes"):
        compute_profiles(mlp(), named, class_names=["a", "b"])


@pytest.mark.parametrize("empty", [Subset(images(), []), Counted([], targets=[]), TensorDataset(*images()[:0])])
def test_an_empty_part_of_a_concatenation_is_passed_over(empty):
    assert_same_profiles(compute_profiles(mlp(), ConcatDataset([images(), empty])), compute_profiles(mlp(), images()))


def test_a_samplers_side_of_a_split_is_respected():
    data = Counted(images())
    profiles = compute_profiles(mlp(), DataLoader(data, 8, sampler=SubsetRandomSampler(range(30, 60))))
    assert min(data.read) == 30
    assert profiles.counts.tolist() == [10, 10, 10]


def test_weights_undo_the_even_sampling():
    labels = torch.tensor([0] * 90 + [1] * 10)
    model = mlp(2)
    model[-1].bias.data = torch.tensor([50.0, 0])
    profiles = compute_profiles(model, TensorDataset(torch.zeros(100, 64), labels), None, ["label", "predicted"], 10)
    assert profiles.by("predicted").counts.tolist() == [20, 0]
    assert profiles.by("predicted").table.accuracy[0] == pytest.approx(0.9)


def test_a_stream_gives_a_bounded_prefix(said):
    profiles = compute_profiles(cnn(), DataLoader(Endless(), 10), options=Options(max_examples=60))
    assert_same_profiles(profiles, compute_profiles(cnn(), images()))
    assert "first 60 examples" in said[0]
    capped = compute_profiles(cnn(), DataLoader(Endless(), 10), examples_per_group=7, options=Options(max_examples=60))
    assert_same_profiles(capped, compute_profiles(cnn(), images(), examples_per_group=7))


def test_examples_beyond_the_cache_are_read_again_with_the_same_noise():
    class Noisy(Counted):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image + torch.randn(1) + np.random.rand(), label  # noqa: NPY002

    cached, reread = Noisy(images()), Noisy(images())
    expected = compute_profiles(cnn(), DataLoader(cached, 10))
    assert_same_profiles(compute_profiles(cnn(), DataLoader(reread, 10), options=Options(cache_mb=0.006)), expected)
    assert len(reread.read) > len(cached.read)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (images().tensors, "TensorDataset"),
        (iter(DataLoader(images())), "iterator"),
        (Subset(images(), []), "empty"),
        (3, "DataLoader or a Dataset"),
        (TensorDataset(torch.zeros(4, 64), torch.full((4,), -100)), "No held-out example"),
        (images(classes=5), "label 4, but the model has 3 outputs"),
        ([(torch.zeros(64), "cat")], "not class numbers"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(NeurogramError, match=message):
        compute_profiles(mlp(), data)


def test_a_model_of_many_small_layers_gets_batches_that_are_worth_their_calls():
    def batch_size(model):
        data = TensorDataset(torch.zeros(64, 3, 96, 96), torch.arange(64) % 2)
        with set_up_alone(model, data, None, Request(align=False)) as ready:
            return ready.sample.batch_size

    wide = torch.nn.Sequential(torch.nn.Conv2d(3, 256, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    assert batch_size(mobilenet_v3_large()) >= 24
    assert batch_size(wide) == 8
