"""What the tab shows is what the run has, and says which step and which run that is."""

import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from pytorch_lightning.callbacks import EarlyStopping
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, Views, load_run
from lightning_neurogram.analysis.calibration import Calibration
from lightning_neurogram.monitor import budget
from lightning_neurogram.monitor.sizing import Sizing
from tests.dashboard.browsing import open_tab, picture, pixels, press
from tests.dashboard.conftest import Between
from tests.support import Lit, cnn, images, make_trainer, mlp, values_of_colours, words_in

pytestmark = pytest.mark.xdist_group("browser")


def test_a_last_snapshot_that_is_completed_later_is_shown_whole(site, monkeypatch):
    monkeypatch.setattr(Sizing, "replayed", lambda self, ready, due: ready.sizes[-1])
    counts, seen = lambda: seen["tab"].locator("figcaption small:first-of-type"), {}

    def open_it():
        seen["tab"] = site.open(view="maps")
        expect(seen["tab"].locator("h1")).to_have_text("net.2, step 10")
        seen["small"] = counts().first.inner_text()

    callbacks = (
        Between({"end": open_it}),
        EarlyStopping("val_loss", min_delta=9, patience=1),
        Neurogram(examples_per_group=100),
    )
    trainer = make_trainer(*callbacks, max_epochs=9, logger=site.logger())
    trainer.fit(Lit(mlp()), DataLoader(images(40, seed=1), 8), DataLoader(images(300), 16))
    assert load_run(trainer.log_dir)[10].counts.tolist() == [100] * 3
    assert not seen["small"].startswith("n=100")
    expect(counts()).to_contain_text(["n=100"] * 3)


def test_a_confidence_cell_has_one_accuracy_although_classes_are_sampled_unequally(site):
    pictures, labels = images(600).tensors
    held_out = DataLoader(TensorDataset(pictures, labels.where(torch.arange(600) < 90, 1)), 100)
    run = site.fit(
        Neurogram(examples_per_group=30, every_n_epochs=1), Lit(mlp()), (DataLoader(images(40), 8), held_out)
    )
    cells = run[5].by("confidence")
    calibration, right = Calibration.of(cells.table), cells.counts[::2].reshape(3, 10)
    known = calibration.counts > 0
    assert abs(calibration.accuracy - right / calibration.counts.clip(min=1))[known].max() > 0.3
    wanted = [f"{share:.0%}" for share in calibration.accuracy[known]]
    tab = site.open(view="confidence")
    assert tab.locator(".matrix td b").all_inner_texts() == wanted
    assert [cell.get_attribute("title") for cell in tab.locator(".matrix td[title]").all()] == [
        f"accuracy {one}" for one in wanted
    ]
    assert [word for word in words_in(cells.plot()) if word.endswith("%")][: len(wanted)] == wanted


def test_a_comparison_follows_a_run_that_is_still_training(site):
    site.fit(Neurogram(every_n_epochs=1), Lit(mlp()), max_epochs=3)
    site.fit(Neurogram(every_n_epochs=1), Lit(cnn(4)), version="a0")
    tab = site.open(view="maps")

    def compare():
        expect(tab.get_by_label("run", exact=True)).to_contain_text(site.run("b"))
        press(tab, "Compare")
        tab.get_by_label("against another").select_option("run")
        expect(tab.get_by_label("namely")).not_to_contain_text(site.run("a0"))
        tab.get_by_label("namely").select_option(site.run("b"))
        expect(tab.locator("figcaption b").nth(1)).to_have_text(f"{site.run('b')}, step 5")

    site.fit(Neurogram(every_n_epochs=1), Lit(mlp(seed=1)), version="b", others=[Between({1: compare})], max_epochs=2)
    expect(tab.locator("figcaption b").nth(1)).to_have_text(f"{site.run('b')}, step 10")


def test_each_side_of_a_comparison_names_the_step_that_it_shows(site):
    run = site.fit(Neurogram(every_n_steps=1), Lit(mlp()), (DataLoader(images(240), 8), DataLoader(images(), 60)))
    stored = [step for step in run.steps if "confidence" in run[step].groupings]
    before = next(step for step in stored if step + 1 not in stored and step + 2 not in stored)
    tab = site.open(view="compare", grouping="confidence", against="step", step=before + 2, other=before + 1)
    expect(tab.locator("figcaption b")).to_have_text([f"step {before}", f"step {before}", "difference"])
    expect(tab.locator("#view")).to_contain_text(f"Both are of step {before}")


def test_a_run_that_is_missing_or_deleted_is_not_taken_for_another(site):
    site.fit(Neurogram(every_n_epochs=1), Lit(mlp()))
    shutil.copytree(site.folder / "a", site.folder / "b")
    tab = site.open("b", view="maps", units="0f")
    shutil.rmtree(site.folder / "b")
    expect(tab.get_by_role("alert")).to_contain_text("Run not found")
    expect(tab.locator("#selection")).to_be_empty()
    tab = open_tab(site.page, site.url, run=site.run("b"), units="0f")
    expect(tab.get_by_role("alert")).to_contain_text("Run not found")
    tab.get_by_label("run", exact=True).select_option(site.run())
    expect(tab.locator("h1")).to_be_visible()
    site.page.wait_for_function("!location.hash.includes('units')")


def test_findings_and_pruning_name_the_step_that_they_are_from(page, url, logs):
    run, tab = load_run(logs / "a"), open_tab(page, url, run="a/fit")
    tab.get_by_label("snapshot").fill("0")
    press(tab, "Findings")
    expect(tab.locator("h1")).to_have_text("Findings, step 0")
    assert run[0].findings != run.findings
    expect(tab.locator("article h2")).to_contain_text([one.message for one in run[0].findings])
    press(tab, "Pruning")
    expect(tab.locator("h1")).to_have_text("Pruning, step 20")


@pytest.mark.parametrize(
    ("views", "reason"), [(Views(), "time budget does not allow"), (Views(pruning=False), "pruning=False")]
)
def test_pruning_says_why_it_is_unmeasured(site, monkeypatch, views, reason):
    monkeypatch.setattr(budget, "FOR_PRUNING", budget.Allowance(0, 0))
    site.fit(Neurogram(every_n_epochs=1, views=views), Lit(mlp()))
    expect(site.open(view="pruning").locator("#view")).to_contain_text(reason)


def test_maps_of_noise_are_faint_and_give_their_error(site):
    torch.manual_seed(0)
    noise = DataLoader(TensorDataset(torch.randn(400, 1, 8, 8), torch.randint(2, (400,))), 100)
    run = site.fit(
        Neurogram(layers=["input", "auto"], align=False, every_n_epochs=1), Lit(mlp(2, units=48)), (noise, noise)
    )
    tab = site.open(view="maps", step=0)
    expect(tab.locator("figcaption small:first-of-type")).to_contain_text(["\u00b1", "\u00b1"])
    colours = pixels(picture(tab, "0"))
    assert 0.03 < abs(values_of_colours(colours[50:210, 50:210])).max() < 0.15
    assert (colours[..., 3] > 0).mean() == pytest.approx(np.pi * 0.48**2, abs=0.015)  # A disc, and no polygon.
    assert [axes.images[0].get_alpha() for axes in run[0].plot().axes[:2]] == [0.1, 0.1]
    tab.get_by_label("layer", exact=True).select_option("input")
    expect(tab.locator("canvas.input")).to_have_count(2)
    assert 0.03 < abs(values_of_colours(pixels(picture(tab, "0")))).max() < 0.15


@pytest.mark.parametrize("align", [True, False])
def test_the_input_is_offered_as_an_image_that_says_if_it_is_aligned(site, align):
    pictures, labels = images(300).tensors
    pictures[labels == 0, :, :2, -2:] += 9
    data = DataLoader(TensorDataset(pictures, labels), 30)

    def look():
        tab = site.open(view="maps")
        tab.get_by_label("layer", exact=True).select_option("input")
        expect(tab.locator("canvas.input")).to_have_count(3)
        assert ("Aligned:" in tab.locator("#view").inner_text()) == align
        if not align:
            assert (values_of_colours(pixels(picture(tab, "0"))) > 0.6).nonzero()[1].min() == 6

    callback = Neurogram(layers=["input", "auto"], align=align, every_n_epochs=1)
    run = site.fit(callback, Lit(cnn()), (data, data), others=[Between({1: look})], max_epochs=2)
    assert ("Aligned:" in " ".join(words_in(run[20].plot("input")))) == align
