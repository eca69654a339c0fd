"""The demo, in a real TensorBoard, in a real browser."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import run_python, start_python


@contextmanager
def tensorboard(*arguments):
    with start_python("-m", "tensorboard.main", "--host", "127.0.0.1", "--port", "0", *arguments) as server:
        try:
            yield next(match[0] for line in server.stdout if (match := re.search(r"http://127\.0\.0\.1:\d+/", line)))
        finally:
            server.terminate()


@contextmanager
def browser_page():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()


def test_the_demo_shows_in_tensorboard():
    output = run_python("-c", "from lightning_neurogram.cli import main; main(['demo', '--logdir', 'demo'])")
    assert output.strip().endswith("tensorboard --logdir demo")
    with browser_page() as page, tensorboard("--logdir", "demo", "--reload_interval", "1") as url:
        slider = "data/plugin/images/images?run=version_0&tag=neurogram_final/dense.relu/slider"
        page.goto(url)
        page.wait_for_function(
            f"fetch('{slider}').then(r => r.ok ? r.json() : []).then(steps => steps.length == 10)", polling=200
        )
        steps = [image["step"] for image in page.request.get(url + slider).json()]
        assert (len(steps), steps[0], steps[-1]) == (10, 0, 408)
        page.goto("about:blank")
        page.goto(f"{url}?tagFilter=topomaps/dense#timeseries")
        expect(page.locator("image-card img").first).to_have_js_property("naturalWidth", 720, timeout=30_000)
