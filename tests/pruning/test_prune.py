import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision import models

from lightning_neurogram import Frames, NeurogramError, Options, compare_pruning, compute_profiles, load_pruned, prune
from lightning_neurogram.pruning.criteria import CRITERIA, by_redundancy, counts_to_keep
from lightning_neurogram.pruning.pruner import Pruner
from lightning_neurogram.pruning.trials import for_pruning
from tests.capture import test_frames
from tests.capture.test_sample import Counted
from tests.support import Lit, cnn, images, loaders, make_trainer, mlp

DATA = images(600)
PIXELS = DATA.tensors[0]


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


def with_twins(model, *layers):
    """Makes the second half of each layer's units copies of the first, so that half can go for nothing."""
    for tensor in (tensor for layer in layers for tensor in layer.state_dict().values() if tensor.ndim):
        tensor[len(tensor) // 2 :] = tensor[: len(tensor) // 2].clone()
    return model.eval()


def dense():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Sigmoid(), nn.Linear(16, 12), nn.GELU(), nn.Linear(12, 3))
    return with_twins(model, model[1], model[3])


def convolutions():
    stages = [
        nn.Conv2d(1, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(True),
        nn.Conv2d(8, 6, 3, 2, bias=False),
        nn.Tanh(),
    ]
    model = nn.Sequential(*stages, nn.Flatten(), nn.Linear(24, 3))
    model(PIXELS)
    return with_twins(model, model[0], model[1], model[3])


def one_dimensional():
    stages = [nn.Flatten(1, 2), nn.Conv1d(8, 10, 3), nn.ReLU(), nn.BatchNorm1d(10), nn.Conv1d(10, 3, 3, dilation=2)]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool1d(1), nn.Flatten())
    model(PIXELS)
    return with_twins(model, model[1], model[3])


def residual():
    block = models.resnet.BasicBlock(4, 4)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), block, nn.Flatten(), nn.Linear(144, 3))
    return with_twins(model, model[0], block.conv1, block.bn1, block.conv2, block.bn2)


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True)
    return with_twins(
        nn.Sequential(nn.Flatten(1, 2), nn.Linear(8, 8), block, nn.Flatten(), nn.Linear(64, 3)), block.linear1
    )


@pytest.mark.parametrize("build", [dense, convolutions, one_dimensional, residual, transformer])
def test_duplicate_units_go_for_nothing_and_only_by_refitting(build):
    torch.manual_seed(0)
    model = build()
    before, expected = copy.deepcopy(model.state_dict()), model(PIXELS)
    smaller, crude = (prune(model, DATA, 0.5, refit=refit) for refit in (True, False))
    assert size(crude) <= size(smaller) < size(model)
    errors = [(pruned(PIXELS) - expected).std() / expected.std(0).mean() for pruned in (smaller, crude)]
    assert errors[0] < 0.02 < errors[1]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(load_pruned(model, smaller.state_dict())(PIXELS), smaller(PIXELS))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_refitting_helps_every_criterion(criterion):
    model = cnn().eval()
    smaller, crude = (prune(model, DATA, 0.5, criterion=criterion, refit=refit) for refit in (True, False))
    assert smaller[0].out_channels + smaller[5].out_features == 9
    assert F.mse_loss(smaller(PIXELS), model(PIXELS)) < 0.7 * F.mse_loss(crude(PIXELS), model(PIXELS))


def test_each_criterion_keeps_what_it_says():
    model = cnn()
    curves = compare_pruning(model, DATA, amounts=[0.5], refit=False, test_data=DATA)
    kept = {point.criterion: point.kept for point in curves.points}
    first, second = compute_profiles(model, DATA).values()
    lowest = np.argsort(np.r_[first.entropy, second.entropy])[:9]
    assert set(kept["entropy"]["5"]) <= set(lowest - 6)
    assert kept["entropy_per_layer"]["5"] == sorted(np.argsort(second.entropy)[:6])
    assert kept["profile"]["5"] == sorted(np.argsort((second.values**2).sum(0))[6:])
    assert kept["weight_norm"]["5"] == sorted(model[5].weight.abs().sum(1).argsort()[6:].tolist())


def test_redundancy_is_greedy_least_squares():
    rng = np.random.default_rng(0)
    units, weights = rng.normal(size=(500, 12)) @ rng.normal(size=(12, 12)), rng.normal(size=(12, 5))
    units -= units.mean(0)
    expected = []
    for _ in range(6):
        left = [unit for unit in range(12) if unit not in expected]
        expected.append(
            min(left, key=lambda unit: np.linalg.lstsq(units[:, [*expected, unit]], units @ weights)[1].sum())
        )
    order = by_redundancy([(torch.tensor(units.T @ units / 500), torch.tensor(weights))])[0].tolist()
    assert (order[:6], sorted(order)) == (expected, list(range(12)))


@given(units=st.lists(st.integers(2, 50), min_size=1, max_size=6), amount=st.floats(0, 0.999))
def test_no_layer_is_emptied_and_the_total_is_right(units, amount):
    counts = counts_to_keep(units, amount)
    assert all(1 <= count <= whole for count, whole in zip(counts, units, strict=True))
    assert min(counts) == 1 or sum(units) - sum(counts) == round(amount * sum(units))


def test_entropy_over_all_layers_empties_none():
    smaller = prune(cnn(), DATA, 0.99, criterion="entropy")
    assert (smaller[0].out_channels, smaller[5].out_features) == (1, 1)


def test_what_is_not_safe_is_left_alone_and_listed(said):
    class Awkward(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.wide, self.norm = nn.Conv2d(1, 4, 3), nn.Linear(144, 12), nn.LayerNorm(12)
            self.free, self.head = nn.Linear(12, 10), nn.Linear(10, 3)

        def forward(self, x):
            return self.head(self.free(self.norm(self.wide(self.conv(x).relu().view(-1, 144)))).relu())

    model = Awkward()
    model.free.requires_grad_(False)
    smaller = prune(model, DATA, 0.5)
    assert (smaller.conv.out_channels, smaller.wide.out_features, smaller.free.out_features) == (4, 12, 5)
    assert not smaller.free.weight.requires_grad
    assert all(f"{name} (" in said[-1] for name in ("conv", "wide", "head"))
    with pytest.raises(NeurogramError, match="No layer of this model can be pruned"):
        prune(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), DATA, 0.5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.resnet18(num_classes=3),
        lambda: models.mobilenet_v2(num_classes=3, width_mult=0.25),
        lambda: models.SwinTransformer([4, 4], 12, [2], [2], [4, 4], num_classes=3),
        lambda: models.VisionTransformer(32, 16, 2, 2, 16, 64, num_classes=3),
    ],
)
def test_torchvision_models_shrink_inside_their_blocks(build):
    data, model = TensorDataset(torch.randn(12, 3, 32, 32), torch.arange(12) % 3), build()
    smaller = prune(model, data, 0.5)
    assert size(smaller) < 0.9 * size(model)
    assert smaller.training
    assert smaller(data.tensors[0]).isfinite().all()


def test_a_frame_model_is_scored_by_its_transcripts():
    model = with_twins(network := test_frames.network(), network[0], network[2])
    curves = compare_pruning(
        model, test_frames.loader(), ["redundancy"], [0.5], test_data=test_frames.loader(), task=Frames()
    )
    assert curves.points[0].accuracy == curves.accuracy < 0  # Untrained, it says far more than the transcripts hold.
    assert curves.points[0].parameters < curves.parameters


def trained():
    model = Lit(mlp(units=64))
    make_trainer(max_epochs=3, logger=False).fit(model, DataLoader(images(600, seed=1), 32), loaders()[1])
    return model


def test_as_much_as_fits_a_loss_is_chosen_and_scored_on_different_examples():
    model, data = trained(), Counted(images(1200), images(1200).tensors[1])
    smaller = prune(model, data, max_loss=0.01)
    assert 2 <= smaller.net[1].out_features <= 8
    assert (smaller(PIXELS).argmax(1) == DATA.tensors[1]).float().mean() > 0.97
    assert np.bincount(np.array(list(data.read), int)).mean() < 2.1  # Once to draw the sample, and once for its half.


def test_the_removal_goes_to_the_layer_that_can_spare_it():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 30))
    smaller = prune(with_twins(model, model[3]), TensorDataset(PIXELS), 0.25)
    assert (smaller[1].out_features, smaller[3].out_features) == (16, 8)


@pytest.mark.parametrize("criterion", ["redundancy", "weight_norm"])
def test_a_speedup_is_reached_with_no_more_than_it_takes_and_reported(criterion, said):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 30), nn.ReLU(), nn.Linear(30, 3))
    smaller = prune(model, DATA, speedup=3, criterion=criterion, refit=False)
    before, after = (sum(layer.weight.numel() for layer in one[1::2]) for one in (model, smaller))
    assert 3 <= before / after < 3.4
    assert f"takes {before / after:.2f} times fewer operations, and has " in said[-1]


def test_distillation_mends_what_a_linear_refit_cannot():
    model = cnn().eval()
    pruned, fresh = prune(model, DATA, 0.6), images(300, seed=5).tensors[0]
    with for_pruning(model, DATA, None, Options()) as ready:
        pruner = Pruner(ready)
        refitted = pruner.smaller(pruner.kept("redundancy", 0.6), refit=True, passes=0)
    errors = [F.mse_loss(one(fresh).log_softmax(1), model(fresh).log_softmax(1)) for one in (pruned, refitted)]
    assert errors[0] < 0.9 * errors[1]


def test_max_loss_keeps_its_word_on_fresh_data_and_claims_nothing_from_little(said):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(21_000, 12, generator=generator)
    model = nn.Sequential(nn.Linear(12, 48), nn.Tanh(), nn.Linear(48, 4)).requires_grad_(False)
    model[0].weight *= 3
    labels, costs = model(inputs).argmax(1), []
    for start in range(0, 3000, 600):
        smaller = prune(model, TensorDataset(inputs[start : start + 600], labels[start : start + 600]), max_loss=0.1)
        costs.append(float((smaller(inputs[3000:]).argmax(1) != labels[3000:]).float().mean()))
    assert 0.02 < min(costs) <= max(costs) < 0.1
    assert size(prune(model, TensorDataset(inputs[:100], labels[:100]), max_loss=0.01)) == size(model)
    assert "49 examples to score on leave too much doubt" in said[-2]


def test_a_pruned_model_exports_trains_on_and_loads_again():
    smaller = prune(trained(), DATA, 0.75)
    buffer = io.BytesIO()
    torch.export.save(torch.export.export(smaller.net, (PIXELS,)), buffer)
    buffer.seek(0)
    torch.testing.assert_close(torch.export.load(buffer).module()(PIXELS), smaller(PIXELS))
    before, trainer = smaller.net[1].weight.clone(), make_trainer()
    trainer.fit(smaller, *loaders())
    trainer.save_checkpoint("pruned.ckpt")
    assert not torch.equal(smaller.net[1].weight, before)
    again = load_pruned(Lit(mlp(units=64)), "pruned.ckpt")
    torch.testing.assert_close(again(PIXELS), smaller(PIXELS), rtol=0, atol=0)
    assert again.net[1].out_features == 16
    with pytest.raises(NeurogramError, match="not a pruned Lit"):
        load_pruned(Lit(), "pruned.ckpt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either amount"),
        ({"amount": 80}, "from 0 to below 1"),
        ({"amount": 0.5, "max_loss": 0.01}, "either amount"),
        ({"amount": 0.5, "criterion": "entropie"}, "Did you mean 'entropy'"),
        ({"max_loss": 1}, "0.01 for one point"),
        ({"speedup": 0.5}, "at least 1"),
        ({"speedup": 100}, "only 12.00 times"),
        ({"remove": [1, 2]}, "a list of units for each layer"),
        ({"remove": {"7": [1]}}, "prunable layer"),
        ({"remove": {"1": [12]}}, "from 0 to 11"),
        ({"remove": {"1": 3}}, "from 0 to 11"),
        ({"remove": {"1": range(6), "2": range(6, 12)}}, "without a unit"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(NeurogramError, match=message):
        prune(mlp(), DATA, **arguments)


@pytest.mark.parametrize(
    ("criteria", "amounts"),
    [("random", [0.5]), (None, [0.5]), (iter(["random"]), [0.5]), (["random"], 0.5), (["random"], iter([0.5]))],
)
def test_a_comparison_refuses_what_is_not_a_list(criteria, amounts):
    with pytest.raises(NeurogramError, match="are lists"):
        compare_pruning(mlp(), DATA, criteria, amounts)


@pytest.mark.parametrize("seed", range(3))
def test_redundancy_survives_a_covariance_that_rounding_made_indefinite(seed):
    torch.manual_seed(seed)
    causes, noise = torch.randn(128, 3), 1e-3 * torch.randn(128, 128)
    order = by_redundancy([(causes @ causes.T + noise + noise.T, torch.randn(128, 10))])[0].tolist()
    assert sorted(order) == list(range(128))
    assert torch.linalg.matrix_rank(causes[order[:3]]) == 3
