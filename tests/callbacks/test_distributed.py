from pathlib import Path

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
    assert (sum(seen), abs(seen[0] - seen[1]) < 16) == (2 * 61, True)
    assert sorted(path.name for path in Path("whole/neurogram").iterdir()) == ["fit", "fit-2"]
    if strategy == "ddp":
        torch.testing.assert_close(torch.load("bare/weights.pt"), model.state_dict(), rtol=0, atol=0)
        failing = load_run("failing")
        assert (failing.steps, failing[6].counts.sum()) == ([0, 1, 3, 4, 5, 6], 41)
        assert output.count("rank 1 is full") == 1
        assert output.count("The ranks have different held-out datasets") == 2
