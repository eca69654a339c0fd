import time

import numpy as np
import pytest
from pytorch_lightning.callbacks import EarlyStopping
from torch.utils.data import DataLoader, Subset

from lightning_neurogram import Classification, Neurogram, Options, Views, compute_profiles
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.integrations import session
from lightning_neurogram.monitor import budget as clocks
from lightning_neurogram.monitor import schedule
from lightning_neurogram.profiling.profiler import Profiler
from tests.support import Lit, assert_same_profiles, cnn, fit, images


def test_the_budget_skips_all_but_the_first_and_last_and_says_so_once(monkeypatch, said):
    class Slow(Lit):
        def forward(self, x):
            time.sleep(0 if self.training else 0.05)
            return self.net(x)

    monkeypatch.setattr(clocks, "_GRACE_SECONDS", 0)
    assert fit(Neurogram(images()), Slow(), max_epochs=3, limit_val_batches=0)[1].steps == [0, 15]
    assert sum("skipping snapshots" in line for line in said) == 1
    assert fit(Neurogram(images(), every_n_epochs=1), Slow(), max_epochs=2, limit_val_batches=0)[1].steps == [0, 5, 10]


@pytest.mark.parametrize("cost", [1, 100, 2000])
def test_epochs_of_hours_get_snapshots_within_the_budget(cost):
    now = [0.0]
    clock = clocks.Clock(lambda: now[0])
    plan, taken = schedule.Schedule(None, None, 0, clock, Ranks()), []
    clock.capturing = cost
    for step in range(1, 100_000):
        now[0] += 1
        if plan.due_after_step(step, epoch=3):
            with clock.running():
                now[0] += cost
            taken.append(step)
            assert clock.spent <= 0.05 * step + 10
    assert np.diff(taken).max() <= max(20 * 60, 20 * cost) + 16


@pytest.mark.parametrize("stops_early", [False, True])
def test_with_as_much_held_out_as_training_data_each_epoch_gets_a_smaller_snapshot(monkeypatch, said, stops_early):
    class Metered(Lit):
        """A second passes for each example and each way through the model."""

        def forward(self, x):
            logits = self.net(x)
            now[0] += len(x) * (3 if self.training else 1 + logits.requires_grad)
            return logits

    now, model, data = [0.0], Metered(), DataLoader(images(450), 30)
    monkeypatch.setattr(session, "Clock", lambda: clocks.Clock(lambda: now[0]))
    others = [EarlyStopping("val_loss", min_delta=100, patience=3)] * stops_early
    callback = Neurogram(views=Views(pruning=False))
    run = fit(callback, model, (data, data), others, max_epochs=4 + 9 * stops_early)[1]
    assert run.steps == [0, 15, 30, 45, 60]
    assert [run[step].counts.tolist() for step in run] == [[150] * 3, *[[25] * 3] * 3, [150] * 3]  # 5% is 90 examples.
    assert all(finding.kind != "small_sample" for finding in run[15].findings)
    assert sum("fewer examples" in line for line in said) == 1
    assert_same_profiles(run[60], compute_profiles(model, data))


@pytest.mark.parametrize("cache_mb", [0, 256])
@pytest.mark.parametrize("mask", [False, True])
def test_a_smaller_effort_gives_what_a_smaller_sample_would(mask, cache_mb):
    data = DataLoader(Subset(images(330), [index for index in range(330) if index % 3 or index < 30]), 16)
    request = Request(groups=["label", "predicted"], mask=mask, options=Options(cache_mb=cache_mb))
    profiler = Profiler(Runner(cnn(), Classification()), data, request, Ranks())
    shares = list(map(profiler.share, profiler.efforts))
    assert shares == sorted(shares, reverse=True)
    for effort in profiler.efforts[-5:]:
        small = profiler.snapshot(effort=effort)
        expected = compute_profiles(cnn(), data, None, request.groups, effort.turns, mask=mask)
        assert small.counts.tolist() == [min(effort.turns, 10), effort.turns, effort.turns]
        for grouping in request.groups:
            found, wanted = small.by(grouping), expected.by(grouping)
            np.testing.assert_allclose(found["2"].values, wanted["2"].values, atol=1e-5)
            np.testing.assert_allclose(found.table.weights, wanted.table.weights, rtol=1e-5)
