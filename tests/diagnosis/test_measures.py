"""Separation, effective rank, the change of weights and the training maps, against plain computations."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import TensorDataset

from lightning_neurogram import NeurogramError, compute_profiles
from lightning_neurogram.analysis.evidence import Activations
from lightning_neurogram.capture.data.training_batches import TrainingSample
from lightning_neurogram.diagnosis.label_errors import _nearest_classes
from tests.diagnosis.fits import fitted, network, table
from tests.support import Lit, events, words_in


@pytest.mark.parametrize("units", [4, 64, 900])
def test_separation_is_within_three_points_of_a_logistic_regression(units):
    torch.manual_seed(units)
    digits, model = load_digits(), nn.Sequential(nn.Linear(64, units), nn.ReLU(), nn.Linear(units, 10))
    order = np.random.default_rng(0).permutation(len(digits.target))
    inputs, labels = torch.tensor(digits.data[order] / 16).float(), digits.target[order]
    layer = compute_profiles(model, TensorDataset(inputs, torch.tensor(labels)))["1"]
    hidden = model[:2](inputs).detach().numpy()
    expected = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)), hidden, labels, cv=2)
    assert layer.separation == pytest.approx(expected.mean(), abs=0.03)
    shares = (variances := np.linalg.svd(hidden - hidden.mean(0), compute_uv=False) ** 2)[
        variances > 0
    ] / variances.sum()
    assert layer.effective_rank == pytest.approx(np.exp(-shares @ np.log(shares)), rel=1e-3 if units <= 512 else 0.1)


def test_a_fit_has_training_maps_and_the_change_of_weights():
    model = Lit(network())
    before = copy.deepcopy(model.net)
    run = fitted(model=model, max_epochs=1, logger=TensorBoardLogger("logs"))
    last, (inputs, labels) = run[20], table(1000, 1)
    hidden = model.net[:4](inputs).detach()
    means = torch.stack([hidden[labels == label].mean(0) for label in range(4)]).numpy()
    np.testing.assert_allclose(last.training["net.3"].values, means - last["net.3"].baseline, atol=1e-5)
    right = model(inputs).argmax(1) == labels
    np.testing.assert_allclose(
        last.training.table.accuracy, [right[labels == n].float().mean() for n in range(4)], atol=1e-6
    )
    then, now = (nn.utils.parameters_to_vector(net[2].parameters()).detach() for net in (before, model.net))
    assert last["net.3"].weight_change == pytest.approx(float((now - then).norm() / then.norm()), rel=1e-5)
    scalars = events("logs/lightning_logs/version_0")
    for name in ("separation", "effective_rank", "weight_change"):
        assert scalars[f"neurogram_layers/{name}/net.3"][-1][1].simple_value == pytest.approx(
            getattr(last["net.3"], name)
        )
    assert f"{100 * last['net.3'].separation:.0f}" in words_in(run.plot(kind="layers"))
    assert f"{last.table.accuracy[0]:.0%} right" in words_in(last.plot())
    assert f"{last.training.table.accuracy[0]:.0%}" in words_in(last.plot(kind="training"))
    with pytest.raises(NeurogramError, match="no training examples"):
        run[0].plot(kind="training")


@pytest.mark.parametrize(("size", "most_bytes", "fewest"), [(32, 2**30, 1024), (1, 2**30, 64), (32, 4000, 250)])
def test_the_kept_batches_are_bounded_and_span_the_epoch(size, most_bytes, fewest):
    sample = TrainingSample(most_bytes, ranks=1)
    for epoch in (1, 2, 3):
        for place in range(1000):
            sample.add([torch.full((size,), 1000 * epoch + place)], epoch, place)
    kept = torch.cat([batch[0] for batch in sample.batches])
    assert fewest <= len(kept) <= min(2048, most_bytes / 8)
    assert kept.min() == 2000
    assert 2850 < kept.max() < 3000


def test_the_nearest_of_thousands_of_classes_is_found_in_little_memory():
    rng, classes = np.random.default_rng(0), 3000
    centres = rng.normal(size=(classes, 16))

    def rows(each):
        labels = np.arange(each * classes) // each
        sketch = (centres[labels] + 0.01 * rng.normal(size=(len(labels), 16))).astype(np.float32)
        keys, unknown = np.arange(len(labels)), np.zeros((len(labels), 0))
        return Activations(keys, keys * 0 + 1, 1 - keys % 2 * 2, labels, labels, unknown, unknown, {"last": sketch})

    held_out, training = rows(4), rows(1)
    tracemalloc.start()
    found = _nearest_classes(held_out, training, classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for (nearest, margins), expected in zip(found, (held_out, training), strict=True):
        np.testing.assert_array_equal(nearest, expected.labels)
        assert margins.min() > 0
    assert peak < 20e6  # A score for each row and class takes 288 MB.
