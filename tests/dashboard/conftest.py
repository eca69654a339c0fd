import os
import re

import pytest
import torch
from playwright.sync_api import expect
from pytorch_lightning import Callback
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram
from tests.dashboard.browsing import chromium, open_tab, tensorboard
from tests.support import Lit, cnn, fit, images

NAMES = ["cat", "<img src=x onerror=alert(1)>", "</script>$中", "dog"]
QUICK_POLLS = """if (location.pathname.includes("plugin_entry")) {
  const wait = setTimeout;
  window.setTimeout = (work, ms) => wait(work, ms === 2000 ? 200 : ms);
}"""
expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """Two finished runs, "a" and "b", of a small CNN with dead units and awkward class names."""
    folder, before = tmp_path_factory.mktemp("logs"), os.getcwd()
    os.chdir(folder)
    for seed, name in enumerate("ab"):
        net = cnn(4, seed)
        net[5], net[6], net[7] = torch.nn.Linear(216, 48), torch.nn.ReLU(), torch.nn.Linear(48, 4)
        net[5].bias.data[:8] = -100
        callback = Neurogram(groups=["label", "predicted", "confusion"], class_names=NAMES, every_n_steps=5)
        data = DataLoader(images(160, 4, 1), 8), DataLoader(images(200, 4), 50)
        fit(callback, Lit(net), data, logger=TensorBoardLogger(folder, name="", version=name))
    os.chdir(before)
    return folder


@pytest.fixture(scope="session")
def url(logs):
    with tensorboard("--logdir", logs) as address:
        yield address


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more_logs")
    with tensorboard("--logdir", folder, "--reload_interval", "0") as address:
        yield folder, address


@pytest.fixture
def site(_server, page, request):
    """A folder of this test's own under a running TensorBoard."""
    return Site(*_server, page, request.node.name)


class Site:
    def __init__(self, root, url, page, name):
        self.url, self.page, self.name = url, page, re.sub(r"\W", "_", name)[:80]
        self.folder = root / self.name

    def fit(self, callback=None, model=None, data=None, version="a", **settings):
        return fit(callback, model, data, logger=self.logger(version), **settings)[1]

    def logger(self, version="a"):
        return TensorBoardLogger(self.folder, name="", version=version)

    def run(self, version="a"):
        return f"{self.name}/{version}/fit"

    def open(self, version="a", **state):
        tab = open_tab(self.page, self.url, run=self.run(version), **state)
        expect(tab.locator("h1")).to_be_visible()  # The server lists new runs every two seconds.
        return tab


class Between(Callback):
    """Runs each function before the epoch of that number, and "end" before the run is completed."""

    def __init__(self, actions):
        self.actions = actions

    def on_train_epoch_start(self, trainer, module):
        self.actions.get(trainer.current_epoch, lambda: None)()

    def on_train_end(self, trainer, module):
        self.actions.get("end", lambda: None)()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test if our scripts throw, open a dialog, or ask for anything beyond this machine."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, permissions=["clipboard-read"])
    context.add_init_script(QUICK_POLLS)
    opened, trouble = context.new_page(), []
    opened.set_default_timeout(20_000)
    opened.on("pageerror", lambda error: "neurogram" in (error.stack or "") and trouble.append(error.stack))
    opened.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    local = ("http://127.0.0.1", "data:", "file:", "blob:")
    opened.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))
    yield opened
    context.close()
    assert trouble == []
