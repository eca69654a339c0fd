"""On a clock that ticks with the model's work, so that the machine's speed plays no part."""

import numpy as np
import pytest
from pytorch_lightning.callbacks import EarlyStopping
from torch.utils.data import DataLoader, Subset

from lightning_neurogram import Neurogram, Options, Views, compute_profiles
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.monitor import budget, run
from lightning_neurogram.monitor.schedule import Due, Schedule
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.replay import replay
from tests.support import Lit, Tally, assert_same_profiles, cnn, fit, images


@pytest.fixture
def metered(monkeypatch):
    """A model for which a second passes with each example forwards, and two more backwards."""
    seconds = Tally()

    class Metered(Lit):
        def forward(self, x):
            logits = self.net(x)
            seconds.append(len(x) * (1 + 2 * logits.requires_grad))
            return logits

    monkeypatch.setattr(run, "Clock", lambda: budget.Clock(lambda: sum(seconds)))
    return Metered()


def test_the_budget_skips_all_but_the_first_and_last_and_says_so_once(metered, said):
    assert fit(Neurogram(images()), metered, max_epochs=3, limit_val_batches=0)[1].steps == [0, 15]
    assert sum("skipping snapshots" in line for line in said) == 1
    assert fit(Neurogram(images(), every_n_epochs=1), metered, max_epochs=2, limit_val_batches=0)[1].steps == [0, 5, 10]


def test_long_epochs_are_due_every_twenty_minutes():
    now = [0.0]
    schedule, taken = Schedule(None, None, 0, budget.Clock(lambda: now[0]), Ranks()), []
    for step in range(1, 10_000):
        now[0] += 1
        if schedule.after_step(step, epoch=3) is Due.REGULAR:
            schedule.taken(step, None)
            taken.append(step)
    assert 20 * 60 <= np.diff(taken).min() <= np.diff(taken).max() <= 20 * 60 + 16


@pytest.mark.parametrize("stops_early", [False, True])
@pytest.mark.parametrize("watched", [False, True])
def test_with_as_much_held_out_as_training_data_every_epoch_gets_a_snapshot(metered, said, watched, stops_early):
    data = DataLoader(images(450), 30)
    others = [EarlyStopping("val_loss", min_delta=100, patience=3)] * stops_early
    callback = Neurogram(None if watched else data.dataset, views=Views(pruning=False))
    stored = fit(callback, metered, (data, data), others, max_epochs=4 + 9 * stops_early)[1]
    assert stored.steps == [0, 15, 30, 45, 60]
    between = [stored[step].counts.tolist() for step in (15, 30, 45)]
    assert between == [[150] * 3] * 3 if watched else 0 < np.max(between) <= 25
    assert watched or all(finding.kind != "small_sample" for finding in stored[15].findings)
    assert sum("fewer examples" in line for line in said) == (not watched)
    last, whole, few = stored[60], compute_profiles(metered, data), compute_profiles(metered, data, None, "label", 12)
    assert (last.counts.tolist(), last.table.map_counts.tolist()) == ([150] * 3, [12] * 3)
    assert any("and 36 for alignment" in line for line in said)
    assert "of 450 examples, with feature maps of 36" in repr(last)
    np.testing.assert_allclose(last["net.2"].values, whole["net.2"].values, atol=1e-5)
    np.testing.assert_allclose(last["net.2"].nap, few["net.2"].nap, atol=1e-5)


@pytest.mark.parametrize("cache_mb", [0, 256])
@pytest.mark.parametrize("mask", [False, True])
def test_a_smaller_size_gives_what_a_smaller_sample_would(mask, cache_mb):
    data = DataLoader(Subset(images(330), [index for index in range(330) if index % 3 or index < 30]), 16)
    request = Request(groups=["label", "predicted"], mask=mask, options=Options(cache_mb=cache_mb))
    with set_up_alone(cnn(), data, None, request) as ready:
        passes = list(map(ready.passes, ready.sizes))
        smaller = {size.per_class: replay(ready, size).profiles for size in ready.sizes[-5:]}
    assert passes == sorted(passes, reverse=True)
    for count, small in smaller.items():
        expected = compute_profiles(cnn(), data, None, request.groups, count, mask=mask)
        assert small.counts.tolist() == [min(count, 10), count, count]
        for grouping in request.groups:
            found, wanted = small.by(grouping), expected.by(grouping)
            np.testing.assert_allclose(found["2"].values, wanted["2"].values, atol=1e-5)
            np.testing.assert_allclose(found.table.weights, wanted.table.weights, rtol=1e-5)


def test_an_explicit_schedule_has_whole_feature_maps_whatever_they_cost(metered):
    data = DataLoader(images(450), 30)
    stored = fit(Neurogram(every_n_epochs=1, views=Views(pruning=False)), metered, (data, data), max_epochs=2)[1]
    assert stored[15].table.map_counts.tolist() == [50] * 3
    assert stored[30].table.map_counts is None
    assert_same_profiles(stored[30], compute_profiles(metered, data))
