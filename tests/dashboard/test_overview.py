"""From the overview, by way of a finding's evidence, to its examples."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch.utils.data import DataLoader

from lightning_neurogram import Frames, Monitor, Neurogram, Options, load_run
from tests.capture.test_frames import Listener, loader, network
from tests.dashboard.browsing import listed, open_report, pixels, press, run_copied_python
from tests.dashboard.conftest import NAMES, Between
from tests.support import Lit, fit, images, mlp, words_in
from tests.tasks.models import ONE_OF_EACH

pytestmark = pytest.mark.xdist_group("browser")


def mislabelled(batch_size=16):
    """Half of the held-out cats are labelled as dogs."""
    training, held_out = (
        [{"x": x, "y": y, "site": "=north" if n % 3 else "south"} for n, (x, y) in enumerate(images(count, 4, seed))]
        for count, seed in ((400, 1), (480, 0))
    )
    for example in held_out[::8]:
        example["y"] = torch.tensor(3)
    return DataLoader(training, batch_size), DataLoader(held_out, 120)


class OfDicts(Lit):
    def loss(self, batch):
        return super().loss((batch["x"], batch["y"]))


def callback(**arguments):
    return Neurogram(groups=["label", "site", "confusion"], class_names=NAMES, every_n_epochs=1, **arguments)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("faulty"))
        model = OfDicts(mlp(4, units=32))
        run = fit(callback(options=Options(example_inputs=True)), model, mislabelled(), max_epochs=4)[1]
    assert run.findings[0].kind == "held_out_labels"
    return run, model


def downloaded(page, tab):
    with page.expect_download() as download:
        press(tab, "Download CSV")
    return rows_of(Path(download.value.path()).read_bytes())


def rows_of(content):
    def cell(text):
        return pytest.approx(float(text)) if re.fullmatch(r"-?[\d.]+(e-?\d+)?", text) else text

    return [list(map(cell, row)) for row in csv.reader(io.StringIO(content.decode("utf-8-sig")))]


def test_the_overview_says_what_is_wrong_and_how_the_model_was_read(page, faulty):
    run, _ = faulty
    tab, last = open_report(page, run.folder.url), run[100]
    expect(tab.locator("#verdict")).to_have_text("1 problem")
    expect(tab.locator("article")).to_contain_text(run.findings[0].message)
    expect(tab.locator("#reading")).to_contain_text("cross_entropy (batch['y']). Nothing was left out.")
    for table, grouping in zip(tab.locator(".bars").all(), ("label", "site"), strict=True):
        groups = last.by(grouping).table
        order = np.argsort(groups.accuracy, kind="stable")
        assert table.locator("th").all_inner_texts() == [groups.names[group] for group in order]
        assert table.locator("td:nth-child(3)").all_inner_texts() == [f"{one:.0%}" for one in groups.accuracy[order]]
    expect(tab.locator("#small-maps canvas")).to_have_count(4)
    assert tab.locator("#view").evaluate("view => view.scrollHeight <= view.clientHeight")
    tile = tab.get_by_role("button", name="Maps of net.2 at step 25")
    expect(tile).to_have_text(f"{100 * run[25]['net.2'].separation:.0f}")
    tile.click()
    expect(tab.locator("h1")).to_have_text("net.2, step 25")


def test_a_finding_leads_to_its_marked_cells_and_on_to_its_examples(page, faulty):
    run, model = faulty
    tab, finding = open_report(page, run.folder.url), run.findings[0]
    press(tab, "Show the evidence")
    expect(tab.locator("#to-see")).to_contain_text("row's label")
    assert tab.locator(".marked canvas").get_attribute("aria-label") == "dog, cat"
    press(tab, f"Show {len(finding.examples)} examples")
    assert listed(tab) == list(map(str, finding.examples[:50]))
    assert downloaded(page, tab) == rows_of(run.examples.select(finding.examples).as_csv())
    shown = tab.locator(".preview img").first.evaluate_handle(
        """image => { const canvas = Object.assign(document.createElement("canvas"), {width: 8, height: 8});
        canvas.getContext("2d").drawImage(image, 0, 0); return canvas; }"""
    )
    real = mislabelled()[1].dataset[finding.examples[0]]["x"][0]
    assert np.corrcoef(pixels(shown)[..., 0].ravel(), real.ravel())[0, 1] > 0.999
    figure = run_copied_python(tab, model, mislabelled()[1])
    assert np.corrcoef(figure.axes[0].images[0].get_array().ravel(), real.ravel())[0, 1] > 0.999
    assert f"#{finding.examples[0]}: dog, predicted cat" in [word.replace("\n", " ") for word in words_in(figure)]


def test_the_table_sorts_filters_and_downloads_what_it_shows(page, faulty):
    table = faulty[0].examples
    tab = open_report(page, faulty[0].folder.url, "#view=examples")
    tab.get_by_label("Filter by site").select_option("=north")
    tab.get_by_label("Filter by confidence").press_sequentially("> 0.8")
    press(tab, "Sort by doubt")
    shown = listed(tab, 5)[0]
    tab.get_by_label("Filter by loss").fill(shown)
    assert set(listed(tab, 5)) == {shown}
    tab.get_by_label("Filter by loss").fill("high")
    expect(tab.locator("#view")).to_contain_text("The filter of loss is not used")
    wanted = np.flatnonzero((table["site"] == "=north") & (table["confidence"] > 0.8))
    wanted = table["index"][wanted[np.argsort(-table["doubt"][wanted], kind="stable")]]
    assert 50 < len(wanted) < 320
    assert listed(tab) == list(map(str, wanted[:50]))
    assert downloaded(page, tab) == rows_of(table.select(wanted).as_csv())
    press(tab, "Next")
    assert listed(tab) == list(map(str, wanted[50:100]))
    page.wait_for_function("location.hash.includes('sort=-doubt')")
    page.reload()
    assert listed(tab) == list(map(str, wanted[:50]))


@pytest.mark.parametrize(
    ("state", "grouping", "group"),
    [
        ("view=overview", "site", "south"),
        ("view=maps", "label", NAMES[2]),
        ("view=training", "label", "dog"),
        ("view=confusion", "confusion", "dog, cat"),
        ("view=confidence", "confidence", "cat, 0.9-1.0, wrong"),
    ],
)
def test_any_group_or_cell_leads_to_its_examples(page, faulty, state, grouping, group):
    run, tab = faulty[0], open_report(page, faulty[0].folder.url, f"#{state}")
    press(tab, f"Examples of {group}")
    own, groups = run.examples.of_group(group, grouping), run[100].by(grouping)
    assert listed(tab) == list(map(str, own["index"][:50]))
    expect(tab.locator("#row-count")).to_contain_text(f"of {groups.counts[groups.groups.index(group)]}")


def test_the_same_way_while_a_fit_is_writing(site):
    seen = {}

    def open_the_evidence():
        tab = seen["tab"] = site.open()
        expect(tab.locator("#verdict")).to_have_text("1 problem")
        expect(tab.locator("#details")).to_contain_text("has not ended")
        press(tab, "Show the evidence")
        expect(tab.locator("h1")).to_have_text("net.2, step 150")
        seen["finding"] = load_run(site.folder / "a").findings[0]

    def open_the_examples():
        tab = seen["tab"]
        expect(tab.locator("#moment")).to_have_text("step 150 (4 of 5)")
        expect(tab.locator(".marked canvas")).to_have_attribute("aria-label", "dog, cat")
        press(tab, re.compile(r"Show \d+ examples"))
        assert listed(tab) == list(map(str, seen["finding"].examples[:50]))
        expect(tab.locator("#view")).to_contain_text("No inputs are in the logs")
        tab.get_by_label("Filter by index").fill("<10")

    between = Between({3: open_the_evidence, 4: open_the_examples})
    run = site.fit(callback(), OfDicts(mlp(4, units=32)), mislabelled(8), others=[between], max_epochs=5)
    tab = seen["tab"]
    expect(tab.locator("#notices")).to_contain_text("a newer table")
    expect(tab.locator("h1")).to_have_text("Examples, step 200")
    expect(tab.get_by_label("Filter by index")).to_be_focused()
    press(tab, "Load it")
    expect(tab.locator("h1")).to_have_text("Examples, step 250")
    assert run.examples.inputs == {}


def by_a_monitor():
    model = Listener(network())
    monitor = Monitor(model.net, "logs")
    with monitor.watch(0), torch.no_grad():
        for batch in loader():
            model.loss(batch)
    monitor.finish()
    return model.net, loader(), "logs"


def by_a_trainer(model, data, task=None):
    return model, data, fit(Neurogram(task=task, every_n_epochs=1), model, (data, data))[0].log_dir


CASES = {
    "speech": lambda: by_a_trainer(Listener(network()), loader(), Frames(utterances=5)),
    "speech in a loop": by_a_monitor,
    **{kind.__name__: lambda kind=kind: by_a_trainer(kind(), DataLoader(kind().data(), 16)) for kind in ONE_OF_EACH},
}


@pytest.mark.parametrize("case", CASES)
def test_every_copied_line_runs_as_it_is(page, case):
    model, data, logs = CASES[case]()
    tab = open_report(page, logs, "#view=maps")
    tab.locator("figure canvas").first.click()
    assert ("task=Frames(" in tab.get_by_label("Python").input_value()) == case.startswith("speech")
    assert "optimised" in str(words_in(run_copied_python(tab, model, data))) or case == "Gpt"
    press(tab, re.compile("Examples of"))
    indices = listed(tab)[:24]
    assert [word.partition(":")[0] for word in words_in(run_copied_python(tab, model, data)) if word[0] == "#"] == [
        f"#{index}" for index in indices
    ]
