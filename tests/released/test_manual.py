"""Programs that follow the first release's manual keep working.

manual/ holds that manual's code blocks, and never changes. The tests after theirs use what its tables and prose name.
"""

import inspect
import json
import re
import shlex
import shutil
import sys
from contextlib import chdir
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningCLI
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lightning_neurogram as ng
from lightning_neurogram.cli import main
from tests.released import models
from tests.released.reading import HERE
from tests.support import Lit, events, images, make_trainer, mlp

LAYERS = ["conv.relu", "act"]
FRAMES = {"phone_names": models.PHONES, "step_ms": 8, "band_hz": models.BAND_HZ}


def blocks(page, language):
    text = (HERE / "manual" / f"{page}.txt").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def follow(page, variables):
    """Runs a page's Python, and returns its variables."""
    variables = dict(variables)
    for text in blocks(page, "python"):
        exec(text, variables)
    return variables


def follow_commands(page):
    for line in "".join(blocks(page, "bash")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "neurogram":
            main(arguments)


def is_drawn(figure):
    return isinstance(figure, Figure) and bool(figure.axes)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """The variables of Getting started, which the other pages go on from, and its `folder`."""
    with chdir(folder := tmp_path_factory.mktemp("started")):
        torch.manual_seed(0)
        variables = follow("getting-started", {})
    variables["model"].cpu()
    return variables | {"folder": folder}


@pytest.fixture(scope="module")
def model():
    model = models.Classifier()
    model.load_state_dict(torch.load(HERE / "runs/classifier/checkpoints/middle.ckpt", weights_only=True)["state_dict"])
    return model


@pytest.fixture(scope="module")
def profiles(model):
    groups = ["label", "predicted"]
    return ng.compute_profiles(model, models.pictures(), layers=["input", "auto"], groups=groups, align=True)


# The code blocks


def test_getting_started(started):
    shutil.copytree(started["folder"], ".", dirs_exist_ok=True)
    follow_commands("getting-started")
    run = started["run"]
    assert (run.steps[0], run.steps[-1]) == (0, started["trainer"].global_step)
    assert list(run[run.steps[-1]]) == ["conv.relu", "dense.relu"]
    assert started["profiles"].groupings[:2] == ["label", "predicted"]
    assert all(Path(name).stat().st_size for name in ("filmstrip.pdf", "maps.png", "report.html"))
    assert list(Path("figures/final/dense.relu").glob("*.png"))


def test_readme():
    loaders = dict(zip(("train_loader", "validation_loader"), models.picture_loaders(), strict=True))
    follow("readme", {"Trainer": Trainer, "model": models.Classifier(), **loaders})
    follow_commands("readme")
    assert ng.load_run("lightning_logs/version_0").steps[-1] == 50
    demo = ng.load_run("lightning_logs/demo/version_0")
    assert len(demo[demo.steps[-1]].groups) == 10


def test_your_model(started):
    made = follow("your-model", started)
    assert len(made["by_ink"].groups) > 1
    assert made["by_certainty"].groups == ["sure", "unsure"]
    assert made["by_certainty"].counts.sum() == len(started["data"])


class TenClasses(Lit):
    def __init__(self):
        super().__init__(mlp(10))


def test_your_model_in_yaml(monkeypatch):
    (text,) = blocks("your-model", "yaml")
    Path("page.yaml").write_text(text)
    monkeypatch.setattr(sys, "argv", ["program"])
    arguments = ["--config=page.yaml", "--trainer.max_steps=2", "--trainer.accelerator=cpu"]
    cli = LightningCLI(TenClasses, args=arguments, run=False, seed_everything_default=False)
    cli.trainer.fit(cli.model, DataLoader(images(40, 10), 20), DataLoader(images(40, 10), 20))
    last = ng.load_run(cli.trainer.log_dir)[2]
    assert (list(last), last.by("chosen").groups) == (["input", "net.2"], ["4", "9"])


def test_pruning(started):
    made = follow("pruning", started)
    sizes = [sum(weights.numel() for weights in made[name].parameters()) for name in ("model", "smaller", "again")]
    assert sizes[0] > 4 * sizes[1] == 4 * sizes[2]
    torch.testing.assert_close(made["again"](made["images"][:9]), made["smaller"](made["images"][:9]))
    assert Path("pruning.png").stat().st_size


def test_dashboard(started):
    made = follow("dashboard", started)
    assert made["points"].shape == (32, 2)
    assert len(made["units"])
    assert (made["layer"].values[3, made["units"]] > 0).all()
    assert Path("explanation.png").stat().st_size


def write_small_wav2vec(folder):
    """transformers takes a folder of a model's name before it asks the hub."""
    import transformers as hf

    folder.mkdir(parents=True)
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "E", "T", "A"]
    (folder / "vocab.json").write_text(json.dumps({letter: number for number, letter in enumerate(letters)}))
    tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    config = hf.Wav2Vec2Config(
        vocab_size=len(letters),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    torch.manual_seed(0)
    hf.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return letters


def test_speech():
    import soundfile

    letters = write_small_wav2vec(Path("facebook/wav2vec2-base-960h"))
    Path("data/LibriSpeech").mkdir(parents=True)
    for number in range(3):
        sound = np.random.default_rng(number).uniform(-0.5, 0.5, 16000 + 800 * number)
        soundfile.write(f"data/LibriSpeech/{number}.flac", sound, 16000)
    made = follow("speech", {})
    assert set(letters[1:]) <= set(made["profiles"].groups)
    assert made["profiles"].counts.sum() > 50
    assert Path("letters.png").stat().st_size
    trainer = make_trainer(made["callback"], max_steps=1)
    trainer.fit(models.Listener(), *models.speech_loaders())
    assert ng.load_run(trainer.log_dir)[1].groupings[:2] == ["phone", "predicted"]


# Names, arguments and defaults

# Those that the manual shows in a call, and so may be given by position.
IN_ORDER = {
    "Classification": "inputs target length multilabel",
    "Metadata": "name function",
    "Only": "chosen of",
    "Random": "count",
    "Subgroups": "count layer",
    "compare_pruning": "model data",
    "compute_layout": "nap method seed start values",
    "compute_profiles": "model data",
    "evaluate_alignment": "model data",
    "explain": "model data",
    "group_clusters": "layer",
    "group_distances": "layer",
    "map_quality": "nap layout",
    "match_layout": "values layout reference_values reference_layout",
    "prune": "model data",
    "settled_steps": "run",
    "shared_space": "profiles",
    "silhouettes": "layer",
    "utterance_activity": "model data",
}
DEFAULTS = {
    "Neurogram": {"groups": "label", "examples_per_group": 200, "layout": "disc", "align": True, "mask": False}
    | {"every_n_epochs": None, "every_n_steps": None, "name": None, "strict": False},
    "Options": {"smoothing": 1, "normalise": "groups", "aggregate": "mean", "sensitivity": "mean", "seed": 0}
    | {"example_inputs": False, "max_examples": 5000, "sums_mb": 256, "cache_mb": 256, "storage_mb": 1024},
    "Views": {"style": "topomap", "overconfidence": "wilson", "wrong_predictions": False, "quality": False}
    | {"pruning": True, "beside": None},
    "Frames": {"blank": 0, "windows": False, "utterances": 100},
    "Only": {"of": "label"},
    "load_run": {"name": None},
}
# The changelog gives the upgrade step for each: passing the old default restores the old behaviour.
CHANGED_DEFAULTS = {"Neurogram": {"examples_per_group": "auto"}, "Frames": {"utterances": None}}


@pytest.mark.parametrize("name", IN_ORDER)
def test_arguments_keep_their_names_and_order(name):
    wanted = IN_ORDER[name].split()
    found = list(inspect.signature(getattr(ng, name)).parameters.values())[: len(wanted)]
    assert [one.name for one in found if one.kind is one.POSITIONAL_OR_KEYWORD] == wanted


@pytest.mark.parametrize("name", DEFAULTS)
def test_arguments_keep_their_defaults(name):
    parameters = inspect.signature(getattr(ng, name)).parameters
    wanted = DEFAULTS[name] | CHANGED_DEFAULTS.get(name, {})
    assert {argument: parameters[argument].default for argument in wanted} == wanted


def test_errors_and_warnings(model):
    assert issubclass(ng.NeurogramError, ValueError)
    assert issubclass(ng.NeurogramWarning, Warning)
    with pytest.raises(ng.NeurogramError):
        ng.compute_profiles(model, models.pictures(), layers="missing")


# The callback


def test_every_argument_of_the_callback():
    def on_a_spiral(features):
        turns = np.arange(len(features)) + 1.0
        return np.c_[np.cos(2.4 * turns), np.sin(2.4 * turns)] * np.sqrt(turns)[:, None]

    callback = ng.Neurogram(
        data=1,
        layers="act",
        groups=["label", "site"],
        examples_per_group=5,
        layout=on_a_spiral,
        task=ng.Classification(inputs=["image"], target="label", length=None, multilabel=None),
        class_names=models.CLASSES,
        align=False,
        mask=False,
        every_n_epochs=None,
        every_n_steps=2,
        options=ng.Options(seed=1, max_examples=100, sums_mb=8, cache_mb=8, storage_mb=8, example_inputs=True),
        views=ng.Views(
            layout_from="site",
            style="scatter",
            overconfidence="centre",
            wrong_predictions=True,
            quality=True,
            pruning=False,
            beside=shutil.copytree(HERE / "runs/classifier", "other"),
        ),
        name="mine",
        strict=True,
    )
    trainer, (train, held_out) = make_trainer(callback, limit_val_batches=1), models.picture_loaders()
    model = models.Classifier()
    model.validation_step = lambda batch, batch_idx, dataloader_idx: None
    trainer.fit(model, train, [DataLoader(models.pictures(3)), held_out])
    run = ng.load_run(trainer.log_dir, name="fit-mine")
    assert (run.steps, run.pruning) == ([0, 2, 4, 5], None)
    assert (list(run[5]), run[5].groups, run[5].counts.tolist()) == (["act"], models.CLASSES, [5, 5, 5, 0])
    assert run[5].groupings == ["label", "site", "confidence"]
    assert any(tag.startswith("neurogram_quality/") for tag in events(trainer.log_dir))


def test_a_fit_leaves_its_tags_and_runs():
    callback = ng.Neurogram(
        data=models.pictures(30), every_n_epochs=1, views=ng.Views(pictures="all")
    )  # The upgrade step.
    trainer, model, (train, held_out) = make_trainer(callback), models.Classifier(), models.picture_loaders()
    trainer.fit(model, train)
    tags = events(trainer.log_dir)
    named = """topomaps/act/label topomaps/all_layers confidence/act/right entropy/ pruning/measured sensitivity/
        shared_space/ findings/list similarity/ final/act/slider final/act/filmstrip final/act/animation final/settled
        time/seconds_spent"""
    assert [name for name in named.split() if not any(tag.startswith(f"neurogram_{name}") for tag in tags)] == []
    trainer.test(model, held_out, verbose=False)
    assert ng.load_run(trainer.log_dir).steps == [0, 5]
    assert len(ng.load_run(trainer.log_dir, "test").steps) == 1


# Profiles


@pytest.mark.parametrize(
    ("layers", "names"),
    [
        ("dense", ["dense"]),
        ("conv.relu", ["conv.relu"]),
        ("de*", ["dense"]),
        (nn.Tanh, ["act"]),
        ("Tanh", ["act"]),
        (["input", "auto"], ["input", *LAYERS]),
    ],
)
def test_forms_of_layers(model, layers, names):
    assert list(ng.compute_profiles(model, models.pictures(), layers=layers)) == names


def test_a_modules_second_call():
    act = nn.Tanh()
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 9), act, nn.Linear(9, 7), act, nn.Linear(7, 3))
    assert ng.compute_profiles(net, images(), layers="2#2")["2#2"].values.shape == (3, 7)


def is_north(batch):
    return [site == "north" for site in batch["site"]]


@pytest.mark.parametrize(
    ("grouping", "count"),
    [
        *{"label": 4, "predicted": 4, "soft_label": 4, "label_outcome": 8, "predicted_outcome": 8}.items(),
        *{"confusion": 16, "confidence": 80, "site": 2, "subgroups": 8, "random": 10}.items(),
        (is_north, 2),
        (ng.Metadata("north", is_north), 2),
        (ng.Only(["cat", "dog"], of="label"), 2),
        (ng.Only({"pets": ["cat", "dog"], "cat": ["cat"]}), 2),
        (ng.Weighted("shares", names=["a", "b", "c"]), 3),
        (ng.Weighted("soft", ["a", "b", "c"], function=lambda batch: batch["shares"]), 3),
        (ng.Subgroups(3, "act"), 12),
        (ng.Random(3), 3),
    ],
)
def test_groupings(model, grouping, count):
    data = [one | {"shares": torch.tensor([0.5, 0.3, 0.2])} for one in models.pictures()]
    profiles = ng.compute_profiles(model, data, groups=grouping, class_names=models.CLASSES)
    assert profiles["act"].values.shape == (len(profiles.groups), 12) == (count, 12)
    assert np.isfinite(profiles["act"].values[profiles.counts > 0]).all()
    assert profiles.counts.sum() >= 40


@pytest.mark.parametrize(
    "arguments",
    [
        {"align": False},
        {"align": "time"},
        {"mask": True},
        {"examples_per_group": 3},
        {"examples_per_group": None, "options": ng.Options(max_examples=30)},
        {"options": ng.Options(smoothing=3)},
        *({"options": ng.Options(normalise=choice)} for choice in ("examples", "none")),
        *({"options": ng.Options(aggregate=choice)} for choice in ("max", "centre", "random")),
        {"options": ng.Options(sensitivity="sum")},
    ],
)
def test_arguments_that_change_the_profiles(model, arguments):
    def numbers(**arguments):
        layer = ng.compute_profiles(model, models.pictures(50), layers="input", **arguments)["input"]
        return np.concatenate([part[:3].ravel() for part in (layer.nap, layer.values, layer.sensitivity)])

    changed = numbers(**arguments)
    assert np.isfinite(changed).all()
    assert not np.allclose(changed, numbers())


def test_lengths_tokens_and_several_labels():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.act, self.head = nn.Embedding(9, 6), nn.Tanh(), nn.Linear(6, 2)

        def forward(self, tokens):
            return self.head(self.act(self.embed(tokens)).amax(1))

    class Task:
        def forward(self, model, batch):
            return model(batch[1])

        def targets(self, batch):
            return batch[0]

        def lengths(self, batch):
            return batch[2]

    torch.manual_seed(0)
    net, labels = Tagger(), torch.tensor([[1.0, 1], [1, 0]]).repeat(6, 1)
    data = TensorDataset(labels, torch.randint(9, (12, 5)), torch.arange(12) % 3 + 3)
    by_keys, by_methods = (
        ng.compute_profiles(net, data, layers="act", align="tokens", task=task)
        for task in (ng.Classification(inputs=[1], target=0, length=2, multilabel=True), Task())
    )
    assert by_keys.counts.tolist() == [12, 6]
    np.testing.assert_allclose(by_keys["act"].nap, by_methods["act"].nap, atol=1e-6)


def test_attributes_of_profiles(profiles):
    assert (list(profiles), list(profiles.hidden)) == (["input", *LAYERS], LAYERS)
    assert (profiles.groups, profiles.counts.tolist()) == (["0", "1", "2", "3"], [20, 20, 20, 0])
    assert profiles.by("predicted").counts.sum() == profiles.table.weights.sum() == 60
    assert profiles.table.accuracy.shape == profiles.table.confidence.shape == (4,)
    assert (profiles.layer_sensitivity.shape, profiles.network_sensitivity.shape) == ((2, 4), (4,))
    layer = profiles["conv.relu"]
    assert isinstance(profiles, ng.Profiles)
    assert isinstance(layer, ng.LayerProfile)
    assert (layer.nap.shape, layer.values.shape, layer.error.shape) == ((4, 6, 4, 4), (4, 6), (4,))
    assert layer.entropy.shape == layer.dead.shape == layer.rare.shape == (6,)
    assert np.isnan(layer.nap[3]).all()
    assert np.isnan(layer.values[3]).all()
    np.testing.assert_allclose(layer.sensitivity.sum(0), 1, atol=1e-5)
    finding = next(finding for finding in profiles.findings if finding.kind == "unused_units")
    assert isinstance(finding, ng.Finding)
    assert all([finding.message, finding.evidence, finding.advice])
    assert set(finding.groups) <= set(profiles.groups)


@pytest.mark.parametrize(
    "kind", ["maps", "clusters", "heat_map", "layers", "silhouette", "sensitivity", "depth", "distribution", "entropy"]
)
def test_kinds_of_plot(profiles, kind):
    assert is_drawn(profiles.plot(kind=kind))


def test_arguments_of_plot(profiles):
    views = ng.Views(style="scatter")
    assert is_drawn(profiles.plot("act", "maps", "pca", views))
    assert is_drawn(profiles.plot(layer="act", kind="maps", layout="pca", views=views))
    assert is_drawn(ng.plot_side_by_side({name: profiles[name] for name in LAYERS}))


# Layouts and analysis


@pytest.mark.parametrize(
    "method",
    ["disc", "pca", "tsne", "som", "graph", "pso", "pca_pso", "tsne_pso", "som_pso", "graph_pso", "random_pso"],
)
def test_layouts(profiles, method):
    points = ng.compute_layout(profiles["act"].nap, method)
    assert points.shape == (12, 2)
    assert 0 <= points.min() < points.max() <= 1


@pytest.mark.parametrize("method", ["umap", "umap_pso"])
def test_the_slow_layouts_are_accepted(method, monkeypatch):
    # Importing umap takes up to a minute.
    monkeypatch.setitem(sys.modules, "umap", module_from_spec(ModuleSpec("umap", None)))
    assert isinstance(ng.Neurogram(layout=method), ng.Neurogram)
    with pytest.raises(ng.NeurogramError):
        ng.Neurogram(layout=f"{method}_missing")


def test_functions_of_a_layout(profiles):
    layer = profiles["act"]
    first = ng.compute_layout(layer.nap)
    points = ng.compute_layout(layer.nap, method="disc", seed=1, start=first, values=layer.values)
    assert ng.match_layout(layer.values, points, layer.values, first).shape == (12, 2)
    quality = ng.map_quality(layer.nap, points)
    measures = "blur_error resize_error components component_area convexity trustworthiness roughness"
    assert np.isfinite([getattr(quality, measure) for measure in measures.split()]).all()


def test_similarity(profiles):
    layer = profiles["act"]
    assert ng.group_distances(layer).shape == (4, 4)
    assert sorted(group for cluster in ng.group_clusters(layer) for group in cluster) == ["0", "1", "2"]
    assert list(ng.silhouettes(layer)) == [87, 90, 93, 96]


def test_shared_space(profiles):
    space = ng.shared_space(profiles)
    assert all(is_drawn(space.plot(kind)) for kind in ("regions", "entropy", "layers"))
    assert is_drawn(ng.shared_space({"first": profiles, "second": profiles}, "disc").plot("layers"))


# Speech


def test_arguments_of_frames():
    def renamed(examples):
        batch = models.collate(examples)
        keys = {"a": "features", "b": "targets", "c": "lengths", "d": "target_lengths", "e": "phones"}
        return {new: batch[old] for new, old in keys.items()}

    def frames(loader, **arguments):
        return ng.compute_profiles(models.Listener(), loader, groups="phone", task=ng.Frames(**FRAMES, **arguments))

    keys = {"inputs": ["a"], "target": "b", "length": "c", "target_length": "d", "phones": "e"}
    loader = DataLoader(models.utterances(), 4, collate_fn=renamed)
    named, guessed = frames(loader, blank=0, windows=False, **keys), frames(models.speech_loaders()[1])
    assert named.groups == models.PHONES
    np.testing.assert_allclose(named["net.1"].values, guessed["net.1"].values, atol=1e-6)
    assert 0 < frames(loader, utterances=2, **keys).counts.sum() < named.counts.sum() / 2
    assert frames(loader, windows=True, **keys)["net.1"].nap.shape == (4, 8, 3)


def test_one_label_for_each_frame():
    data = [(one["features"], one["phones"]) for one in models.utterances(4)]
    net = nn.Sequential(nn.Conv1d(4, 6, 1), nn.Tanh(), nn.Conv1d(6, 4, 1))
    profiles = ng.compute_profiles(net, DataLoader(data), task=ng.Frames(blank=None))
    assert profiles.counts.tolist() == torch.cat([labels for _, labels in data]).bincount().tolist()


def test_functions_of_a_frame_model():
    class Corpus(list):
        phone_names, step_ms, band_hz = models.PHONES, 8, models.BAND_HZ

    model, data = models.Listener(), DataLoader(Corpus(models.utterances()), 4, collate_fn=models.collate)
    assert "aligned" in str(ng.evaluate_alignment(model, data))
    assert is_drawn(ng.explain(model, data, "net.3", [0, 1], task=ng.Frames()).plot())
    space = ng.shared_space(ng.compute_profiles(model, data, groups="phone", task=ng.Frames()), "disc")
    space.animate(ng.utterance_activity(model, data), "utterance.gif")
    with Image.open("utterance.gif") as animation:
        assert animation.n_frames > 1


# Pruning


def test_pruning_by_loss_and_from_a_checkpoint(model):
    smaller = ng.prune(model, models.pictures(), max_loss=0.2)
    assert smaller.dense.out_features < model.dense.out_features == 12
    trainer = make_trainer()
    trainer.fit(smaller, models.picture_loaders()[0])
    trainer.save_checkpoint("smaller.ckpt")
    torch.testing.assert_close(ng.load_pruned(models.Classifier(), "smaller.ckpt").state_dict(), smaller.state_dict())


@pytest.mark.parametrize(
    "criterion", ["redundancy", "entropy", "entropy_per_layer", "profile", "weight_norm", "random"]
)
def test_criteria(model, criterion):
    smaller = ng.prune(model, models.pictures(), amount=0.5, criterion=criterion)
    assert smaller.conv.out_channels + smaller.dense.out_features == 9


# Stored runs and commands


def test_attributes_of_a_run():
    memory = fsspec.filesystem("memory")
    memory.put(str(HERE / "runs/classifier"), "/released", recursive=True)
    try:
        run = ng.load_run("memory://released", name=None)
        assert isinstance(run, ng.Run)
        assert (run[15]["conv.relu"].nap.ndim, run[10]["conv.relu"].nap.ndim) == (4, 2)
        assert is_drawn(run.plot("act"))
        assert is_drawn(run.pruning.plot())
        assert "conv.relu" in run._repr_html_()
    finally:
        memory.rm("/released", recursive=True)


def test_options_of_render():
    for folder in ("classifier", "resumed"):
        shutil.copytree(HERE / "runs" / folder, folder)
    main(shlex.split("render resumed --name fit-probe --class dog --beside classifier --out out --format png svg pdf"))
    assert {path.suffix for path in Path("out").rglob("*")} >= {".png", ".svg", ".pdf", ".gif", ".csv"}


def test_options_of_report():
    shutil.copytree(HERE / "runs/classifier", "run")
    main(["report", "run"])
    (whole,) = Path().glob("*.html")
    main(["report", "run", "--megabytes", "0.001", "--out", "small.html"])
    assert 0 < Path("small.html").stat().st_size < whole.stat().st_size


def test_options_of_demo(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["demo", "--logdir", "elsewhere", "--help"])
    assert stopped.value.code == 0
    assert "--logdir" in capsys.readouterr().out
