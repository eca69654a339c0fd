"""Against a mock S3 server that the test starts."""

import fsspec
import pytest
import pytorch_lightning as pl
from moto.server import ThreadedMotoServer
from playwright.sync_api import expect

from lightning_neurogram import Neurogram, load_run
from tests.dashboard.browsing import chromium, open_tab, tensorboard
from tests.support import Lit, loaders, make_trainer, mlp

LOGS = "s3://logs/widths=[64,32]"


@pytest.fixture
def s3(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"ENDPOINT_URL": url, "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    files = fsspec.filesystem("s3")
    files.mkdir("logs")
    yield files
    type(files).clear_instance_cache()
    server.stop()


def test_the_tab_stays_open_while_a_fit_on_s3_ends(s3):
    class OpensTheTab(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                self.tab = open_tab(browser.new_page(), url, view="maps")
                expect(self.tab.locator("figure canvas")).to_have_count(3, timeout=30_000)

    s3.pipe_file("logs/keep", b"")
    with tensorboard("--logdir", "s3://logs", "--load_fast=false") as url, chromium() as browser:
        opener, logger = OpensTheTab(), pl.loggers.TensorBoardLogger(LOGS, name="", version="")
        make_trainer(Neurogram(every_n_epochs=1), opener, max_epochs=3, logger=logger).fit(Lit(mlp()), *loaders())
        run = load_run(LOGS)
        assert (run.steps, run.manifest.final_views) == ([0, 5, 10, 15], 1)
        expect(opener.tab.locator("body")).to_contain_text("step 15", timeout=30_000)
