"""A real TensorBoard, and a real browser to look at it."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support import start_python


@contextmanager
def tensorboard(*arguments, python=None):
    command = "-m", "tensorboard.main", "--host", "127.0.0.1", "--port", "0", *arguments
    with start_python(*command, python=python) as server:
        try:
            yield next(match[0] for line in server.stdout if (match := re.search(r"http://127\.0\.0\.1:\d+/", line)))
        finally:
            server.kill()  # It may ignore a gentler signal while it is serving.


@contextmanager
def chromium():
    if (program := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


def open_tab(page, url, state=""):
    """The plugin's own frame, once it shows something."""
    page.goto("about:blank")
    page.goto(f"{url}#neurogram{state}")
    frame = page.locator("iframe[src*=neurogram]").element_handle().content_frame()
    frame.wait_for_selector("#view > *")
    return frame
