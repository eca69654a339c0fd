import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from lightning_neurogram import Neurogram, NeurogramError, NeurogramWarning, load_run
from lightning_neurogram.cli import main
from tests.programs import endless
from tests.support import Lit, Tally, events, fit, images, loaders, make_trainer, start_python


class Troubled(Lit):
    """Its snapshots at steps 2 and 3 meet `trouble`."""

    def __init__(self, trouble):
        super().__init__()
        self.trouble = trouble

    def forward(self, x):
        return self.net(self.trouble(x) if self.global_step in (2, 3) and not self.training else x)


def out_of_memory(x):
    return torch.empty(2**60, dtype=torch.uint8)


def ours(caught):
    return [str(warning.message) for warning in caught if warning.category is NeurogramWarning]


@pytest.mark.parametrize(
    ("trouble", "message"),
    [(lambda x: x * np.nan, "'net.2' has NaN"), (lambda x: x / 0, "NaN or infinite"), (out_of_memory, "allocate")],
)
def test_trouble_is_one_warning_and_nothing_wrong_is_drawn(trouble, message):
    with pytest.warns(NeurogramWarning, match=message) as caught:
        trainer, run = fit(Neurogram(every_n_steps=1), Troubled(trouble))
    assert len(ours(caught)) == 1
    assert run.steps == [step for step, _ in events(trainer.log_dir)["neurogram_topomaps/net.2/label"]] == [0, 1, 4, 5]
    with pytest.raises((NeurogramError, RuntimeError), match=message):
        fit(Neurogram(every_n_steps=1, strict=True), Troubled(trouble))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_warning_and_loses_nothing():
    class FillsTheDisk(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if batch_idx in (1, 2):
                Path(trainer.log_dir, "neurogram/fit/.partial").symlink_to("/dev/full")

    with pytest.warns(NeurogramWarning, match="No space left") as caught:
        _, run = fit(Neurogram(every_n_steps=1), others=[FillsTheDisk()])
    assert len(ours(caught)) == 1
    assert [run[step].counts.sum() for step in run.steps] == [60] * 4


def test_a_folder_that_cannot_be_written_is_an_error_before_the_first_step():
    Path("neurogram").write_text("a file is in the way")
    with pytest.raises(NeurogramError, match="Cannot store the run"):
        fit(logger=False)


def test_sigterm_cuts_a_snapshot_short():
    calls = Tally()

    def terminate(x):
        calls.append(len(x))
        os.kill(os.getpid(), signal.SIGTERM)
        return x

    trainer = make_trainer(Neurogram(torch.utils.data.DataLoader(images(), 2), every_n_steps=1))
    with pytest.raises(SystemExit):
        trainer.fit(Troubled(terminate), *loaders())
    assert list(calls) == [2]
    assert load_run(trainer.log_dir).steps == [0, 1]
    assert not any("final" in tag for tag in events(trainer.log_dir))


def assert_all_snapshots_open():
    run = load_run("logs")
    assert run.steps == list(range(len(run.steps)))
    assert all(run[step].counts.sum() == 60 for step in run.steps)
    return run


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_process_leaves_a_run_that_renders(stop):
    with start_python(endless.__file__) as process:
        try:
            deadline = time.monotonic() + 120
            while len(list(Path().glob("logs/neurogram/fit/step-*"))) < 12:
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            for pause in np.random.default_rng(0).uniform(0, 0.01, 25):  # Each freeze shows what a kill would leave.
                time.sleep(pause)
                process.send_signal(signal.SIGSTOP)
                assert_all_snapshots_open()
                process.send_signal(signal.SIGCONT)
            process.send_signal(stop)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    run = assert_all_snapshots_open()
    if stop != signal.SIGKILL:
        assert "neurogram render" in output
        assert Path("on_exception.ckpt").exists()
    main(["render", "logs"])
    assert events("logs")["neurogram_final/net.2/slider"][-1][0] == run.steps[-1]
