"""Plain `Neurogram()` gives the maps and the accuracy of the real validation step, however that is written."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from lightning_neurogram import Neurogram, load_run
from tests.habits import batches, losses, networks, text
from tests.habits.common import Habit
from tests.habits.fitting import differences, fit, outcome

TOLERANCE = 2e-5
BASES = {losses.OwnLoss, networks.ColourImages, text.PaddedText}
HABITS = [
    value
    for theme in (batches, losses, networks, text)
    for value in vars(theme).values()
    if isinstance(value, type) and issubclass(value, Habit) and value.__module__ == theme.__name__
    if value not in BASES
]


class Oracle(pl.Callback):
    """Keeps each example's unit means in the latest validation, from a plain forward hook."""

    def on_validation_start(self, trainer, module):
        self.means, self.calls = [], []
        self.hook = module.get_submodule(module.layer).register_forward_hook(self.keep)

    def keep(self, layer, inputs, output):
        self.calls.append(output[0] if isinstance(output, tuple) else output)

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx, dataloader_idx=0):
        if dataloader_idx == 0:
            self.means.append(module.unit_means(self.calls[0], batch))
        self.calls.clear()

    def on_validation_end(self, trainer, module):
        self.hook.remove()

    def values(self, membership):
        """[classes, units], with NaN for an empty class."""
        weights = membership.double()
        means = weights.T @ torch.cat(self.means).double() / weights.sum(0)[:, None]
        return (means - means.nanmean(0)).numpy()


@pytest.mark.parametrize("habit", HABITS, ids=lambda habit: habit.__name__)
def test_last_snapshot_is_the_real_validation(habit):
    def build(folder):
        return habit(), habit.data()

    oracle = Oracle()
    bare = fit(build, oracle)
    expected = oracle.values(habit.membership())
    assert np.nanmax(abs(expected)) > 100 * TOLERANCE, "the classes are too alike to tell a wrong map"

    watched = fit(build, Neurogram())
    assert differences(outcome(bare), outcome(watched)) == []
    run = load_run(watched.log_dir)
    assert (run.steps[0], run.steps[-1]) == (0, watched.global_step)

    profiles = run[run.steps[-1]]
    np.testing.assert_array_equal(profiles.counts, habit.membership().sum(0))
    assert habit.layer in list(profiles)
    np.testing.assert_allclose(profiles[habit.layer].values, expected, atol=TOLERANCE, rtol=1e-4)
    if habit.accuracy_metric:
        table = profiles.table
        accuracy = np.nansum(table.accuracy * table.weights) / table.weights.sum()
        assert accuracy == pytest.approx(bare.callback_metrics[habit.accuracy_metric].item(), abs=1e-5)
