"""The list of units that can be pruned, and the Python that is offered with it."""

from lightning_neurogram import Pruned, PruningCurves, RunInfo
from lightning_neurogram.views.pruning_advice import line_to_prune

HALF = Pruned("random", refitted=False, amount=0.5, score=0.895, parameters=10, kept={"dense": [0, 2]})
CURVES = PruningCurves(score=0.9, parameters=20, units={"dense": 4}, left_alone={}, points=[HALF])


def test_a_limit_that_no_model_meets_gives_no_units_to_remove():
    assert CURVES.removable() == CURVES.removable(CURVES.within(0.01)) == {"dense": [1, 3]}
    assert CURVES.removable(CURVES.within(0.001)) == {}


def test_the_python_says_what_task_is_if_it_cannot_be_written_out():
    assert line_to_prune(CURVES, RunInfo(task="task")).splitlines() == [
        "from lightning_neurogram import prune",
        "# task is the object that you gave Neurogram.",
        'smaller = prune(model, data, remove={"dense": [1, 3]}, task=task)',
    ]
