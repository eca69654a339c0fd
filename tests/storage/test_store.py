import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, NeurogramError, NeurogramWarning, Options, compute_profiles, load_run
from lightning_neurogram.cli import main
from tests.support import Lit, assert_same_profiles, fit, images, loaders, mlp


@pytest.mark.parametrize("settings", [{}, {"mask": True, "options": Options(sensitivity="sum", aggregate="max")}])
def test_what_is_stored_is_what_was_computed(settings):
    model, groups = Lit(), ["label", "predicted", "confidence"]
    run = fit(Neurogram(images(61, 2), groups=groups, **settings), model)[1]
    expected = compute_profiles(model, images(61, 2), groups=groups, **settings)
    for grouping in groups:
        assert_same_profiles(run[5].by(grouping), expected.by(grouping), tolerance=0)
    assert run[4]["net.2"].nap.shape == (3, 6)
    assert len(list(Path(run.folder.path).glob("maps-*"))) == 1
    assert run.layout("net.2").shape == (6, 2)
    assert "4 snapshots from step 0 to 5" in repr(run)
    with pytest.raises(KeyError, match="Unknown step 3"):
        run[3]


def test_every_step_of_the_thesis_mlp_stores_in_under_24_mb():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    train = DataLoader(TensorDataset(*images(1875, 10).tensors))
    run = fit(Neurogram(images(200, 10), every_n_steps=1), Lit(net), (train, loaders()[1]), logger=False)[1]
    assert len(run.steps) == 1876
    assert sum(path.stat().st_blocks * 512 for path in Path(run.folder.path).iterdir()) < 24e6


def test_a_long_run_is_thinned_to_its_bound(said):
    callback = Neurogram(every_n_steps=1, options=Options(storage_mb=0.04))
    run = fit(callback, Lit(mlp()), max_epochs=12, logger=False)[1]
    assert sum(run.folder.steps().values()) <= 0.04 * 2**20
    assert (run.steps[0], run.steps[-1]) == (0, 60)
    assert len(run.steps) > 8
    assert np.diff(run.steps).max() < 15
    assert sum("is thinned" in line for line in said) == 1


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def with_pickle(path):
    np.savez(path, header=np.array([Bomb()], dtype=object))


def flipped(path):
    content = bytearray(path.read_bytes())
    content[100] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_bytes(pickle.dumps(Bomb())),
        lambda path: np.savez(path, other=np.zeros(3)),
        flipped,
        with_pickle,
    ],
)
def test_a_damaged_snapshot_is_named_and_never_run(damage):
    run = fit(Neurogram(every_n_epochs=1), Lit(mlp()), logger=False)[1]
    damage(Path(run.folder.path, "step-000000000.npz"))
    with pytest.raises(NeurogramError, match=r"step-000000000\.npz: it is missing or damaged"):
        run[0]
    with pytest.warns(NeurogramWarning, match=r"step-000000000\.npz"):
        main(["render", "."])
    assert run[5].counts.sum() == 60
    assert not Path("exploded").exists()


def test_a_newer_or_damaged_manifest_is_named():
    manifest = Path(fit(logger=False)[1].folder.path, "run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99, "novelty": 1}))
    with pytest.raises(NeurogramError, match=r"run\.json: it has format 99.*Upgrade"):
        load_run(".")
    manifest.write_text("{")
    with pytest.warns(NeurogramWarning, match=r"run\.json: it is missing or damaged"):
        assert load_run(".").steps[-1] == 5
    manifest.unlink()
    with pytest.warns(NeurogramWarning, match=r"run\.json: it is missing or damaged"):
        assert load_run(".").steps[-1] == 5


def test_finding_the_run():
    with pytest.raises(NeurogramError, match="no folder"):
        load_run("logs")
    with pytest.raises(NeurogramError, match="Found no Neurogram run"):
        load_run(".")
    run = fit(Neurogram(every_n_epochs=1))[1]
    for path in ("logs", "logs/lightning_logs/version_0/", Path(run.folder.path), Path(run.folder.path).parent):
        assert load_run(path).folder.path == run.folder.path
    fit(Neurogram(every_n_epochs=1))
    with pytest.raises(NeurogramError, match=r"Several log folders.*version_1"):
        load_run("logs")


def test_a_run_whose_flags_were_stored_as_other_values_opens():
    manifest = Path(fit(logger=False)[1].folder.path, "run.json")
    stored = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(stored | {"views": stored["views"] | {"pruning": None, "quality": "yes"}}))
    views = load_run(".").manifest.views
    assert (views.pruning, views.quality) == (False, True)
