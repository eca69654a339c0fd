"""The demo shows what the README says that it shows."""

import pytest

from lightning_neurogram import demo, load_run
from lightning_neurogram.cli import main

pytestmark = pytest.mark.xdist_group("docstrings")  # They share the demo's fits.


def test_the_demo_finds_the_labels_that_it_changed(capsys):
    main(["demo"])
    changed = (demo.digits("labels")[1].tensors[1] != demo.digits()[1].tensors[1]).nonzero().flatten().tolist()
    [problem] = [finding for finding in load_run("lightning_logs/demo").findings if finding.is_problem]
    assert (problem.kind, set(problem.groups)) == ("held_out_labels", {"1", "7"})
    assert sorted(problem.examples) == changed
    assert f"({len(changed)} images)" in capsys.readouterr().out


def test_without_a_fault_it_finds_no_problem():
    assert [finding.kind for finding in demo.stored_run().findings if finding.is_problem] == []
