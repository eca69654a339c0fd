"""Runs every code block of the README and the manual, a page at a time and in order."""

import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path
from urllib.request import urlopen

import pytest
from PIL import Image

from lightning_neurogram import Neurogram, load_run
from lightning_neurogram.cli import main
from tests.capture.test_frames import Listener, loader, network
from tests.dashboard.browsing import tensorboard
from tests.recipes.test_speech import few_windows, link_sentences
from tests.recipes.test_vision import SHORT, write_idx
from tests.support import REPOSITORY, code_blocks, fit, run_python

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (REPOSITORY / "docs").glob("*.md"))]
FIRST = "docs/getting-started.md"
# What each page leaves behind, as files or as variables.
RESULTS = {
    "README.md": ["lightning_logs/demo/version_0/neurogram", "lightning_logs/version_1/neurogram"],
    "docs/benchmarks.md": [],
    "docs/dashboard.md": ["explanation.png", "examples.png"],
    "docs/diagnosis.md": ["gap.png", "check.csv", "lightning_logs/fixed/version_0/neurogram/fit/examples.csv"],
    FIRST: ["filmstrip.pdf", "maps.png", "report.html", "figures/final/dense.relu"],
    "docs/other-models.md": [
        f"{name}.png" for name in ("autoencoder", "regression", "segmenter", "tagger", "gpt", "passages")
    ],
    "docs/own-loop.md": ["logs/own/neurogram/fit/step-000000170.npz"],
    "docs/pruning.md": ["pruning.png", "again"],
    "docs/reading-the-maps.md": ["paper.pdf"],
    "docs/recipes.md": ["lightning_logs/version_0/neurogram", "lightning_logs/bias/version_0/neurogram"],
    "docs/speech.md": ["letters.png", "figures/aligned.csv", "figures/masked.png", "figures/run0-phone-input.png"],
    "docs/your-model.md": ["by_ink", "by_certainty", "lightning_logs/version_1/neurogram"],
}


class Reader:
    """Does what a page says, in a clone with little data. Fits of recipes are cut to two steps."""

    def __init__(self, recipe):
        self.recipe, self.variables = recipe, {}
        Path("configs").symlink_to(REPOSITORY / "configs")
        write_idx(Path("data"))

    def python(self, text):
        exec(text, self.variables)

    def yaml(self, text):
        Path("page.yaml").write_text(text)
        self.recipe("mnist", "fit", "--config=configs/mnist_mlp.yaml", "--config=page.yaml", *SHORT)
        assert load_run("lightning_logs/version_1")[0].by("chosen").groups == ["4", "9"]

    def bash(self, text):
        for line in text.splitlines():
            match shlex.split(line, comments=True):
                case ["pip", "install", target]:  # test_installing.py does install it.
                    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
                    assert target in [".", *(f".[{extra}]" for extra in extras["optional-dependencies"])]
                case ["make", "test"]:  # That is what runs this test.
                    assert "pytest" in last_command("test")
                case ["make", "demo"]:  # In this environment, which make has installed.
                    self.bash(last_command("demo").removeprefix(".venv/bin/"))
                case ["neurogram", *arguments]:
                    main(arguments)
                case ["tensorboard", *arguments]:
                    with tensorboard(*arguments) as url, urlopen(f"{url}data/plugin/neurogram/runs") as answer:
                        assert json.load(answer)["runs"]
                case ["python", "-m", "benchmarks", *arguments]:
                    assert "| what | takes |" in run_python("-m", "benchmarks", *arguments)
                case ["python", "-m", module, *arguments]:
                    short = [*SHORT, *few_windows(Path(arguments[-1]).stem)] if arguments[0] == "fit" else []
                    self.recipe(module.removeprefix("recipes."), *arguments, *short)
                case _:
                    pytest.fail(f"Cannot run {line!r}")


def last_command(target):
    command = ["make", "--dry-run", "--no-print-directory", target]
    return subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()[-1]


def runnable(page):
    return [(language, text) for language, text in code_blocks(page) if language != "text"]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_every_code_block_runs(page, recipe, request):
    reader = Reader(recipe)
    if page == "docs/speech.md":
        corpora = request.getfixturevalue("corpora")
        link_sentences(corpora, Path("data/cmu_us_slt_arctic"))
        Path("data/LibriSpeech").mkdir()
        for path in sorted((corpora / "LibriSpeech").rglob("*.flac"))[:3]:
            Path("data/LibriSpeech", path.name).symlink_to(path)
    elif page == "docs/recipes.md":
        write_faces(Path("fairface"))
    elif page == "docs/other-models.md":
        write_idx(Path("data/FashionMNIST/raw"), packed=False)
    elif page not in (FIRST, "docs/benchmarks.md", "docs/diagnosis.md"):
        for text in (text for language, text in code_blocks(FIRST) if language == "python"):
            reader.python(text)
    for language, text in runnable(page):
        getattr(reader, language)(text)
    assert [name for name in RESULTS[page] if name not in reader.variables and not Path(name).exists()] == []
    if page == "docs/diagnosis.md":
        shortcut = reader.variables["shortcut"]
        assert (shortcut.kind, shortcut.groups, str(shortcut.place)) == ("shortcut", ["3"], "[:, 0:2, 0:2]")
        assert not any(finding.is_problem for finding in load_run("lightning_logs/fixed").findings)
    if page == "docs/speech.md":
        letters, callback = reader.variables["profiles"], reader.variables["callback"]
        assert (letters.groups[letters.counts.argmax()], len(letters)) == ("|", 8)
        assert isinstance(callback, Neurogram)
        assert fit(callback, Listener(network()), (loader(), loader()))[1][0].groupings[:2] == ["phone", "predicted"]


def write_faces(folder):
    folder.mkdir()
    for number in range(6):
        Image.new("RGB", (40, 40), (40 * number, 0, 90)).save(folder / f"{number}.jpg")
    rows = "".join(f"{number}.jpg,{number % 2}\n" for number in range(6))
    (folder / "fairface_label_val.csv").write_text(f"file,age\n{rows}")


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    source = REPOSITORY / page
    for target, anchor in re.findall(r'(?:\]\(|src=")([\w./-]*)#?([\w-]*)[)"]', source.read_text(encoding="utf-8")):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
