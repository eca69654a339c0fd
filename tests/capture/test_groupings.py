import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from lightning_neurogram import Neurogram, NeurogramError, Only, Options, Random, Subgroups, Weighted, compute_profiles
from tests.support import Lit, Tally, assert_same_profiles, cnn, events, fit, images, mlp

PIXELS, LABELS = images(90).tensors
SOFT = torch.rand(90, 2, generator=torch.Generator().manual_seed(0))
DATA = [(PIXELS[n], LABELS[n], {"age": [9, 10, None][n // 30] or np.nan, "soft": SOFT[n]}) for n in range(90)]
MODEL = mlp()
MODEL[-1].weight.data *= 8
HIDDEN = MODEL[:3](PIXELS).detach()
CONFIDENCE, PREDICTED = MODEL(PIXELS).detach().softmax(1).max(1)
WRONG = PREDICTED != LABELS


def brightness(batch):
    return ["bright" if image.mean() > 0.25 else "dark" for image in batch[0]]


class Unsure:
    name = "unsure"

    def groups(self, sample):
        return ["sure", "unsure"]

    def assign(self, examples):
        return examples.probabilities.amax(1) < 0.6


def one_hot(groups, count):
    return (groups[:, None] == torch.arange(count)).float()


CASES = {
    "label": ("label", one_hot(LABELS, 3)),
    "predicted": ("predicted", one_hot(PREDICTED, 3)),
    "label_outcome": ("label_outcome", one_hot(2 * LABELS + WRONG, 6)),
    "predicted_outcome": ("predicted_outcome", one_hot(2 * PREDICTED + WRONG, 6)),
    "confusion": ("confusion", one_hot(3 * LABELS + PREDICTED, 9)),
    "confidence": ("confidence", one_hot(20 * PREDICTED + 2 * (CONFIDENCE * 10).long() + WRONG, 60)),
    "age": ("age", one_hot(torch.arange(90) // 30, 2)),
    "brightness": (brightness, one_hot(PIXELS.mean((1, 2, 3)) <= 0.25, 2)),
    "chosen": (Only(["2", 0]), one_hot(LABELS, 3)[:, [2, 0]]),
    "unions": (Only({"low": [0, 1], "high": [1, 2]}, name="unions"), torch.stack([LABELS < 2, LABELS > 0], 1).float()),
    "soft": (Weighted("soft", ["a", "b"]), SOFT),
    "second": (
        Only(["b"], Weighted("array", ["a", "b"], lambda batch: batch[2]["soft"].numpy()), "second"),
        SOFT[:, 1:],
    ),
    "unsure": (Unsure(), one_hot(CONFIDENCE < 0.6, 2)),
}


def test_all_groupings_share_one_pass_and_average_by_their_weights():
    calls = Tally()
    with MODEL.register_forward_hook(lambda module, inputs, output: calls.append(len(output))):
        profiles = compute_profiles(MODEL, DATA, groups=[spec for spec, _ in CASES.values()])
    assert sum(calls) == 7 + 7 + 90  # A trial, its check, and the pass.
    baseline = HIDDEN.mean(0)
    for name, (_, weights) in CASES.items():
        means = weights.T @ HIDDEN / weights.sum(0)[:, None]
        expected = means - (baseline if name in ("confusion", "confidence") else means.nanmean(0))
        np.testing.assert_allclose(profiles.by(name)["2"].values, expected, atol=1e-5, err_msg=name)
        assert profiles.by(name).counts.tolist() == (weights > 0).sum(0).tolist()
    assert profiles.by("age").groups == ["9", "10"]
    assert profiles.by("label_outcome").groups[:2] == ["0, right", "0, wrong"]


def test_the_callback_draws_every_grouping():
    groups = [*(spec for spec, _ in CASES.values()), "random", "subgroups"]
    trainer, run = fit(
        Neurogram(DATA, groups=groups, every_n_epochs=1, options=Options(example_inputs=True)), Lit(mlp())
    )
    tags = events(trainer.log_dir)
    assert all(f"neurogram_topomaps/net.2/{name}" in tags for name in run[5].groupings if name != "confidence")
    assert len(run[5].groupings) == len(groups)


def test_soft_targets_weigh_whole_feature_maps():
    targets = torch.eye(3)[LABELS] * 0.7 + 0.1
    options = Options(normalise="none")
    profiles = compute_profiles(cnn(), TensorDataset(PIXELS, targets), groups=["label", "soft_label"], options=options)
    mixed = np.einsum("gh,h...->g...", np.eye(3) * 0.7 + 0.1, profiles["2"].nap)
    np.testing.assert_allclose(profiles.by("soft_label")["2"].nap, mixed, atol=1e-5)


def test_random_groups_are_seeded_and_faint():
    first, again, other = (
        compute_profiles(MODEL, images(600), groups=[Random(3), "label"], options=Options(seed=seed))
        for seed in (0, 0, 1)
    )
    assert_same_profiles(first, again)
    assert first.counts.tolist() != other.counts.tolist()
    assert abs(first["2"].values).max() < 0.3 * abs(first.by("label")["2"].values).max()


def test_subgroups_find_hidden_kinds_and_keep_their_numbers(ample_time):
    pixels, kinds = images(120, classes=4).tensors
    pixels = pixels + 3 * (torch.arange(8) == kinds[:, None])[:, None, :, None]
    data = TensorDataset(pixels, kinds // 2)
    callback = Neurogram(data, ["input", "auto"], Subgroups(), align=False, options=Options(normalise="none"))
    run = fit(callback, Lit(mlp(units=32)))[1]
    assert run[5].counts.tolist() == [30, 30, 30, 30, 0, 0]
    assert sorted(run[5]["input"].nap[:4, 0].mean(2).argmax(1)) == [0, 1, 2, 3]
    for step in run.steps:
        np.testing.assert_allclose(run[step]["input"].values, run[5]["input"].values, atol=1e-5)


def test_an_example_input_belongs_to_its_group():
    pixels = torch.zeros(9, 1, 8, 8)
    pixels[range(9), 0, LABELS[:9] * 3] = 1
    data = TensorDataset(pixels, LABELS[:9])
    assert compute_profiles(MODEL, data).table.examples is None
    table = compute_profiles(MODEL, data, options=Options(example_inputs=True)).table
    assert [table.example_of(group)[:, 0, 0].argmax() // 6 for group in range(3)] == [0, 3, 6]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda: Only(["7"]), "Unknown group '7'"),
        (lambda: Only("cat"), "takes a list"),
        (lambda: "agee", "Did you mean 'age'"),
        (lambda: "soft", "one value per example"),
        (lambda: Weighted("soft", ["only one"]), r"gave the shape \[\d+, 2\]"),
        (lambda: Weighted("minus", ["a", "b"], lambda batch: -batch[2]["soft"]), "negative"),
        (lambda: Only([0], Weighted("soft", ["only one"])), r"'soft' has 1 groups, and gave the shape"),
        (lambda: Subgroups(layer="nope"), "Unknown layer to cluster"),
        (lambda: lambda batch: ["too few"], "has 1 values"),
        (lambda: nn.ReLU, "A grouping is"),
    ],
)
def test_bad_groupings_are_named(groups, message):
    with pytest.raises(NeurogramError, match=message):
        compute_profiles(MODEL, DATA, groups=groups())
