import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import AxesImage
from PIL import Image
from tensorboard.compat.tensorflow_stub import pywrap_tensorflow

from lightning_neurogram import (
    Neurogram,
    NeurogramError,
    Options,
    Views,
    compute_layout,
    compute_profiles,
    plot_side_by_side,
)
from lightning_neurogram.analysis.history import History
from lightning_neurogram.cli import main
from lightning_neurogram.drawing import raster, vector
from lightning_neurogram.drawing.fonts import fitted, width_of
from lightning_neurogram.drawing.map_page import Cell, MapPage
from lightning_neurogram.drawing.sheet import Box, Map, Text
from lightning_neurogram.integrations.tensorboard_internals import masked_crc32c
from lightning_neurogram.views.arrangement import Arrangement
from lightning_neurogram.views.confidence import confidence_maps
from lightning_neurogram.views.final import final_view
from lightning_neurogram.views.records import Table
from lightning_neurogram.views.similarity import clusters, heat_map
from tests.capture.test_profiles import profile_of
from tests.support import Lit, cnn, events, fit, images, mlp, values_of_colours, words_in


def marks(sheet, kind):
    return [mark for mark in sheet.marks if isinstance(mark, kind)]


def as_printed(sheet):
    return Image.open(io.BytesIO(vector.encoded(vector.figure_of(sheet), "png")))


@pytest.mark.parametrize("draw", [raster.paint, as_printed])
def test_a_map_shows_each_units_true_value_at_its_place(draw):
    values = np.random.default_rng(0).uniform(-2, 2, 30)
    layout = compute_layout(values[None])
    map_page = MapPage("title", "subtitle")
    map_page.gallery([Cell(layout, values, limit=2, label="full"), Cell(layout, None, label="none")])
    sheet = map_page.finish()
    full, empty = marks(sheet, Map)
    pixels = np.asarray(draw(sheet).convert("RGB"))
    inner = np.linalg.norm(layout - 0.5, axis=1) < 0.49
    x, y = full.to_sheet(layout[inner]).astype(int).T
    np.testing.assert_allclose(values_of_colours(pixels[y, x]), values[inner] / 2, atol=0.06)
    assert empty.values is None
    assert "empty" in [text.text for text in marks(sheet, Text)]


def test_the_final_view_has_one_layout_one_scale_and_one_order():
    run = fit(model=Lit(mlp()), max_epochs=3)[1]
    sheets = [record.content for record in final_view(History(run), Views()) if record.path[-1] == "slider"]
    assert len(sheets) == len(run.steps)
    order = [int(text.text) for text in marks(sheets[-1], Text) if text.text in "012"]
    scales = []
    for step, sheet in zip(run.steps, sheets, strict=True):
        texts = [text.text for text in marks(sheet, Text)]
        assert f"step {step}" in texts
        assert sum(text.startswith("n=20") for text in texts) == 3
        for mark, group in zip(marks(sheet, Map), order, strict=True):
            np.testing.assert_array_equal(mark.layout, run.layout("net.2"))
            scales.append(np.linalg.norm(run[step]["net.2"].values[group]) / np.linalg.norm(mark.values))
    np.testing.assert_allclose(scales, scales[0], rtol=1e-4)


def test_confidence_cells_are_shaded_outlined_and_faded():
    model = mlp()
    model[-1].bias.data[0] = 3
    layer = compute_profiles(model, images(90), groups=["label", "confidence"]).by("confidence")["2"]
    [sheet] = confidence_maps(layer, compute_layout(layer.nap), 0, Views())
    counts = layer.table.counts.reshape(-1, 2)
    assert sum(box.frame > 0 for box in marks(sheet, Box)) == (counts.sum(1) > 5).sum() > 0
    assert [mark.is_faint for mark in marks(sheet, Map)] == [right < 10 for right, _ in counts if right]
    [wrong] = confidence_maps(layer, compute_layout(layer.nap), 0, Views(), outcome=1)
    both = marks(sheet, Map) + marks(wrong, Map)
    assert max(abs(mark.values).max() for mark in both if not mark.is_faint) == pytest.approx(1)


@pytest.mark.parametrize(("groups", "pages", "maps"), [(36, 1, 36), (62, 2, 62), (300, 1, 36)])
def test_many_groups_are_split_or_merged_along_the_dendrogram(groups, pages, maps):
    layer = profile_of(np.random.default_rng(0).normal(size=(groups, 6)), np.arange(groups), groups)
    arrangement = Arrangement.of(layer)
    slots = [slot for page in arrangement.pages for slot in page]
    assert (len(arrangement.pages) in (pages, pages + (pages > 1)), len(slots)) == (True, maps)
    assert sorted(np.concatenate([slot.groups for slot in slots])) == list(range(groups))
    assert 2 * min(groups, 64) < len(words_in(layer.plot("clusters"))) <= 2 * 64 + 6


@pytest.mark.parametrize("kind", ["maps", "clusters", "heat_map", "layers", "entropy", "silhouette"])
def test_every_kind_of_plot_shows_in_a_notebook(kind):
    profiles = compute_profiles(cnn(5), images(classes=5), class_names=["$x", "b", "c", "d", "e"])
    pixels = np.asarray(Image.open(io.BytesIO(profiles.plot(kind=kind)._repr_png_())).convert("RGB"))
    assert pixels.shape[1] >= 720
    assert (np.ptp(pixels, axis=2) > 60).sum() > 200


def test_plots_of_inputs_cells_and_scatters():
    groups, options = ["label", "confusion", "confidence"], Options(example_inputs=True)
    profiles = compute_profiles(cnn(), images(), ["input", "auto"], groups, options=options)
    np.testing.assert_allclose(
        profiles.plot("input").axes[0].images[0].get_array(),
        profiles["input"].nap[profiles.table.order[0], 0] * profiles["input"].nap_strength[profiles.table.order[0]],
        atol=1e-5,
    )
    for grouping in groups:
        assert len(profiles.by(grouping).plot(views=Views(style="scatter")).findobj(AxesImage)) > 3
    with pytest.raises(NeurogramError, match="Did you mean 'clusters'"):
        profiles.plot(kind="cluster")
    with pytest.raises(NeurogramError, match="same groups"):
        plot_side_by_side({"a": profiles["2"], "b": profiles.by("confusion")["2"]})


def test_another_run_is_set_beside_this_one():
    other = fit(Neurogram(every_n_epochs=1), Lit(cnn(seed=1)))[0].log_dir
    trainer, _ = fit(Neurogram(every_n_epochs=1, views=Views(beside=Path(other))))
    assert "neurogram_final/net.6/beside_other_run" in events(trainer.log_dir)
    main(["render", other, "--beside", trainer.log_dir])
    assert "neurogram_final/drawing_2/net.6/beside_other_run" in events(other)
    with pytest.raises(NeurogramError, match="other run needs"):
        fit(Neurogram(views=Views(beside=other)), Lit(cnn(4)))


def test_render_writes_figures_for_papers():
    trainer, _ = fit(Neurogram(layers="net.6", every_n_epochs=1))
    main(["render", trainer.log_dir, "--out", "figures", "--format", "png", "svg", "pdf", "--class", "1"])
    for suffix, start in [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]:
        assert Path(f"figures/final/net.6/filmstrip-step5.{suffix}").read_bytes().startswith(start)
    assert "right predictions of 1, by step" in Path("figures/final/net.6/confidence-step5.svg").read_text()
    assert Image.open("figures/final/net.6/animation-step5.gif").n_frames == 2
    with pytest.raises(SystemExit, match="Unknown class 'cat'"):
        main(["render", trainer.log_dir, "--class", "cat"])


def test_long_names_are_shortened_to_fit():
    text, size = fitted("encoder.layers.11.feed_forward.activation" * 999, 20, 150)
    assert width_of(text, size) <= 150
    assert (text[:4], text[-3:]) == ("enco", "ion")


def test_csv_keeps_text_as_text():
    content = Table("", ["name", "n"], [["=1+1", -1], ["中,文", 2]]).csv()
    assert content.decode("utf-8-sig").splitlines() == ["name,n", "'=1+1,-1", '"中,文",2']


@pytest.mark.parametrize("view", [clusters, heat_map])
def test_an_enlarged_and_a_printed_sheet_look_like_the_painted_one(view):
    sheet = replace(view(compute_profiles(cnn(5), images(classes=5))["6"]), chart=None)
    pictures = raster.paint(sheet), raster.paint(sheet.enlarged(2)), as_printed(sheet)
    assert pictures[1].size == (2 * sheet.width, 2 * sheet.height)
    painted, *others = (np.asarray(p.convert("RGB").resize((24, 24), Image.Resampling.BOX), float) for p in pictures)
    assert painted.std() > 40
    assert max(abs(other - painted).max() for other in others) < 30


@given(st.binary(max_size=300))
def test_our_checksum_is_tensorboards(data):
    assert masked_crc32c(data) == pywrap_tensorflow.masked_crc32c(data)
