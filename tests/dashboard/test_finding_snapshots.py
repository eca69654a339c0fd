"""Most snapshots of a long run have no findings, so the tab and the report show an earlier one's."""

import random
import sys
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, NeurogramWarning
from lightning_neurogram.dashboard.payloads.common import Contents, latest
from lightning_neurogram.dashboard.report import report
from lightning_neurogram.storage.folder import file_name
from tests.support import Lit, fit, images, loaders, mlp


def one_epoch(steps):
    training = DataLoader(images(4 * steps, seed=1), 4)
    return fit(Neurogram(every_n_steps=1), Lit(mlp()), (training, loaders()[1]), logger=False)[1]


def test_steps_asked_for_in_any_order_find_the_latest_findings():
    run = one_epoch(40)
    examined = [step for step in run if run[step].findings is not None]
    assert 3 < len(examined) < 20

    def check():
        for step in random.Random(0).sample(range(-1, 43), 44):
            found = latest(run, step, Contents(findings=True))
            assert (found and found.step) == max((one for one in examined if one <= step), default=None)

    check()
    Path(run.folder.path, file_name(examined.pop(-2))).write_bytes(b"cut short")
    with pytest.warns(NeurogramWarning, match="damaged") as warned:
        check()
    assert len(warned) == 1


def test_a_reports_searching_grows_no_faster_than_the_run():
    def calls(run):
        def count(frame, event, argument):
            if event == "call" and frame.f_code in counts:
                counts[frame.f_code] += 1

        counts = dict.fromkeys([LocalFileSystem.ls.__code__, Contents.are_in.__code__], 0)
        sys.setprofile(count)
        try:
            report(run)
        finally:
            sys.setprofile(None)
        return counts.values()

    (few_listings, few_looks), (listings, looks) = calls(one_epoch(30)), calls(one_epoch(90))
    assert listings == few_listings
    assert 0 < looks <= 3.5 * few_looks
