"""The Neurogram tab, driven as a person would."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from lightning_neurogram import largest_region, load_run
from lightning_neurogram.cli import main
from lightning_neurogram.views.maps import limit_of
from tests.dashboard.browsing import open_tab, pixels, place, press, selected, tensorboard
from tests.dashboard.conftest import NAMES
from tests.programs import endless
from tests.support import run_python, start_python, values_of_colours

pytestmark = pytest.mark.xdist_group("browser")
RUN_A = "&p.neurogram.run=a%2Ffit&p.neurogram.view=maps"


def cat(tab):
    return tab.get_by_role("img", name="cat", exact=True)


def test_every_step_is_drawn_on_the_newest_layout_with_one_scale(page, url, logs):
    run, tab = load_run(logs / "a"), open_tab(page, url, RUN_A)
    layout = run.layout("net.6")
    inner = np.linalg.norm(layout - 0.5, axis=1) < 0.49
    x, y = ((0.02 + 0.96 * np.c_[layout[:, 0], 1 - layout[:, 1]])[inner] * 260).astype(int).T
    assert sorted(tab.locator("figcaption b").all_inner_texts()) == sorted(NAMES)
    limit = limit_of(run[20]["net.6"])
    for number, step in enumerate(run.steps):
        tab.get_by_label("snapshot").fill(str(number))
        expect(tab.locator("h1")).to_have_text(f"net.6, step {step}")
        layer = run[step]["net.6"]
        wanted = (layer.values[0, inner] / limit).clip(-1, 1) * layer.strength[0]
        np.testing.assert_allclose(values_of_colours(pixels(cat(tab))[y, x]), wanted, atol=0.06)


def test_choices_and_play_and_the_url_remembers(page, url):
    tab = open_tab(page, url)
    tab.get_by_label("run", exact=True).select_option("a/fit")
    tab.get_by_label("layer", exact=True).select_option("net.2")
    tab.get_by_label("grouping", exact=True).select_option("predicted")
    tab.get_by_label("snapshot").fill("0")
    tab.get_by_role("button", name="Play").click()
    expect(tab.locator("#moment")).to_have_text("step 20 (5 of 5)")
    expect(tab.get_by_role("button", name="Play")).to_be_visible()
    tab.get_by_label("snapshot").press("ArrowLeft")
    page.wait_for_function("location.hash.includes('step=15')")
    tab = open_tab(page, url, page.url.partition("#neurogram")[2])
    expect(tab.locator("h1")).to_have_text("net.2, step 15")
    assert [tab.get_by_label(name, exact=True).input_value() for name in ("run", "grouping")] == ["a/fit", "predicted"]


def test_pointing_clicking_and_the_lasso(page, url, logs):
    run, tab = load_run(logs / "a"), open_tab(page, url, RUN_A)
    layer, layout = run[20]["net.6"], run.layout("net.6")
    region = largest_region(layer.values[0], layout)
    unit = region[0]
    page.mouse.move(*place(cat(tab), layout[unit]))
    expect(tab.locator("#unit h2")).to_have_text(f"Unit {unit}")
    assert float(tab.locator("#unit .all tr", has_text="dog").locator("td").inner_text()) == pytest.approx(
        layer.values[3, unit], rel=0.01
    )
    assert float(tab.locator("#unit .note").inner_text().split()[1].rstrip(",")) == pytest.approx(
        layer.entropy[unit], rel=0.01
    )
    expect(tab.locator("#unit .chart canvas")).to_be_visible()
    expect(tab.locator(".marker:visible")).to_have_count(4)
    before = pixels(tab.get_by_role("img", name="dog"))
    page.mouse.click(*place(cat(tab), layout[unit]))
    assert selected(tab) == region.tolist()
    assert (pixels(tab.get_by_role("img", name="dog")) != before).mean() > 0.1
    tab.get_by_role("button", name="Copy numbers").click()
    assert page.evaluate("navigator.clipboard.readText()") == str(region.tolist())
    tab.get_by_role("button", name="Copy Python").click()
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == f'from lightning_neurogram import explain\nexplain(model, data, "net.6", {region.tolist()}).plot()'
    )
    corners = [(0.31, 0.31), (0.77, 0.31), (0.77, 0.77), (0.31, 0.77)]
    page.mouse.move(*place(cat(tab), corners[0]))
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*place(cat(tab), corner), steps=3)
    page.mouse.up()
    inside = np.flatnonzero(((layout > 0.31) & (layout < 0.77)).all(1)).tolist()
    expect(tab.get_by_label("Python")).to_have_value(re.compile(re.escape(str(inside))))


def test_the_keyboard_alone(page, url):
    tab = open_tab(page, url, RUN_A)
    tab.get_by_label("snapshot").focus()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    first = tab.locator("#unit h2").inner_text()
    page.keyboard.press("ArrowUp")
    expect(tab.locator("#unit h2")).not_to_have_text(first)
    page.keyboard.press("Enter")
    assert int(tab.locator("#unit h2").inner_text().split()[1]) in selected(tab)
    page.keyboard.press("Escape")
    expect(tab.locator("#selection")).to_be_empty()


def test_each_view_and_the_way_from_a_finding_to_its_evidence(page, url, logs):
    last, tab = load_run(logs / "a")[20], open_tab(page, url, RUN_A)
    (unused,) = (one for one in last.findings if one.kind == "unused_units")
    tab.get_by_role("button", name="Confidence").click()
    expect(tab.locator(".matrix canvas")).to_have_count(int((last.by("confidence").counts[::2] > 0).sum()))
    tab.get_by_role("button", name="Confusion").click()
    expect(tab.locator(".matrix td small")).to_have_text([str(count or "") for count in last.by("confusion").counts])
    tab.get_by_role("button", name="Similarity").click()
    tab.get_by_role("img", name="distances").click(position={"x": 50, "y": 10})
    expect(tab.locator("figcaption b").last).to_have_text("difference")
    tab.get_by_role("button", name="Pruning").click()
    expect(tab.locator("#view")).to_contain_text("(method: redundancy, refitted)")
    tab.get_by_role("button", name="Findings").click()
    tab.locator("article", has_text="dead or unused").get_by_role("button").click()
    expect(tab.locator("#selection h2")).to_have_text(f"{len(unused.units)} selected")
    press(tab, "Clear")
    press(tab, "Select dead units")
    assert selected(tab) == np.flatnonzero(last["net.6"].dead).tolist()


@pytest.mark.parametrize(("against", "other"), [("group", "dog"), ("step", "0"), ("step", "20"), ("run", "b/fit")])
def test_two_of_anything_and_their_difference(page, url, against, other):
    tab = open_tab(page, url, run="a/fit", view="compare", group="cat")
    tab.get_by_label("against another").select_option(against)
    tab.get_by_label("namely").select_option(other)
    expect(tab.locator("figcaption b").nth(1)).to_contain_text(other)
    first, second, difference = (pixels(canvas)[60:220, 60:220] for canvas in tab.locator("figure canvas").all())
    redness = [image[..., 0] - image[..., 2] for image in (first, second, difference)]
    if other == "20":
        assert not redness[2].any()
    else:
        assert np.corrcoef((redness[0] - redness[1]).ravel(), redness[2].ravel())[0, 1] > 0.85


def test_it_follows_the_theme_and_saves_a_png(page, url):
    tab = open_tab(page, url, RUN_A)
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("app-header-dark-mode-toggle button").click()
    page.get_by_role("menuitem", name="Dark").click()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(38, 38, 38)")
    with page.expect_download() as download:
        tab.get_by_role("button", name="Save PNG").click()
    picture = np.asarray(Image.open(download.value.path()).convert("RGB")).astype(int)
    assert download.value.suggested_filename == "a_fit-maps-net.6-step20.png"
    assert picture[0, 0].tolist() == [38] * 3
    assert (np.ptp(picture, axis=2) > 60).mean() > 0.005


def test_only_runs_under_the_log_folder_are_served(page, url, logs, tmp_path):
    assert page.request.get(f"{url}data/plugin/neurogram/runs").json()["runs"] == ["a/fit", "b/fit"]
    for name in (logs / "a/neurogram/fit", "../a/fit", "a/../b/fit"):
        response = page.request.get(f"{url}data/plugin/neurogram/outline", params={"run": str(name)})
        assert (response.status, "Run not found" in response.json()["error"]) == (404, True)


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_logdir_spec_under_both_loaders(page, logs, fast):
    arguments = (
        ["--logdir_spec", f"first:{logs / 'a'},far:nosuch://bucket"] if fast == "false" else ["--logdir", logs / "a"]
    )
    with tensorboard(*arguments, "--load_fast", fast) as url:
        tab = open_tab(page, url, view="maps")
        expect(cat(tab)).to_be_visible()
        assert tab.get_by_label("run", exact=True).input_value() == ("first/fit" if fast == "false" else "fit")
        assert ("Cannot read far" in tab.locator("#notices").inner_text()) == (fast == "false")


def test_snapshots_appear_while_a_fit_is_writing(page):
    with tensorboard("--logdir", "logs") as url:
        tab = open_tab(page, url, view="maps")
        expect(tab.locator("#view")).to_contain_text("Trainer(callbacks=[Neurogram()])")
        with start_python(endless.__file__) as training:
            try:
                expect(tab.locator("figure canvas")).to_have_count(3, timeout=90_000)
                earlier = tab.locator("h1").inner_text()
                expect(tab.locator("h1")).not_to_have_text(earlier)
                tab.get_by_label("snapshot").fill("0")
                expect(tab.locator("h1")).to_have_text("net.2, step 0")
                count = tab.locator("#moment").inner_text()
                expect(tab.locator("#moment")).not_to_have_text(count)
                expect(tab.locator("h1")).to_have_text("net.2, step 0")
            finally:
                training.kill()


def test_the_demo_has_the_tab_and_the_image_tags(page):
    output = run_python("-c", "from lightning_neurogram.cli import main; main(['demo', '--logdir', 'demo'])")
    assert output.strip().endswith("tensorboard --logdir demo")
    with tensorboard("--logdir", "demo") as url:
        expect(open_tab(page, url).locator("#verdict")).to_have_text("1 problem")
        expect(page.get_by_role("tab", name="Neurogram")).to_be_visible()
        slider = f"{url}data/plugin/images/images?run=version_0&tag=neurogram_final/dense.relu/slider"
        steps = [image["step"] for image in page.request.get(slider).json()]
        assert (len(steps), steps[0], steps[-1]) == (10, 0, 408)
        page.get_by_role("tab", name="Images").click()
        expect(page.locator("tf-image-dashboard .category-name").first).to_have_text("neurogram")
        expect(page.locator("tf-image-loader").first).to_contain_text("neurogram/0_overview")


@pytest.mark.parametrize("in_notebook", [False, True])
def test_the_report_works_offline(page, logs, in_notebook):
    main(["report", str(logs / "a"), "--megabytes", "0.02"])
    if in_notebook:
        Path("neurogram.html").write_text(load_run(logs / "a")._repr_html_(), encoding="utf-8")
    page.context.set_offline(True)
    page.goto(Path("neurogram.html").absolute().as_uri())
    tab = page.frame_locator("iframe") if in_notebook else page
    expect(tab.locator("h1")).to_have_text("Overview, step 20")
    press(tab, "Maps")
    expect(tab.locator("figure canvas")).to_have_count(4)
    assert sorted(tab.locator("figcaption b").all_inner_texts()) == sorted(NAMES)
    assert ("2 of the run's 5 snapshots" in tab.locator("#notices").inner_text()) != in_notebook
    tab.get_by_label("snapshot").fill("0")
    expect(tab.locator("h1")).to_have_text("net.6, step 0")
    tab.get_by_role("button", name="Entropy", exact=True).click()
    expect(tab.locator("#view .chart canvas")).to_be_visible()


def test_the_plugin_never_imports_torch(logs):
    code = f"""import sys
from lightning_neurogram import load_run
from lightning_neurogram.dashboard import plugin, report
assert report.report(load_run({str(logs / "a")!r})) and "torch" not in sys.modules"""
    run_python("-c", code)
