"""A fit with the callback is bit for bit the fit without it, wherever the user's code keeps state."""

import functools
from unittest import mock

import hypothesis
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import Phase, given
from hypothesis import strategies as st
from torch.utils.data import IterableDataset

from lightning_neurogram import Neurogram, Views, load_run
from tests.habits import stateful
from tests.habits.fitting import differences, fit, outcome
from tests.habits.stateful import LAYER, MIXABLE, SOLITARY, STEPS, Plain, builder

pytestmark = pytest.mark.filterwarnings("ignore:.*sampler has shuffling enabled")

VARIANTS = [{}, {"every_n_steps": 2}, {"mask": True}]
SETTINGS = [
    {"num_sanity_val_steps": 0},
    {"accumulate_grad_batches": 2},
    {"gradient_clip_val": 0.5},
    {"val_check_interval": 0.5},
    {"check_val_every_n_epoch": 2},
    {"limit_val_batches": 2},
    {"max_epochs": 3, "max_steps": 5},
    {"reload_dataloaders_every_n_epochs": 1},
    {"precision": "bf16-mixed"},
    {"precision": "64-true"},
]
AUTOMATIC_ONLY = {"accumulate_grad_batches", "gradient_clip_val"}


def name_of(value):
    return getattr(value, "__name__", None)


def settings_for(kind):
    """Without a sanity check, the callback has been shown no batch when step 0 is due."""
    return {"num_sanity_val_steps": 0} | ({"logger": kind.needs_logger} if hasattr(kind, "needs_logger") else {})


@functools.cache
def bare_outcome(kind):
    return outcome(fit(builder(Plain, [kind]), **settings_for(kind)))


def assert_left_alone(expected, trainer, first_step_by=0):
    assert differences(expected, outcome(trainer)) == []
    run = load_run(trainer.log_dir)
    assert run.steps[0] <= first_step_by
    assert run.steps[-1] == trainer.global_step
    assert LAYER in list(run[run.steps[0]])
    assert LAYER in list(run[run.steps[-1]])


@pytest.mark.parametrize("kind", MIXABLE + SOLITARY, ids=name_of)
def test_each_kind_of_state(kind):
    callback = Neurogram(every_n_steps=2, views=Views(pruning=False))
    trainer = fit(builder(Plain, [kind]), callback, **settings_for(kind))
    # A stream that cannot be copied has to wait for the first validation.
    first_step_by = trainer.num_training_batches if kind is stateful.OneShotStream else 0
    assert_left_alone(bare_outcome(kind), trainer, first_step_by)


def can_be_mixed(step, kind):
    """A write to a path can be avoided only by stopping before it, at a call to one of torch's losses."""
    return kind is not stateful.AppendsToAFile or step not in (stateful.HandWrittenLoss, stateful.NoValidationLoss)


@st.composite
def mixes(draw):
    step = draw(st.sampled_from(STEPS))
    kinds = draw(st.permutations([kind for kind in MIXABLE if can_be_mixed(step, kind)]))[: draw(st.integers(2, 5))]
    if stateful.BatchObjectsThatAHookChanges in kinds:  # Its ready-made batches would bypass other state in the data.
        kinds = [stateful.BatchObjectsThatAHookChanges, *(kind for kind in kinds if issubclass(kind, stateful.Net))]
    parts = draw(st.lists(st.sampled_from(SETTINGS), max_size=3))
    unusable = AUTOMATIC_ONLY if step is stateful.Manual else ()
    return step, kinds, {name: value for part in parts for name, value in part.items() if name not in unusable}


@hypothesis.settings(max_examples=40, phases=[Phase.generate])  # Shrinking would take hundreds of fits.
@given(mix=mixes(), variant=st.sampled_from(VARIANTS))
def test_mixes_of_steps_state_and_settings(mix, variant):
    step, kinds, settings = mix
    build = builder(step, kinds)
    expected = outcome(fit(build, **settings))
    assert_left_alone(expected, fit(build, Neurogram(views=Views(pruning=False), **variant), **settings))


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: next(iter(variant), "default"))
def test_all_kinds_at_once_with_pruning(variant):
    build = builder(Plain, [kind for kind in MIXABLE if kind is not stateful.BatchObjectsThatAHookChanges])
    expected = outcome(fit(build))
    assert_left_alone(expected, fit(build, Neurogram(**variant)))


class Meddler(pl.Callback):
    """A careless snapshot, on the user's own objects. It puts back only the mode and torch's generator."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step:
            return
        data = trainer.datamodule
        module.eval()
        with torch.random.fork_rng(devices=[]), torch.no_grad(), mock.patch.object(module, "log"):
            if not isinstance(dataset := data.val_dataloader().dataset, IterableDataset):
                dataset[0]  # In the main process, whatever the loader's workers.
            for index, held_out in enumerate(data.val_dataloader()):
                x, y = data.on_after_batch_transfer(held_out, 0)
                module.validation_step((x, y), index)
            module(x)
        module.train()


@pytest.mark.parametrize("kind", MIXABLE + SOLITARY, ids=name_of)
def test_a_leak_of_each_kind_would_show(kind):
    changed = differences(bare_outcome(kind), outcome(fit(builder(Plain, [kind]), Meddler(), **settings_for(kind))))
    assert any(name.startswith(("/weights/body", "/logged")) for name in changed)


def test_without_state_the_meddler_changes_nothing():
    build = builder(Plain, [])
    assert differences(outcome(fit(build)), outcome(fit(build, Meddler()))) == []
