import os

import pytest
import torch
from playwright.sync_api import expect
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram
from tests.dashboard.browsing import chromium, tensorboard
from tests.support import Lit, cnn, fit, images

NAMES = ["cat", "<img src=x onerror=alert(1)>", "</script>$中", "dog"]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="module")
def url(logs):
    with tensorboard("--logdir", logs) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test if our scripts throw, open a dialog, or ask for anything beyond this machine."""
    context = browser.new_context(viewport={"width": 1500, "height": 1000}, permissions=["clipboard-read"])
    opened, trouble = context.new_page(), []
    opened.set_default_timeout(20_000)
    opened.on("pageerror", lambda error: "neurogram" in (error.stack or "") and trouble.append(error.stack))
    opened.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    local = ("http://127.0.0.1", "data:", "file:", "blob:")
    opened.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))
    yield opened
    context.close()
    assert trouble == []
