"""The Trainer's own options and modes."""

import pickle
from collections import Counter

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.strategies import FSDPStrategy
from pytorch_lightning.tuner import Tuner
from torch.utils.data import DataLoader, IterableDataset

from lightning_neurogram import Neurogram, NeurogramError, Views, compute_profiles, load_run
from tests.support import QUIET, Lit, Tally, assert_same_profiles, cnn, events, fit, images, loaders, make_trainer, mlp


class Stream(IterableDataset):
    def __iter__(self):
        return iter(images(40))


@pytest.mark.parametrize(
    ("arguments", "settings", "steps"),
    [
        ({}, {"max_epochs": 3}, [0, 1, 4, 5, 10, 15]),
        ({}, {"max_epochs": -1, "max_steps": 7}, [0, 1, 4, 5, 7]),
        ({}, {"max_epochs": 2, "val_check_interval": 2, "limit_val_batches": 1}, [0, 1, 4, 5, 10]),
        ({}, {"limit_val_batches": 0}, [0, 1, 4, 5]),
        ({}, {"check_val_every_n_epoch": 5, "num_sanity_val_steps": 0}, [0, 1, 4, 5]),
        ({}, {"max_epochs": 2, "accumulate_grad_batches": 2}, [0, 1, 3, 6]),
        ({"every_n_epochs": 2}, {"max_epochs": 5}, [0, 10, 20, 25]),
        ({"every_n_steps": 4}, {"max_epochs": 2}, [0, 4, 8, 10]),
        ({"every_n_steps": 4, "every_n_epochs": 1}, {"max_epochs": 2}, [0, 4, 5, 8, 10]),
    ],
)
def test_schedules(arguments, settings, steps):
    trainer, run = fit(Neurogram(**arguments), Lit(mlp()), **settings)
    assert run.steps == steps
    assert [step for step, _ in events(trainer.log_dir)["neurogram_entropy/mean/net.2"]] == steps
    assert run[0].counts.sum() == (16 * settings.get("limit_val_batches", 0) or 60)


def test_early_stopping_ends_on_a_snapshot():
    stopping = EarlyStopping("val_loss", min_delta=100, patience=1)
    assert fit(Neurogram(every_n_epochs=7), others=[stopping], max_epochs=9)[1].steps == [0, 10]


@pytest.mark.parametrize("stops_early", [False, True])
def test_only_the_last_snapshot_runs_the_whole_sample_backwards(stops_early):
    class Counting(Lit):
        def forward(self, x):
            for _ in range(len(x) * (torch.is_grad_enabled() and not self.training)):
                backwards.append(self.global_step)
            return self.net(x)

    backwards, model, data = Tally(), Counting(), DataLoader(images(300), 32)
    others = [EarlyStopping("val_loss", min_delta=100, patience=1)] * stops_early
    callback = Neurogram(data, every_n_epochs=1, views=Views(pruning=False))
    run = fit(callback, model, others=others, max_epochs=2 + 5 * stops_early)[1]
    assert (Counter(backwards)[5], Counter(backwards)[10]) == (150, 300 + 150 * stops_early)
    assert (run[5].counts.tolist(), run[5].table.map_counts.tolist()) == ([100] * 3, [50] * 3)
    assert_same_profiles(run[10], compute_profiles(model, data))


def test_streams_for_training_and_validation():
    assert fit(data=(DataLoader(Stream(), 8), DataLoader(Stream(), 8)), max_epochs=2)[1].steps == [0, 1, 4, 5, 10]


@pytest.mark.parametrize(("data", "counts"), [(None, [20] * 3), (1, [3] * 3)])
@pytest.mark.parametrize("pack", [list, lambda pair: dict(zip("ab", pair, strict=True))])
def test_several_validation_loaders(data, counts, pack):
    train, first = loaders()
    run = fit(Neurogram(data, every_n_epochs=1), data=(train, pack([first, DataLoader(images(9))])))[1]
    assert run[5].counts.tolist() == counts


def test_fast_dev_run_checks_the_set_up_and_writes_nothing(tmp_path):
    make_trainer(Neurogram(), fast_dev_run=True).fit(Lit(), *loaders())
    assert not list(tmp_path.rglob("*.npz"))
    with pytest.raises(NeurogramError, match="Unknown layer"):
        make_trainer(Neurogram(layers="nope"), fast_dev_run=True).fit(Lit(), *loaders())


@pytest.mark.filterwarnings("ignore")
def test_the_tuner_leaves_no_snapshot(tmp_path):
    class Tuned(Lit):
        lr, batch_size = 0.01, 8

        def train_dataloader(self):
            return DataLoader(images(40), self.batch_size)

        def val_dataloader(self):
            return loaders()[1]

    model, trainer = Tuned(), make_trainer(Neurogram(every_n_epochs=1))
    Tuner(trainer).lr_find(model, num_training=15)
    Tuner(trainer).scale_batch_size(model, max_trials=2)
    assert not list(tmp_path.rglob("*.npz"))
    trainer.fit(model)
    assert load_run(trainer.log_dir).steps == [0, trainer.global_step]


@pytest.mark.parametrize("stage", ["validate", "test"])
def test_validate_and_test_take_one_snapshot_with_saliency(stage):
    trainer = make_trainer(Neurogram())
    getattr(trainer, stage)(Lit(), loaders()[1], verbose=False)
    run = load_run(trainer.log_dir)
    assert run.steps == [0]
    assert_same_profiles(run[0], compute_profiles(cnn(), images()))
    assert f"neurogram_topomaps/{stage}/net.2/label" in events(trainer.log_dir)


def test_testing_after_a_fit_keeps_both_runs():
    model = Lit()
    trainer, fitted = fit(model=model)
    for count in (9, 12):
        trainer.test(model, DataLoader(images(count)), verbose=False)
    assert load_run(trainer.log_dir).steps == fitted.steps
    assert load_run(trainer.log_dir)[5].counts.sum() == 60
    assert load_run(trainer.log_dir, "test")[5].counts.sum() == 12


@pytest.mark.skipif(not hasattr(pl.callbacks, "WeightAveraging"), reason="new in Lightning 2.6")
@pytest.mark.parametrize("order", [1, -1])
def test_weight_averaging_in_any_order(order, said):
    expected = fit(Neurogram(every_n_steps=3), max_epochs=2)[1]
    trainer = make_trainer(*[Neurogram(every_n_steps=3), pl.callbacks.WeightAveraging()][::order], max_epochs=2)
    trainer.fit(Lit(), *loaders())
    run = load_run(trainer.log_dir)
    assert run.steps == expected.steps
    for step in run.steps:
        assert_same_profiles(run[step], expected[step])
    assert any("not of the average" in line for line in said)


def test_two_optimizers_log_on_the_loggers_axis():
    class Two(Lit):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, batch_idx):
            self.log("train_loss", self.loss(batch))
            for optimizer in self.optimizers():
                optimizer.zero_grad()
                self.manual_backward(self.loss(batch))
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(part.parameters(), 0.1) for part in (self.net[:3], self.net[3:])]

    trainer, run = fit(Neurogram(every_n_epochs=1), Two(), max_epochs=2)
    tags = events(trainer.log_dir)
    assert run.steps == [0, 10, 20]
    assert tags["train_loss"][-1][0] == 9
    for tag in ("neurogram_topomaps/net.2/label", "neurogram_final/net.6/slider"):
        assert [step for step, _ in tags[tag]] == [0, 5, 10]


def test_the_other_package_name():
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        forward, loss, training_step = Lit.forward, Lit.loss, Lit.training_step
        validation_step, configure_optimizers = Lit.validation_step, Lit.configure_optimizers

    model = Model()
    model.net = cnn()
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[Neurogram()], **QUIET)
    trainer.fit(model, *loaders())
    assert_same_profiles(load_run(trainer.log_dir)[5], compute_profiles(model, images()))
    assert "neurogram_final/net.6/slider" in events(trainer.log_dir)


def test_sharded_strategies_are_refused():
    class Sharded(FSDPStrategy):  # FSDP's own set-up needs GPUs, and comes before any callback's.
        def __init__(self):
            pass

    trainer = make_trainer(callback := Neurogram())
    trainer._accelerator_connector.strategy = Sharded()
    with pytest.raises(NeurogramError, match="never been tested"):
        callback.setup(trainer, Lit(), "fit")


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_training_data_is_never_used_silently():
    trainer = make_trainer(Neurogram())
    with pytest.raises(NeurogramError, match="no validation loader"):
        trainer.fit(Lit(), loaders()[0])
    assert trainer.global_step == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layers": "nte.2"}, "Did you mean 'net.2'"),
        ({"layers": torch.nn.LSTM}, "Unknown module type 'LSTM'"),
        ({"layers": []}, "empty"),
        ({"groups": "predictd"}, "Did you mean 'predicted'"),
        ({"groups": ["label", "label"]}, "name of its own"),
        ({"layout": "disk"}, "Did you mean 'disc'"),
        ({"every_n_steps": 0}, "at least 1"),
        ({"every_n_epochs": 1.5}, "whole number"),
        ({"examples_per_group": -1}, "at least 1"),
        ({"align": "yes"}, "Unknown align"),
        ({"data": 2}, "numbered 0 to 0"),
        ({"name": "../up"}, "folder's name"),
        ({"task": "classification"}, "forward and targets"),
        ({"options": {"seed": 1}}, "must be an Options"),
        ({"views": Views(layout_from="predicted")}, "Unknown layout_from"),
    ],
)
def test_a_wrong_option_is_an_error_before_the_first_step(arguments, message):
    model = Lit()
    with pytest.raises(NeurogramError, match=message):
        fit(Neurogram(**arguments), model)
    assert model.global_step == 0


def test_one_line_says_what_was_chosen_and_the_callback_still_pickles(said):
    fit(callback := Neurogram())
    assert said[0] == (
        "Neurogram: layers net.2, net.6; grouped by label; watching all of validation loader 0; "
        "read from validation_step, with the labels of its cross_entropy (batch[1])."
    )
    assert pickle.loads(pickle.dumps(callback)).settings == callback.settings
