import shutil

import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, NeurogramError, NeurogramWarning, Views, load_run
from tests.capture.test_sample import Counted
from tests.support import Lit, assert_same_profiles, events, fit, images, loaders, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoint directory")


def train(version, epochs, checkpoint=None, **arguments):
    saving = ModelCheckpoint(filename="{step}", save_top_k=-1, enable_version_counter=False)
    logger = TensorBoardLogger("logs", name="", version=version)
    callback = Neurogram(every_n_epochs=1, **arguments)
    trainer = make_trainer(
        callback, saving, max_epochs=epochs, logger=logger, enable_checkpointing=True, num_sanity_val_steps=0
    )
    trainer.fit(Lit(), *loaders(), ckpt_path=checkpoint)
    return load_run(trainer.log_dir)


def assert_steps_rise_in_every_tag(folder):
    for tag, records in events(folder).items():
        steps = [step for step, _ in records]
        assert not tag.startswith("neurogram") or steps == sorted(set(steps)), tag


@pytest.mark.parametrize("version", ["first", "second"])
def test_resuming_gives_one_history_and_replaces_what_came_after(version):
    before = train("first", 3)
    at_five, at_ten = before[5], before[10]
    assert torch.load("logs/first/checkpoints/step=5.ckpt", weights_only=True)["neurogram"]
    run = train(version, 2, "logs/first/checkpoints/step=5.ckpt")
    assert run.steps == [0, 5, 10]
    assert_same_profiles(run[5], at_five)
    assert (run[10]["net.6"].values != at_ten["net.6"].values).any()
    assert run[10]["net.2"].nap.ndim == 4
    assert load_run("logs/first").steps == (run.steps if version == "first" else [0, 5, 10, 15])
    assert_steps_rise_in_every_tag(f"logs/{version}")
    sliders = [records for tag, records in events(f"logs/{version}").items() if tag.endswith("net.6/slider")]
    assert [step for step, _ in sliders[-1]] == [0, 5, 10]


def test_the_history_is_found_after_the_logs_were_moved():
    train("first", 1)
    shutil.move("logs", "elsewhere")
    assert train("second", 2, "elsewhere/first/checkpoints/step=5.ckpt").steps == [0, 5, 10]


def test_a_lost_history_is_said_and_started_anew():
    train("first", 1)
    shutil.rmtree("logs/first/neurogram")
    with pytest.warns(NeurogramWarning, match="starts anew"):
        assert train("second", 2, "logs/first/checkpoints/step=5.ckpt").steps == [5, 10]


def test_resuming_with_other_layers():
    train("first", 1, layers="net.2")
    run = train("first", 2, "logs/first/checkpoints/step=5.ckpt", layers=["net.2", "net.6"])
    assert [list(run[step]) for step in run.steps] == [["net.2"], ["net.2"], ["net.2", "net.6"]]


def test_the_scan_is_not_repeated_unless_the_data_changed():
    train("first", 1, data=Counted(images(300)), examples_per_group=4)
    same, other = Counted(images(300)), Counted(images(300, classes=2))
    train(
        "second", 2, "logs/first/checkpoints/step=5.ckpt", data=same, examples_per_group=4, views=Views(pruning=False)
    )
    assert len(same.read) < 30
    run = train("third", 2, "logs/first/checkpoints/step=5.ckpt", data=other, examples_per_group=4)
    assert run[10].counts.tolist() == [4, 4, 0]


def test_a_new_run_in_an_old_folder_loses_nothing():
    train("same", 2)
    assert train("same", 1).steps == [0, 5]
    assert load_run("logs/same/neurogram/fit").steps == [0, 5, 10]
    assert_steps_rise_in_every_tag("logs/same")


def test_fit_called_twice():
    model = Lit()
    trainer, _ = fit(Neurogram(every_n_epochs=1), model)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, *loaders())
    run = load_run(trainer.log_dir)
    assert run.steps == [0, 5, 10]
    assert [run[step]["net.2"].nap.ndim for step in run.steps] == [2, 2, 4]
    assert_steps_rise_in_every_tag(trainer.log_dir)


def test_two_neurograms_keep_apart_and_resume():
    def callbacks():
        return Neurogram(every_n_epochs=1), Neurogram(DataLoader(images(9)), every_n_epochs=1)

    first = make_trainer(*callbacks())
    first.fit(Lit(), *loaders())
    first.save_checkpoint("last.ckpt")
    second = make_trainer(*callbacks(), max_epochs=2)
    second.fit(Lit(), *loaders(), ckpt_path="last.ckpt")
    runs = [load_run(second.log_dir), load_run(second.log_dir, "fit-2")]
    assert [(run.steps, run[10].counts.sum()) for run in runs] == [([0, 5, 10], 60), ([0, 5, 10], 9)]
    assert_steps_rise_in_every_tag(second.log_dir)
    with pytest.raises(NeurogramError, match="name of its own"):
        fit(Neurogram(name="twin"), others=[Neurogram(name="twin")])
