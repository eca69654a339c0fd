import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torchvision import datasets

from lightning_neurogram import NeurogramError, compute_profiles, load_run
from recipes.vision.attributes import read_attributes
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier
from tests.support import REPOSITORY, events, make_trainer

CONFIGS = REPOSITORY / "configs"
SHORT = [
    "--trainer.max_steps=2",
    "--trainer.limit_val_batches=1",
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
]


def write_idx(folder, packed=True):
    """Forty random images in the corpus's own layout."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype=np.uint8)
    for split in ("train", "t10k"):
        for name, array in [("images-idx3", pixels), ("labels-idx1", np.arange(40, dtype=np.uint8) % 10)]:
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (folder / f"{split}-{name}-ubyte{'.gz' * packed}").write_bytes(
                gzip.compress(content) if packed else content
            )


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        ("mnist_mlp", 101_770),
        ("mnist_cnn", 194_954),
        ("fashion_cnn", 194_954),
        ("mnist_padded", 342_538),
        ("mnist_shifted", 342_538),
        ("fashion_wrong_test_labels", 194_954),
        ("mnist_wrong_train_labels", 101_770),
        pytest.param("mnist_confidence", 101_770, marks=pytest.mark.xdist_group("umap")),
    ],
)
def test_every_config_trains_the_published_model(recipe, config, parameters):
    write_idx(Path("data"))
    recipe("mnist", "fit", "--config", CONFIGS / f"{config}.yaml", *SHORT, "--trainer.callbacks.every_n_epochs=1")
    assert load_run("lightning_logs/version_0").steps == [0, 2]
    [checkpoint] = Path().glob("lightning_logs/version_0/checkpoints/*")
    assert sum(tensor.numel() for tensor in torch.load(checkpoint)["state_dict"].values()) == parameters


def test_the_experiments_run_on_a_trained_recipe(recipe, capsys):
    write_idx(Path("data"))
    recipe(
        "mnist",
        "fit",
        "--config",
        CONFIGS / "mnist_cnn.yaml",
        *SHORT,
        "--model.convolutions=[16,16]",
        "--trainer.callbacks=null",
    )
    runs = "--runs=[lightning_logs/version_0]"
    recipe("map_quality", "--config", CONFIGS / "map_quality.yaml", runs, "--layouts=[disc,pca]", "--seeds=1")
    assert capsys.readouterr().out.count("\n| conv") == 8
    recipe("sample_size", "--config", CONFIGS / "sample_size.yaml", runs, "--sizes=[2,4]")
    assert "| 4 | 0.0% | 0.0% |" in capsys.readouterr().out


def test_every_argument_can_be_written_in_yaml(recipe):
    write_idx(Path("data"))
    ours = "lightning_neurogram."
    arguments = {
        "data": 0,
        "layers": ["ReLU", "input"],
        "groups": [
            "label",
            "confusion",
            {"class_path": ours + "Only", "init_args": {"chosen": [4, 9]}},
            {"class_path": ours + "Only", "init_args": {"chosen": {"round": [0, 8], "thin": [1]}, "name": "shape"}},
            {"class_path": ours + "Subgroups", "init_args": {"count": 3}},
            {"class_path": ours + "Random", "init_args": {"count": 2}},
            {"class_path": ours + "Metadata", "init_args": {"name": "odd", "function": "tests.support.is_odd"}},
        ],
        "layout": "pca_pso",
        "task": {"class_path": ours + "Classification", "init_args": {"inputs": [0], "target": 1}},
        "class_names": list("abcdefghij"),
        "align": "time",
        "every_n_steps": "adaptive",
        "options": {"aggregate": "centre"},
        "views": {"style": "scatter", "wrong_predictions": True},
    }
    callbacks = [{"class_path": ours + "Neurogram", "init_args": arguments}]
    Path("all.yaml").write_text(yaml.safe_dump({"model": {"dense": [9]}, "trainer": {"callbacks": callbacks}}))
    recipe("mnist", "fit", "--config", "all.yaml", *SHORT)
    profiles = load_run(".")[2]
    assert profiles.groupings == ["label", "confusion", "chosen", "shape", "subgroups", "random", "odd", "confidence"]
    assert profiles.by("chosen").groups == ["e", "j"]
    assert "neurogram_confidence/dense1.relu/wrong" in events("lightning_logs/version_0")


@pytest.mark.parametrize(("folder", "packed"), [(".", True), (".", False), ("MNIST/raw", False), ("mnist", True)])
def test_the_files_are_found_gzipped_or_unpacked(folder, packed):
    write_idx(Path("root", folder), packed)
    data = MNISTData("root")
    data.prepare_data()
    data.setup("fit")
    assert data.test_set[13][0].shape == (1, 28, 28)
    assert data.test_set[13][1] == 3


def test_missing_and_damaged_files_are_named(monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "mirrors", [Path("no-mirror").absolute().as_uri() + "/"])
    with pytest.raises(NeurogramError, match=r"Put train-images-idx3-ubyte.* in nowhere"):
        MNISTData("nowhere").prepare_data()
    write_idx(Path("data"))
    Path("data/t10k-images-idx3-ubyte.gz").write_bytes(Path("data/t10k-images-idx3-ubyte.gz").read_bytes()[:99])
    with pytest.raises(NeurogramError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        MNISTData("data").setup("fit")


def test_mnist_is_not_taken_for_fashion(corpora, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [(tmp_path / "no-mirror").as_uri() + "/"])
    for path in (corpora / "mnist").iterdir():
        Path(path.name).symlink_to(path)
    with pytest.raises(NeurogramError, match="Found no FashionMNIST"):
        MNISTData(".", "fashion").prepare_data()


def test_cifar10_in_its_binary_layout(recipe):
    Path("data/cifar-10-batches-bin").mkdir(parents=True)
    records = np.random.default_rng(0).integers(10, size=(30, 3073), dtype=np.uint8)
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        records.tofile(f"data/cifar-10-batches-bin/{name}.bin")
    recipe("cifar10", "fit", "--config", CONFIGS / "cifar10_cnn.yaml", *SHORT, "--trainer.callbacks.every_n_epochs=1")
    profiles = load_run(".")[2]
    assert (profiles.groups[3], profiles["input"].nap.shape) == ("cat", (10, 3, 32, 32))


def test_alignment_brings_shifted_digits_together(corpora):
    torch.manual_seed(0)
    model, data = Classifier((16, 32, 32), image=(1, 56), dropout=0), MNISTData(str(corpora), placement="shifted")
    make_trainer(max_steps=900, limit_val_batches=0, logger=False).fit(model, data)
    aligned, blurred = (
        compute_profiles(model, data.test_set, "input", align=align)["input"].nap for align in (True, False)
    )
    assert abs(aligned).max((1, 2, 3)).mean() > 2 * abs(blurred).max((1, 2, 3)).mean()


CLEAN = "file,age,race\nval/1.jpg,3-9,East Asian\nval/2.jpg,20-29,White\n"


@pytest.fixture
def faces():
    Path("val").mkdir()
    for number in range(1, 25):
        Image.new("RGB", (40, 40), (200 * (number % 2), number, 90)).save(f"val/{number}.jpg")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "sep=\t\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace("White", "\uff37hite").replace("t A", "t\u00a0A"),
        CLEAN.upper().replace("/", "\\"),
        "Faces,,\n\n" + CLEAN.replace("\n", ",\n,,\n\n").replace(",", " , "),
        'race,file,age\nwhite,val/2.jpg,20-29\n"east  asian",val/1.jpg,3-9\nwhite,val/2.jpg,20-29',
    ],
)
def test_a_table_as_spreadsheets_save_it(faces, text):
    Path("labels.csv").write_bytes(text.encode())
    expected = [Path("val/1.jpg"), Path("val/2.jpg")], {"age": ["3-9", "20-29"], "race": ["east asian", "white"]}
    assert read_attributes(Path("labels.csv"), Path()) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("file", "photo").encode(), "no header row"),
        (CLEAN.replace("age", "Race").encode(), "names of their own"),
        (CLEAN.replace("2.jpg", "99.jpg").encode(), "line 3: there is no image 'val/99.jpg'"),
        (CLEAN.replace("2.jpg", "1.jpg").encode(), "lines 2 and 3 disagree"),
        (CLEAN.replace("East Asian", "Asian, East").encode(), "line 2: 4 cells"),
        (b"file,age\n", "no rows"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(faces, content, message):
    Path("labels.csv").write_bytes(content)
    with pytest.raises(NeurogramError, match=message):
        read_attributes(Path("labels.csv"), Path())


def test_the_bias_recipe_on_a_pretrained_model(faces, recipe, capsys):
    rows = [f"val/{n}.jpg;{'red' if n % 2 else 'blue'};{n % 3};{n // 2 % 2}" for n in range(1, 25)]
    Path("labels.csv").write_text("\n".join(["File;Race;Age;Gender", *rows]))
    model = ["--model=timm/resnet18.a1_in1k", "--layers=[net.layer1,net.layer4]"]
    recipe("bias", "--config", CONFIGS / "bias.yaml", "--images=.", "--attributes=labels.csv", *model)
    assert capsys.readouterr().out.count("is encoded") == 1
    run = load_run("lightning_logs/bias")
    assert run[0].groupings == ["race", "gender", "age", "random"]
    assert run.findings[0].groups == ["race"]


def test_prune_then_retrain(recipe, capsys):
    write_idx(Path("data"))
    recipe("mnist", "fit", "--config", CONFIGS / "mnist_mlp.yaml", *SHORT, "--trainer.callbacks=null")
    recipe("prune", "--log_dir=lightning_logs/version_0", "--amount=0.75")
    output = capsys.readouterr().out
    assert all(row in output for row in ("| as trained | 101770 |", "| pruned | 25450 |", "| retrained | 25450 |"))
    assert load_run("lightning_logs/version_1")[0]["dense1.relu"].units == 32
