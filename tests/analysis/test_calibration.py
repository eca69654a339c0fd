import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from lightning_neurogram.analysis.calibration import Calibration, wilson_upper
from lightning_neurogram.results.groups import GroupTable


@given(trials=st.integers(1, 500), share=st.floats(0, 1))
def test_the_wilson_bound_agrees_with_scipy(trials, share):
    right = round(share * trials)
    assert wilson_upper(right / trials, trials) == pytest.approx(
        binomtest(right, trials).proportion_ci(method="wilson").high
    )


def test_overconfidence_by_both_rules():
    counts, confidence = np.zeros((1, 10, 2)), np.zeros((1, 10, 2))
    counts[0, 7:], confidence[0, 7:] = [[7, 3], [70, 30], [99, 1]], [[0.78], [0.88], [0.99]]
    columns = counts, counts, counts, np.tile([1, 0], (1, 10, 1)), confidence
    calibration = Calibration.of(GroupTable("confidence", ("a", "0123456789", "rw"), *(c.ravel() for c in columns)))
    assert calibration.overconfident()[0].nonzero()[0].tolist() == [8]
    assert calibration.overconfident("centre")[0].nonzero()[0].tolist() == [7, 8]
