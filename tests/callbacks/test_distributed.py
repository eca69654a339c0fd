from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_neurogram import compute_profiles, load_run
from tests.programs import distributed
from tests.support import Lit, assert_same_profiles, run_python


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_processes(strategy):
    output = run_python(distributed.__file__, strategy)
    model = Lit()
    model.load_state_dict(torch.load("whole/weights.pt"))
    expected = compute_profiles(model, distributed.HELD_OUT, groups=distributed.GROUPS, mask=True)
    for name in ("fit", "fit-2"):
        run = load_run("whole", name)
        assert run.steps == [0, 1, 3, 6]
        for grouping in distributed.GROUPS:
            assert_same_profiles(run[6].by(grouping), expected.by(grouping))
    seen = [int(Path(f"whole/seen-{rank}").read_text()) for rank in (0, 1)]
    assert 61 <= seen[0] == seen[1] < 61 + 16  # Two callbacks, two ranks; a short round is filled up.
    assert sorted(path.name for path in Path("whole/neurogram").iterdir()) == ["fit", "fit-2"]
    if strategy == "ddp":
        torch.testing.assert_close(torch.load("bare/weights.pt"), model.state_dict(), rtol=0, atol=0)
        failing = load_run("failing")
        assert (failing.steps, failing[6].counts.sum()) == ([0, 1, 3, 4, 5, 6], 41)
        for case, examples in {"watched": 61, "unsharded": 61, "own": 61, "gathering": 48}.items():
            model.load_state_dict(torch.load(f"{case}/weights.pt"))
            found = load_run(case)
            assert (found.steps, found[6].counts.sum()) == ([0, 1, 3, 6], examples)
            if case != "gathering":
                np.testing.assert_allclose(
                    found[6]["net.2"].values, compute_profiles(model, distributed.HELD_OUT)["net.2"].values, atol=1e-5
                )
        assert load_run("deserted").steps == failing.steps
        assert load_run("gathering").pruning.points
        assert output.count("watching all of validation loader 0") == 6
        assert output.count("rank 1 is full") == 1
        assert output.count("The ranks have different held-out datasets") == 2
