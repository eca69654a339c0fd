import csv
from pathlib import Path

import pytest
from torch import nn
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, Views
from lightning_neurogram.capture.request import Request
from lightning_neurogram.cli import main
from lightning_neurogram.monitor import budget
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.pruning.comparison import quick_curves
from tests.support import Lit, events, fit, images, mlp


def table(trainer):
    return events(trainer.log_dir)["neurogram_pruning/measured"][-1][1].tensor.string_val[0].decode()


def test_the_cost_is_measured_logged_and_stored(monkeypatch):
    monkeypatch.setattr(budget, "FOR_PRUNING", budget.Allowance(0, 60))
    data = DataLoader(images(600, seed=1), 32), DataLoader(images(600), 100)
    trainer, run = fit(Neurogram(every_n_epochs=9), Lit(mlp(units=60)), data, max_epochs=3)
    curves = run.pruning
    assert list(curves.by_method()) == ["redundancy, refitted", "entropy", "random"]
    assert [point.amount for point in curves.by_method()["random"]] == [tenth / 10 for tenth in range(1, 10)]
    best = curves.within()
    assert (best.amount, best.method) == (0.9, "redundancy, refitted")
    assert "54 of 60 hidden units (90%) can go within one point, by redundancy, refitted" in table(trainer)
    with Path(run.folder.path, "pruning-candidates.csv").open(encoding="utf-8-sig") as file:
        units = [int(row["unit"]) for row in csv.DictReader(file)]
    assert sorted(units + best.kept["net.1"]) == list(range(60))
    main(["render", trainer.log_dir])
    tags = events(trainer.log_dir)
    assert all(f"neurogram_pruning/{name}" in tags for name in ("accuracy", "drawing_2/remains", "drawing_2/accuracy"))


def test_little_time_gives_fewer_points():
    with set_up_alone(mlp(), images(), None, Request()) as ready:
        curves = quick_curves(ready, 0)
    assert [point.amount for point in curves.points] == [0.5] * 3


@pytest.mark.parametrize(
    ("build", "grace", "reason"),
    [
        (Lit, -100, "time budget"),
        (lambda: Lit(nn.Sequential(nn.Flatten(), nn.Linear(64, 3))), 60, "No layer"),
    ],
)
def test_where_it_cannot_run_the_table_says_why_and_what_to_call(build, grace, reason, monkeypatch):
    monkeypatch.setattr(budget, "FOR_PRUNING", budget.Allowance(0, grace))
    trainer, run = fit(Neurogram(every_n_epochs=1), build())
    assert run.pruning is None
    assert all(words in table(trainer) for words in ("unmeasured", reason, "pruning(model, data)"))


def test_it_can_be_turned_off():
    trainer, _ = fit(Neurogram(every_n_epochs=1, views=Views(pruning=False)))
    assert "neurogram_pruning/measured" not in events(trainer.log_dir)
