import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_neurogram import Neurogram, Options, settled_steps
from lightning_neurogram.analysis.change import spread_by_change
from tests.support import Lit, events, fit, mlp


class Scripted(Lit):
    """Learns nothing; `script(step, weights)` changes its hidden layer instead."""

    def __init__(self, script):
        super().__init__(mlp(units=32))
        self.script = script

    def training_step(self, batch, batch_idx):
        self.script(self.global_step + 1, self.net[1].weight.data)
        return 0 * self.loss(batch)


def test_the_adaptive_schedule_and_the_filmstrip_follow_the_change(ample_time):
    def upheaval(step, weights):
        if 100 <= step < 200:
            weights.mul_(0.995).add_(0.01 * torch.randn_like(weights))

    trainer, run = fit(Neurogram(every_n_steps="adaptive"), Scripted(upheaval), max_epochs=80, limit_val_batches=0)
    calm, lively, settled = np.histogram(run.steps, [20, 100, 220, 401])[0]
    assert lively >= 2 * calm
    assert lively > settled
    strip = [step for step, _ in events(trainer.log_dir)["neurogram_final/net.2/slider"]]
    assert sum(100 <= step <= 240 for step in strip) >= 5


def test_each_group_has_the_step_at_which_it_settled():
    def relearn(step, weights):  # Row r of an image is bright in class r.
        rows = {2: slice(0, 8), 6: slice(8, 16), 10: slice(16, 24)}.get(step)
        if rows:
            weights[:, rows] = torch.randn(32, 1)

    model = Scripted(relearn)
    model.net[1].weight.data.zero_()
    data = [(torch.eye(8)[label][:, None].expand(1, 8, 8), label) for label in range(3)]
    callback = Neurogram(data, "net.1", every_n_steps=1, options=Options(normalise="none"))
    trainer, run = fit(callback, model, max_epochs=2)
    assert settled_steps(run) == {"net.1": {"0": 2, "1": 6, "2": None}}
    assert (
        b"| 1 | 6 |\n| 2 | not yet |" in events(trainer.log_dir)["neurogram_final/settled"][0][1].tensor.string_val[0]
    )


@given(changes=st.lists(st.floats(0, 10), min_size=1, max_size=60), count=st.integers(2, 12))
def test_picks_rise_from_the_first_snapshot_to_the_last(changes, count):
    picks = spread_by_change(np.cumsum(changes), count)
    assert picks == sorted(set(picks))
    assert (picks[0], picks[-1], len(picks)) == (0, len(changes) - 1, min(count, len(changes)))
