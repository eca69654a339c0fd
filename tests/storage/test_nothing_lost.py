import json
import os
import resource
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
from tensorboard.summary.writer import record_writer

from lightning_neurogram import Neurogram, NeurogramWarning, load_run
from lightning_neurogram.cli import main
from tests.callbacks.test_resuming import train
from tests.support import events, fit

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoint directory")
CHECKPOINT = "logs/first/checkpoints/step=10.ckpt"


@pytest.mark.parametrize("name", ["step-000000005.npz", "step-000000010.npz", "maps-000000010.npz", "run.json"])
def test_a_truncated_file_is_named_and_the_rest_opens_renders_and_resumes(name):
    path = Path(train("first", 2).folder.path, name)
    os.truncate(path, 30)
    for command in (["render", "logs/first"], ["report", "logs/first"]):
        with pytest.warns(NeurogramWarning, match=name) if (name[0], command[0]) != ("m", "report") else nullcontext():
            main(command)
        os.truncate(path, 30)  # Rendering writes a new run.json.
    assert Path("neurogram.html").exists()
    assert any("drawing_" in tag for tag in events("logs/first"))
    with pytest.warns(NeurogramWarning, match=name):
        run = train("first", 3, CHECKPOINT)
    steps = [step for step in (0, 5, 10, 15) if name != f"step-{step:09d}.npz"]
    assert (run.folder.name, run.steps, run[15].counts.sum()) == ("fit", steps, 60)


def test_two_fits_resumed_from_one_checkpoint_keep_two_histories():
    train("first", 2)
    shutil.copy(CHECKPOINT, "start.ckpt")
    train("first", 4, "start.ckpt")
    train("first", 3, "start.ckpt")
    runs = [load_run(f"logs/first/neurogram/{name}") for name in ("fit", "fit.2")]
    assert [run.steps for run in runs] == [[0, 5, 10, 15, 20], [0, 5, 10, 15]]
    assert train("first", 5, "logs/first/checkpoints/step=15.ckpt").folder.name == "fit.2"
    assert load_run("logs/first/neurogram/fit").steps == runs[0].steps


def test_also_in_a_new_log_folder():
    train("first", 2)
    train("second", 4, CHECKPOINT)
    train("second", 3, CHECKPOINT)
    assert load_run("logs/second/neurogram/fit").steps == [0, 5, 10, 15, 20]
    assert load_run("logs/second", "fit.2").steps == [0, 5, 10, 15]


def test_the_steps_of_a_loaded_run_can_all_be_read():
    os.truncate(Path(train("first", 2).folder.path, "step-000000010.npz"), 300)
    with pytest.warns(NeurogramWarning, match="step-000000010"):
        run = load_run("logs/first")
    assert {step: run[step].counts.sum() for step in run} == {0: 60, 5: 60}


def test_keys_that_this_version_does_not_know_are_ignored():
    path = Path(fit(logger=False)[1].folder.path, "run.json")
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"novelty": 1, "views": stored["views"] | {"shine": True}}))
    assert load_run(".").manifest.id == stored["id"]


def test_without_room_for_pictures_the_users_logging_goes_on():
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        with pytest.warns(NeurogramWarning, match="logs nothing more to TensorBoard") as caught:
            trainer, run = fit(Neurogram(every_n_epochs=1), max_epochs=4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert sum(one.category is NeurogramWarning for one in caught) == 1
    assert [step for step, _ in events(trainer.log_dir)["train_loss"]] == list(range(20))
    assert run.steps == [0, 5, 10, 15, 20]


def test_tensorboards_own_checksum_stays():
    fit()
    assert record_writer.masked_crc32c.__module__.startswith("tensorboard")
