"""A seeded slice of `python -m benchmarks.planted`, on the pair that needs no download."""

import logging

import pytest

from benchmarks.planted import Case, Folders, fit
from benchmarks.planted.faults import FAULTS
from benchmarks.planted.scoring import judge
from lightning_neurogram import Neurogram, Views

pytestmark = pytest.mark.filterwarnings("ignore:.*no gradient reaches")


@pytest.fixture(autouse=True)
def _logging_on_again():
    yield
    logging.disable(logging.NOTSET)


def fitted(fault, variant):
    callback = Neurogram(groups=["label", "source"], strict=True, views=Views(pruning=False))
    return fit(Case("table", fault, variant, seed=7), Folders(), callback)


@pytest.mark.parametrize(("fault", "strength"), list(zip(FAULTS, ["strong", "mild"] * 6, strict=False)))
def test_the_first_finding_names_the_fault(fault, strength):
    result = fitted(fault, strength)
    assert judge(result).named, result.findings
    first, planted = result.findings[0], result.planted
    if fault == "duplicates":
        assert first.examples == list(planted.examples)
        others = [row for row in range(len(result.held_out.labels)) if row not in set(planted.examples)]
        assert first.figures["accuracy_without"] == pytest.approx(result.held_out.right[others].mean(), abs=1e-3)
    if fault == "shortcut":
        assert (first.place.start, first.place.stop) == ([planted.place[0].start], [planted.place[0].stop])
    if fault == "frozen_layer":
        assert planted.layers[0] in first.message


@pytest.mark.parametrize("habit", ["dataset_augmentation", "imbalance_10", "frozen_backbone", "all_regularisers"])
def test_a_healthy_fit_has_no_problem_at_any_step(habit):
    verdict = judge(fitted(None, habit))
    assert verdict.problems + verdict.accusations == []
