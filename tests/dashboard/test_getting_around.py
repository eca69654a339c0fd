"""A view holds still, can be shared and returned to, and can be read."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from torch.utils.data import DataLoader

from lightning_neurogram import Frames, Neurogram, load_run
from lightning_neurogram.cli import main
from tests.capture.test_frames import Listener, loader, network
from tests.dashboard.browsing import open_report, open_tab, picture, pixels, place, press, selected, tensorboard
from tests.dashboard.conftest import Between
from tests.support import Lit, images, mlp

pytestmark = pytest.mark.xdist_group("browser")


def test_a_pinned_view_holds_still_while_snapshots_arrive(site):
    seen = {}

    def shown():
        tab = seen["tab"]
        return [pixels(one).tobytes() for one in tab.locator("#view canvas").all()], tab.locator("#view").inner_text()

    def scrub_back():
        seen["tab"] = site.open(view="maps")
        seen["tab"].get_by_label("snapshot").fill("0")
        expect(seen["tab"].locator("h1")).to_have_text("net.2, step 0")
        seen["before"] = shown()

    run = site.fit(Neurogram(every_n_epochs=1), Lit(mlp(units=48)), others=[Between({1: scrub_back})], max_epochs=8)
    assert not np.array_equal(run.layout("net.2"), run.snapshot(5).layouts["net.2"])
    tab = seen["tab"]
    expect(tab.locator("#moment")).to_have_text("step 0 (1 of 9)")
    assert shown() == seen["before"]
    for number, step in ((1, 5), (0, 0)):
        tab.get_by_label("snapshot").fill(str(number))
        expect(tab.locator("h1")).to_have_text(f"net.2, step {step}")
    assert shown() == seen["before"]


def test_a_lasso_outlasts_a_snapshot_that_arrives_while_it_is_drawn(site):
    seen, mouse, corners = {}, site.page.mouse, [(0.21, 0.21), (0.77, 0.21), (0.77, 0.77), (0.21, 0.77)]

    def begin():
        tab = seen["tab"] = site.open(view="maps")
        seen["places"] = [place(tab.locator("figure canvas").first, corner) for corner in corners]
        mouse.move(*seen["places"][0])
        mouse.down()
        mouse.move(*seen["places"][1], steps=3)

    run = site.fit(Neurogram(every_n_epochs=1), Lit(mlp(units=48)), others=[Between({1: begin})], max_epochs=3)
    site.page.wait_for_timeout(1000)
    for at in seen["places"][2:]:
        mouse.move(*at, steps=3)
    mouse.up()
    expect(seen["tab"].locator("h1")).to_have_text("net.2, step 15")
    layout = run.snapshot(5).layouts["net.2"]
    assert selected(seen["tab"]) == np.flatnonzero(((layout > 0.21) & (layout < 0.77)).all(1)).tolist()


def test_a_url_that_is_copied_at_the_newest_step_opens_that_step(site):
    seen = {}

    def copy_the_url():
        seen["tab"] = site.open(view="maps")
        site.page.wait_for_function("location.hash.includes('step=5')")
        seen["url"] = site.page.url

    site.fit(Neurogram(every_n_epochs=1), Lit(mlp()), others=[Between({1: copy_the_url})], max_epochs=2)
    expect(seen["tab"].locator("h1")).to_have_text("net.2, step 10")
    tab = open_tab(site.page, site.url, seen["url"].partition("#neurogram")[2])
    expect(tab.locator("h1")).to_have_text("net.2, step 5")


def test_a_pasted_url_and_back_change_the_view(page, url):
    tab = open_tab(page, url, run="a/fit", view="findings")
    tab.locator("article", has_text="dead or unused").get_by_role("button").click()
    expect(tab.locator("#to-see")).to_contain_text("outlined units")
    page.go_back()
    expect(tab.locator("h1")).to_have_text("Findings, step 20")
    page.go_forward()
    expect(tab.locator("#to-see")).to_be_visible()
    page.goto(
        f"{url}#neurogram&p.neurogram.run=b%2Ffit&p.neurogram.view=maps&p.neurogram.layer=net.2&p.neurogram.step=5"
    )
    expect(tab.locator("h1")).to_have_text("net.2, step 5")
    expect(tab.locator("#details")).to_contain_text("b/fit")


def test_a_report_opens_the_view_of_the_tabs_fragment(page, url, logs):
    tab = open_tab(page, url, run="a/fit", view="confidence", layer="net.2", step=10, outcome="wrong")
    page.wait_for_function("location.hash.includes('grouping')")
    wanted = tab.locator(".matrix").inner_text()
    open_report(page, logs / "a", "#" + page.url.partition("#")[2])
    expect(page.locator("h1")).to_have_text("net.2, step 10")
    assert page.locator(".matrix").inner_text() == wanted


def test_the_newest_run_opens_and_the_rest_survives_damage_and_a_stopped_server(page, logs):
    versions = [f"version_{number}/neurogram/fit" for number in (11, 10, 9, 2)]
    for folder in ("version_11/neurogram/fit.2", *versions, "version_12/neurogram/test"):
        shutil.copytree(logs / "a/neurogram/fit", Path("many", folder), copy_function=shutil.copy)
    for step in (10, 20):
        os.truncate(f"many/version_11/neurogram/fit.2/step-{step:09d}.npz", 100)
    with tensorboard("--logdir", "many") as url:
        tab = open_tab(page, url, view="maps")
        runs = tab.get_by_label("run", exact=True)
        assert runs.input_value() == "version_11/fit.2"
        assert [name.partition("/")[0][8:] for name in runs.locator("option").all_inner_texts()] == [
            "2",
            "9",
            "10",
            "11",
            "11",
            "12",
        ]
        expect(tab.locator("h1")).to_have_text("net.6, step 15")
        expect(tab.locator("#notices")).to_contain_text("Damaged, and passed over: the snapshot at step 10, 20")
        for position, step in [("1", 5), ("3", 15)]:  # So that step 5 is loaded, however far prefetching has got.
            tab.get_by_label("snapshot").fill(position)
            expect(tab.locator("h1")).to_have_text(f"net.6, step {step}")
    expect(tab.locator("#notices")).to_contain_text("cannot be reached")
    tab.get_by_label("snapshot").fill("1")
    expect(tab.locator("h1")).to_have_text("net.6, step 5")


def test_a_speech_models_input_is_a_spectrogram(site):
    task = Frames(windows=True, step_ms=8, band_hz=[400, 1200, 2500])
    site.fit(Neurogram(layers=["input", "auto"], groups="phone", task=task), Listener(network()), (loader(), loader()))
    tab = site.open(view="maps", layer="input")
    expect(tab.locator("#view")).to_contain_text("Up: 400 to 2500 Hz; across: 72 ms.")
    assert pixels(tab.locator("canvas.input").first).shape[:2] == (3, 9)


def test_a_clicked_unit_stays_chosen_and_a_selection_has_its_history(site):
    run = site.fit(Neurogram(every_n_steps=2), Lit(mlp(8, units=48)), [DataLoader(images(160, 8), 16)] * 2)
    tab, layout, values = site.open(view="maps"), run.layout("net.2"), run[10]["net.2"].values
    unit = int(np.linalg.norm(layout - 0.5, axis=1).argmin())
    weakest = str(abs(values[:, unit]).argmin())
    site.page.mouse.click(*place(picture(tab, weakest), layout[unit]))
    expect(tab.locator("#selection h2")).to_be_visible()
    panel = tab.locator("aside").bounding_box()
    site.page.mouse.move(panel["x"] + 5, place(picture(tab, weakest), layout[unit])[1], steps=12)
    expect(tab.locator("#unit h2")).to_have_text(f"Unit {unit}")
    expect(tab.locator("#unit .u-label").nth(1)).to_have_text(weakest)
    tab = site.open(view="maps", units="0f")
    group, value = (tab.locator(f"#selection .u-{part}").nth(1) for part in ("label", "value"))
    for attempt in range(100):  # The chart is drawn again once the earlier steps have come.
        tab.locator("#selection .u-over").hover(position={"x": 1, "y": 9 + attempt % 2})
        tab.wait_for_timeout(200)
        if "." in value.inner_text():
            break
    expect(value).to_contain_text(".")
    assert float(value.inner_text()) == pytest.approx(
        run[0]["net.2"].values[int(group.inner_text()), :4].mean(), abs=1e-3
    )


@pytest.mark.parametrize(("against", "other"), [("step", "5"), ("run", "b/fit")])
def test_each_map_of_a_comparison_gives_its_own_values(page, url, logs, against, other):
    run, tab = (
        load_run(logs / "a"),
        open_tab(page, url, run="a/fit", view="compare", group="cat", against=against, other=other),
    )
    layout, maps = run.layout("net.6"), tab.locator("figure canvas").all()
    unit = int(np.where(np.linalg.norm(layout - 0.5, axis=1) < 0.4, abs(run[20]["net.6"].values[0]), 0).argmax())

    def readings(number):
        page.mouse.move(*place(maps[number], layout[unit]))
        expect(tab.locator("#unit .own tr").last).to_contain_text(maps[number].get_attribute("aria-label"))
        return list(map(float, tab.locator("#unit .own td").all_inner_texts()))

    (second,), pointed = readings(1), int(tab.locator("#unit h2").inner_text().split()[1])
    theirs = run[5] if against == "step" else load_run(logs / "b")[20]
    assert second == pytest.approx(theirs["net.6"].values[0, pointed], rel=0.01, abs=1e-6)
    first, second, difference = readings(2)
    assert first == pytest.approx(run[20]["net.6"].values[0, unit], rel=0.06)
    assert difference == pytest.approx(first - second, abs=0.01 * (abs(first) + abs(second)))


def test_only_a_left_click_on_the_disc_selects(page, url):
    tab = open_tab(page, url, run="a/fit", view="maps", page=-1, step=5)
    page.mouse.click(*place(picture(tab, "cat"), (0.02, 0.02)))
    page.mouse.click(*place(picture(tab, "cat"), (0.5, 0.5)), button="right")
    tab.get_by_label("layer", exact=True).select_option("net.2")
    expect(tab.locator("h1")).to_have_text("net.2, step 5")
    page.go_back()
    expect(tab.locator("h1")).to_have_text("net.6, step 5")
    expect(tab.locator("#selection")).to_be_empty()
    tab.get_by_label("run", exact=True).select_option("b/fit")
    expect(tab.locator("h1")).to_have_text("net.6, step 20")
    press(tab, "Entropy")
    expect(tab.locator("#view")).to_contain_text("This layer has no rare units.")


def test_twenty_long_names_stay_readable_in_a_matrix_and_in_a_saved_picture(site):
    names = [f"a long name of class {number}" for number in range(20)]
    callback = Neurogram(groups=["label", "confusion"], class_names=names, every_n_epochs=1)
    site.fit(callback, Lit(mlp(20)), [DataLoader(images(600, 20), 30)] * 2)
    tab = site.open(view="maps", grouping="confusion")
    row, column = (tab.locator(f".matrix th[scope={scope}]").last for scope in ("row", "col"))
    assert row.locator("div").bounding_box()["height"] < 40
    tab.locator("#view").evaluate("view => view.scrollTo(1e4, 1e4)")
    expect(row).to_be_in_viewport(ratio=0.95)
    expect(column).to_be_in_viewport(ratio=0.95)
    tab.get_by_label("grouping", exact=True).select_option("confidence")
    tab.get_by_label("predictions", exact=True).select_option("wrong")
    expect(tab.locator("#details")).to_have_text(re.compile(f"{site.run()} . wrong predictions, by confidence"))
    with site.page.expect_download() as download:
        press(tab, "Save PNG")
    assert Image.open(download.value.path()).height == 2 * tab.locator("#view").evaluate("view => view.scrollHeight")
    tab.get_by_label("grouping", exact=True).select_option("label")
    expect(tab.locator("figcaption b")).to_have_count(20)
    assert tab.locator("figcaption b").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_a_report_of_any_size(logs):
    main(["report", str(logs / "a"), "--megabytes", "inf"])
    assert "To stay small" not in Path("neurogram.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit, match="above 0"):
        main(["report", str(logs / "a"), "--megabytes", "nan"])
