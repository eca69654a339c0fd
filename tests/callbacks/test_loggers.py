import html
import io
from pathlib import Path

import fsspec
import pytest
from PIL import Image
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger
from tensorboard.plugin_util import markdown_to_safe_html

from lightning_neurogram import Neurogram, Views, load_run
from lightning_neurogram.cli import main
from tests.support import Lit, events, fit, loaders, make_trainer, run_python


def test_few_pictures_by_default_and_the_overview_first():
    trainer, run = fit(Neurogram(every_n_epochs=1, views=Views(pruning=False)), max_epochs=2)
    pictures = {tag: values for tag, values in events(trainer.log_dir).items() if values[0][1].HasField("image")}
    wanted = """topomaps/net.2/label topomaps/net.6/label confidence/net.6/right training/net.6 layers/by_step
        final/net.2/filmstrip final/net.6/filmstrip final/net.6/slider final/net.6/animation"""
    assert sorted(pictures) == ["neurogram/0_overview", *sorted(f"neurogram_{tag}" for tag in wanted.split())]
    assert [step for step, _ in pictures["neurogram/0_overview"]] == run.steps


def test_what_tensorboard_gets(ample_time):
    trainer, run = fit(Neurogram(views=Views(pictures="all")), max_epochs=9)
    tags = events(trainer.log_dir)
    for layer in ("net.2", "net.6"):
        for tag in ("topomaps/{}/label", "confidence/{}/right", "entropy/map/{}", "entropy/histogram/{}"):
            assert [step for step, _ in tags[f"neurogram_{tag.format(layer)}"]] == run.steps
        slider = [step for step, _ in tags[f"neurogram_final/{layer}/slider"]]
        assert (len(slider), slider[0], slider[-1]) == (10, 0, 45)
        assert tags[f"neurogram_entropy/mean/{layer}"][-1][1].simple_value == pytest.approx(
            run[45][layer].entropy.mean()
        )
    film = tags["neurogram_final/net.6/animation"][0][1].image.encoded_image_string
    assert Image.open(io.BytesIO(film)).n_frames == len(run.steps) == 12
    assert [step for step, _ in tags["neurogram_pruning/candidates"]] == [45]  # Only once their cost is known.
    seconds = [value.simple_value for _, value in tags["neurogram_time/seconds_spent"]]
    assert 0 < seconds[0] < seconds[-1]


@pytest.mark.parametrize("logger", [lambda: False, lambda: CSVLogger("csv")])
def test_without_tensorboard_the_run_is_stored_and_the_advice_works(logger, said):
    trainer, run = fit(logger=logger())
    assert run.steps == [0, 1, 4, 5]
    assert f'neurogram render "{run.folder.url}"' in said[-1]
    main(["render", run.folder.url])
    assert len(events(trainer.log_dir)["neurogram_final/net.2/slider"]) == 4


def test_among_several_loggers_the_run_lies_with_tensorboards():
    board = TensorBoardLogger("board")
    make_trainer(Neurogram(), logger=[CSVLogger("csv"), board]).fit(Lit(), *loaders())
    assert load_run(board.log_dir).steps == [0, 1, 4, 5]


def test_a_log_folder_given_as_a_url(tmp_path):
    logger = TensorBoardLogger(f"memory://{tmp_path.name}")
    _, run = fit(logger=logger)
    assert run[5]["net.2"].nap.shape == (3, 6, 6, 6)
    main(["render", logger.log_dir])
    assert fsspec.filesystem("memory").glob(f"{logger.log_dir}/events.*.neurogram")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mlflow_gets_the_pictures(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    logger = MLFlowLogger(tracking_uri=(tmp_path / "store").as_uri())
    make_trainer(Neurogram(every_n_epochs=1, views=Views(pictures="all")), logger=logger).fit(Lit(), *loaders())
    stored = [entry.path for entry in logger.experiment.list_artifacts(logger.run_id, "images")]
    topomaps = [path for path in stored if "topomaps" in path and path.endswith(".png")]
    assert len(topomaps) == 6  # Two layers and both together, at two steps.
    assert Image.open(logger.experiment.download_artifacts(logger.run_id, topomaps[0])).width == 720
    history = logger.experiment.get_metric_history(logger.run_id, "neurogram_entropy/mean/net.2")
    assert [metric.step for metric in history] == load_run(logger.run_id).steps == [0, 5]


def test_a_logger_with_wandbs_log_image_gets_them_too():
    class Gallery(CSVLogger):
        def log_image(self, key, images, step=None):
            seen.append((key, images[0].mode, step))

    seen = []
    fit(Neurogram(every_n_epochs=1), logger=Gallery("csv"))
    assert ("neurogram_topomaps/net.2/label", "RGB", 5) in seen


def test_names_stay_text(tmp_path, ample_time):
    model = Lit()
    model.net._modules = {"__/a|<b>$_$" if name == "2" else name: m for name, m in model.net._modules.items()}
    names = ["=1+1", "$\\oops{$ <b>|", "中文/类"]
    trainer, run = fit(Neurogram(class_names=names, layers=["input", "auto"], every_n_epochs=1), model)
    assert (run[5].groups, list(run[5])[1]) == (names, "net.__/a|<b>$_$")
    tags = events(trainer.log_dir)
    assert "neurogram_topomaps/net.__%2Fa%7C%3Cb%3E%24_%24/label" in tags
    table = tags["neurogram_pruning/measured"][-1][1].tensor.string_val[0].decode()
    page = markdown_to_safe_html(table)
    assert "<b>" not in page
    assert "net.__/a|<b>$_$" in html.unescape(page)
    main(["render", trainer.log_dir, "--out", "figures", "--format", "svg"])
    assert {path.name for path in tmp_path.iterdir()} == {"logs", "figures"}
    assert Path("figures/final/net.__%2Fa%7C%3Cb%3E%24_%24/filmstrip-step5.svg").exists()


def test_no_pyplot_and_a_lazy_import():
    run_python(
        "-c",
        """import sys, lightning_neurogram
from lightning_neurogram import load_run, compute_layout
assert "torch" not in sys.modules
from tests.support import fit
import matplotlib
before = "matplotlib.pyplot" in sys.modules, dict.get(matplotlib.rcParams, "backend")
fit()[1].plot()
assert before == ("matplotlib.pyplot" in sys.modules, dict.get(matplotlib.rcParams, "backend"))
assert "umap" not in sys.modules
import matplotlib.pyplot
assert not matplotlib.pyplot.get_fignums()""",
    )
