"""Runs that the first release stored (format 1) open whole, and their checkpoints resume."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.text import Text
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger

from lightning_neurogram import compute_profiles, load_run
from lightning_neurogram.cli import main
from tests.released import models
from tests.released.reading import HERE, RUNS, expected, read_run, read_snapshot
from tests.support import events, make_trainer, run_python

EVERY_RUN = [(folder, name) for folder, names in RUNS.items() for name in names]
CHECKPOINT, CHECKPOINT_STEP = "checkpoints/middle.ckpt", 5


def copy_of(folder, to="runs"):
    """The checkpoints record `runs/FOLDER` as their log folder."""
    return shutil.copytree(HERE / "runs" / folder, f"{to}/{folder}")


def assert_same(found, wanted, where=""):
    if isinstance(wanted, dict):
        assert set(found) == set(wanted), where
        for key in wanted:
            assert_same(found[key], wanted[key], f"{where}/{key}")
    elif isinstance(found, np.ndarray | float):
        assert np.shape(found) == np.shape(wanted), where
        np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), 1e-5, 1e-6, err_msg=where)
    elif isinstance(wanted, list):
        assert found is not None, where
        assert len(found) == len(wanted), where
        for number, pair in enumerate(zip(found, wanted, strict=True)):
            assert_same(*pair, f"{where}/{number}")
    else:
        assert found == wanted, where


def last_of(record):
    """The last snapshot, under its first grouping."""
    snapshot = record["snapshots"][str(record["steps"][-1])]
    return snapshot["by"][snapshot["groupings"][0]]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("folder", "name"), EVERY_RUN)
def test_a_run_opens_whole_and_is_not_changed_by_it(folder, name):
    before = contents(copy := copy_of(folder))
    assert_same(read_run(load_run(copy, name)), expected(folder, name))
    assert contents(copy) == before


@pytest.mark.parametrize("folder", RUNS)
def test_the_fit_is_opened_by_default(folder):
    assert load_run(copy_of(folder)).steps == expected(folder, RUNS[folder][0])["steps"]


def test_a_run_opens_without_torch():
    program = f"""
import sys
from lightning_neurogram import load_run
run = load_run({copy_of("classifier")!r})
print(run.steps, run[15]["conv.relu"].nap.shape, bool(run.findings), bool(run.pruning), "torch" in sys.modules)
"""
    assert "[0, 5, 10, 15] (4, 6, 4, 4) True True False" in run_python("-c", program)


def test_a_speech_run_keeps_the_axes_of_its_spectrograms():
    figure = load_run(copy_of("speech"))[10].plot("input")
    assert {"500", "1000", "2000", "-20", "20"} <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize(("folder", "name"), EVERY_RUN)
def test_report(folder, name):
    main(["report", copy_of(folder), "--name", name, "--out", "report.html"])
    page, last = Path("report.html").read_text(encoding="utf-8"), last_of(expected(folder, name))
    assert [word for word in last["hidden"] + last["groups"][:2] if f'"{word}"' not in page] == []


@pytest.mark.parametrize("folder", RUNS)
def test_render_into_tensorboard(folder):
    main(["render", copy := copy_of(folder)])
    tags, record = events(copy), expected(folder, RUNS[folder][0])
    for layer in last_of(record)["hidden"]:
        (slider,) = (tag for tag in tags if tag.startswith("neurogram_final/") and tag.endswith(f"/{layer}/slider"))
        assert [step for step, _ in tags[slider]] == record["steps"]
    assert_same(read_run(load_run(copy)), record)


def test_render_as_figures():
    main(["render", copy_of("classifier"), "--out", "figures"])
    for layer in ("conv.relu", "act"):
        (filmstrip,) = Path("figures/final", layer).glob("filmstrip*.png")
        with Image.open(filmstrip) as picture:
            assert np.ptp(picture.convert("L")) > 100
    assert list(Path("figures/pruning").glob("accuracy*.png"))
    cells = [
        cell
        for path in Path("figures").rglob("*.csv")
        for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
        for cell in row
    ]
    for finding in expected("classifier", "fit")["findings"]:
        assert any(finding["message"] in cell for cell in cells)


def assert_goes_on_from(run, record):
    assert run.steps == [0, CHECKPOINT_STEP, 7, 9]
    for step in (0, CHECKPOINT_STEP):
        assert_same(read_snapshot(run, step), record["snapshots"][str(step)])
    old = last_of(record)
    for step in (7, 9):
        assert (list(run[step]), run[step].groups) == (old["order"], old["groups"])
        assert run[step].counts.tolist() == old["counts"]
        for layer in old["hidden"]:
            assert np.isfinite(run[step][layer].values[run[step].counts > 0]).all()
    for layer in old["order"]:
        assert run[9][layer].nap.shape == np.shape(old["layers"][layer]["nap"])


@pytest.mark.parametrize(
    ("folder", "stored_in", "version"),
    [
        ("classifier", "runs", "classifier"),
        ("classifier", "runs", "new"),
        ("speech", "moved", "new"),
        ("resumed", "runs", "resumed"),
    ],
)
def test_a_checkpoint_resumes_into_one_history(folder, stored_in, version):
    copy, (callbacks, model, loaders) = copy_of(folder, stored_in), models.SET_UPS[folder]()
    # Shorter epochs, so that no new snapshot has the step of an old one.
    logger = TensorBoardLogger("runs", name="", version=version)
    trainer = make_trainer(*callbacks, max_epochs=3, limit_train_batches=2, logger=logger)
    trainer.fit(model, *loaders, ckpt_path=f"{copy}/{CHECKPOINT}")
    for name in (name for name in RUNS[folder] if name.startswith("fit")):
        assert_goes_on_from(load_run(trainer.log_dir, name), expected(folder, name))
        if version == "new":
            assert_same(read_run(load_run(copy, name)), expected(folder, name))
    assert sorted(path.name for path in Path(copy, "neurogram").iterdir()) == RUNS[folder]


def test_a_checkpoint_gives_the_profiles_that_were_stored_at_its_step():
    """Old and new snapshots of one history must mean the same."""
    model = models.Classifier()
    model.load_state_dict(torch.load(HERE / "runs/resumed" / CHECKPOINT, weights_only=True)["state_dict"])
    profiles = compute_profiles(model, models.pictures(), class_names=models.CLASSES)
    stored = expected("resumed", "fit-probe")["snapshots"][str(CHECKPOINT_STEP)]["by"]["label"]["layers"]
    for layer in ("conv.relu", "act"):
        np.testing.assert_allclose(profiles[layer].values, stored[layer]["values"], atol=1e-4)


@pytest.mark.parametrize("folder", RUNS)
def test_the_stored_files_are_those_of_format_1(folder):
    """Fails if they were made again with code that stores another format."""
    for name in RUNS[folder]:
        assert '"format": 1' in (HERE / "runs" / folder / "neurogram" / name / "run.json").read_text()
