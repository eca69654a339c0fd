"""A real TensorBoard, and a real browser to look at it."""

import ast
import base64
import io
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from lightning_neurogram.cli import main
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


def open_tab(page, url, /, fragment="", **state):
    """The plugin's own frame, once it shows something."""
    page.goto("about:blank")
    page.goto(f"{url}#neurogram{fragment}" + "".join(f"&p.neurogram.{k}={quote(str(v), '')}" for k, v in state.items()))
    frame = page.locator("iframe[src*=neurogram]").element_handle().content_frame()
    frame.wait_for_selector("#view > *")
    return frame


def open_report(page, run, fragment=""):
    main(["report", str(run)])
    page.goto("about:blank")
    page.goto(Path("neurogram.html").absolute().as_uri() + fragment)
    page.wait_for_selector("#view > *")
    return page


def press(tab, name):
    tab.get_by_role("button", name=name, exact=isinstance(name, str) or None).first.click()


def picture(tab, name):
    return tab.get_by_role("img", name=name, exact=True)


def place(canvas, point):
    """Where a layout's point is on the screen."""
    box = canvas.bounding_box()
    x, y = 0.02 + 0.96 * np.array([point[0], 1 - point[1]], float)
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def pixels(canvas):
    """[height, width, RGBA]."""
    data = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGBA")).astype(int)


def selected(tab):
    return ast.literal_eval(re.search(r"\[.*\]", tab.locator("#selection").get_by_label("Python").input_value())[0])


def listed(tab, column=1):
    """The text in one column of the table of examples."""
    expect(tab.locator("#row-count")).to_be_visible()
    return tab.locator(f".examples tbody td:nth-child({column})").all_inner_texts()


def run_copied_python(tab, model, data):
    """What its last line gives, beside nothing but the user's two variables."""
    *imports, last = tab.get_by_label("Python").input_value().splitlines()
    exec("\n".join(imports), names := {"model": model, "data": data})
    return eval(last, names)
