import csv
import html
import re
from pathlib import Path

import pytest
from torch import nn
from torch.utils.data import DataLoader

import lightning_neurogram
from lightning_neurogram import Neurogram, NeurogramError, Views, load_run, measure_pruning
from lightning_neurogram.capture.request import Request
from lightning_neurogram.cli import main
from lightning_neurogram.monitor import budget
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.pruning.advice import advice_in_time
from tests.support import Lit, events, fit, images, mlp


def text(trainer, name="measured"):
    return html.unescape(events(trainer.log_dir)[f"neurogram_pruning/{name}"][-1][1].tensor.string_val[0].decode())


def listed(run):
    with Path(run.folder.path, "pruning-candidates.csv").open(encoding="utf-8-sig") as file:
        return [(row["layer"], int(row["unit"])) for row in csv.DictReader(file)]


def follow(line, model, data):
    """Runs the call with which a line of the log ends."""
    return eval(
        line.rpartition(": ")[2],
        {name: getattr(lightning_neurogram, name) for name in ("prune", "measure_pruning", "load_run")}
        | {"model": model, "data": data},
    )


def test_the_log_the_tags_and_the_csv_give_one_answer(ample_time, said):
    model, data = Lit(mlp(units=60)), (DataLoader(images(600, seed=1), 32), DataLoader(images(600), 100))
    trainer, run = fit(Neurogram(every_n_epochs=9), model, data, max_epochs=3)
    curves, (line,) = run.pruning, [line for line in said if "can go" in line]
    units = curves.removable()["net.2"]
    assert (list(run[57]), len(units) > 50, curves.within().method) == (["net.2"], True, "redundancy, refitted")
    assert listed(run) == [("net.2", unit) for unit in units]
    verdict = line.removeprefix("Neurogram: ").partition(" To remove")[0]
    assert re.match(rf"{len(units)} of 60 hidden units \(\d+%\) can go for -?\d.\d \u00b1 \d.\d points", verdict)
    assert text(trainer).startswith(verdict)
    assert f'prune(model, data, remove={{"net.2": {units}}})' in text(trainer)
    assert follow(line, model, data[1]).net[1].out_features == 60 - len(units)
    assert re.search(r"highest entropy.* 6 of 60 hidden units \(10%\) cost -?\d", text(trainer, "candidates"))
    main(["render", trainer.log_dir])
    tags = events(trainer.log_dir)
    assert all(f"neurogram_pruning/{name}" in tags for name in ("accuracy", "map/net.2", "drawing_2/remains"))


def test_little_time_gives_the_answer_from_fewer_examples_and_without_comparisons():
    with set_up_alone(mlp(), images(3000), None, Request(examples_per_group=None)) as ready:
        little, plenty = advice_in_time(ready, 20, 0, 0.01), advice_in_time(ready, 20, 20, 0)
    assert (little.examples, plenty.examples) == (150, 999)
    assert [list(map(len, one.by_method().values())) for one in (little, plenty)] == [[4, 1], [4, 4, 3]]


def test_what_had_no_time_is_measured_later_by_the_line_in_the_log(monkeypatch, said):
    monkeypatch.setattr(budget, "FOR_PRUNING", budget.Allowance(0, 0))
    model, data = Lit(mlp(units=60)), (DataLoader(images(600, seed=1), 32), DataLoader(images(600), 100))
    trainer, run = fit(Neurogram(every_n_epochs=9), model, data, max_epochs=3)
    (line,) = (line for line in said if "unmeasured: the callback's time budget" in line)
    assert (run.pruning, "measure_pruning(model, data)" in text(trainer)) == (None, True)
    with pytest.raises(NeurogramError, match=r"its net\.2 has 60 units, and this has 12"):
        measure_pruning(Lit(mlp()), data[1], run)
    curves = follow(line, model, data[1])
    assert load_run(trainer.log_dir).pruning == curves
    assert len(listed(run)) == len(curves.removable()["net.2"]) > 50


def test_a_model_that_cannot_shrink_is_told_why(ample_time):
    trainer, run = fit(Neurogram(every_n_epochs=1), Lit(nn.Sequential(nn.Flatten(), nn.Linear(64, 3))))
    assert run.pruning is None
    assert "unmeasured: No layer" in text(trainer)


def test_it_can_be_turned_off():
    trainer, _ = fit(Neurogram(every_n_epochs=1, views=Views(pruning=False)))
    assert "neurogram_pruning/measured" not in events(trainer.log_dir)
