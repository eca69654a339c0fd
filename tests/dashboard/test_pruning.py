import re
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, Views, load_run
from tests.dashboard.browsing import open_report, press, selected
from tests.support import Lit, cnn, images

pytestmark = pytest.mark.xdist_group("browser")


def noisy(count, seed):
    data = images(count, 4, seed)
    data.tensors[0].add_(0.8 * torch.randn(data.tensors[0].shape, generator=torch.Generator().manual_seed(seed)))
    return data


def fitted(site, **arguments):
    model, held_out = Lit(cnn(4)), DataLoader(noisy(1600, 0), 100)
    site.fit(Neurogram(every_n_epochs=9, **arguments), model, (DataLoader(noisy(1600, 1), 32), held_out), max_epochs=3)
    return model, held_out


def run_the_line(tab, model, data):
    press(tab, "Copy Python")
    variables = {"model": model, "data": data}
    exec(tab.evaluate("navigator.clipboard.readText()"), variables)
    return variables


def test_from_the_list_to_a_smaller_model_with_the_stated_accuracy(site, ample_time):
    model, data = fitted(site)
    tab = site.open(view="pruning", layer="net.6")
    going, margin, stated, whole = map(
        float,
        re.search(
            r"(\d+) of 18 .* \u00b1 (\S+) points: accuracy (\S+)% instead of (\S+)%",
            tab.locator("#advice").inner_text(),
        ).groups(),
    )
    rows = tab.locator("#removable tr").all_inner_texts()
    smaller = run_the_line(tab, model, data)["smaller"]
    sizes = smaller.net[0].out_channels, smaller.net[5].out_features
    assert 3 < going == 18 - sum(sizes)
    assert [row.split("\t")[:2] for row in rows[1:3]] == [
        ["net.2", f"{6 - sizes[0]} of 6"],
        ["net.6", f"{12 - sizes[1]} of 12"],
    ]
    inputs, labels = noisy(8000, 2).tensors
    before, after = (100 * float((one.eval()(inputs).argmax(1) == labels).float().mean()) for one in (model, smaller))
    assert before < 99
    assert before - after == pytest.approx(whole - stated, abs=margin)
    expect(tab.locator("#by-entropy")).to_contain_text(re.compile(r"2 of 18 hidden units .* cost -?\d"))
    press(tab, "Select units that can go")
    assert selected(tab) == load_run(site.folder).pruning.removable()["net.6"]


def test_the_line_of_an_unmeasured_run_adds_the_answer_to_the_open_tab_and_the_report(site):
    model, data = fitted(site, views=Views(pruning=False))
    open_report(site.page, site.folder)
    assert str(site.folder) not in Path("neurogram.html").read_text(encoding="utf-8")
    tab = site.open(view="pruning")
    run_the_line(tab, model, data)
    expect(tab.locator("#advice")).to_contain_text("can go")
    answer = tab.locator("#advice").inner_text()
    expect(open_report(site.page, site.folder, "#view=pruning").locator("#advice")).to_have_text(answer)
