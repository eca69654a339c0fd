"""The package as a stranger gets it: in a new environment, with its own requirements alone, away from the checkout."""

import shutil
import subprocess
import venv
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import chromium, open_tab, tensorboard
from tests.support import REPOSITORY, code_blocks, events, run_python

pytestmark = [pytest.mark.xdist_group("installing"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    yield folder / "bin/python"
    shutil.rmtree(folder)  # Gigabytes, and pytest keeps its last three runs' folders.


def pip(python, *arguments):
    run_python("-m", "pip", *arguments, python=python, timeout=1500)


def as_wheel(source, python):
    pip(python, "wheel", "--no-deps", "--wheel-dir=wheels", source)
    return next(Path("wheels").iterdir())


def as_git_url(source, python):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("pack", [as_wheel, as_git_url])
def test_the_demo_the_callback_and_the_tab_work(python, pack, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "lightning_neurogram", source / "lightning_neurogram")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    pip(python, "uninstall", "--yes", "lightning-neurogram")
    pip(python, "install", "--no-compile", pack(source, python))
    shutil.rmtree(source)

    run_python(python.with_name("neurogram"), "demo", python=python)
    assert "neurogram_pruning/accuracy" in events("lightning_logs/demo/version_0")
    example = "".join(text for language, text in code_blocks("docs/getting-started.md") if language == "python")
    output = run_python("-c", example, python=python)
    assert "layers conv.relu, dense.relu; grouped by label; watching all of validation loader 0" in output
    assert "Neurogram left out" not in output
    with tensorboard("--logdir", "lightning_logs", python=python) as url, chromium() as browser:
        expect(open_tab(browser.new_page(), url, view="maps").locator("figure canvas")).to_have_count(
            10, timeout=20_000
        )
