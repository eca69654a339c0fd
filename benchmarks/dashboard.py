"""The tab in headless Chromium, on a small and a large run."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.figure import Figure
from benchmarks.inputs import write_run
from benchmarks.settings import Settings
from tests.dashboard.browsing import chromium, tensorboard

SIZES = [(27, 1, 10, 128), (200, 8, 60, 2048)]  # Snapshots, layers, groups and units.
ONE_FRAME = """async () => {
  const frame = () => new Promise(requestAnimationFrame), start = await frame();
  for (let count = 1; count < 20; count++) await frame();
  return (await frame() - start) / 20;
}"""
# From moving the slider until the frame after the one that shows that step.
ONE_STEP = """async place => {
  const [slider, start] = [document.querySelector("input[type=range]"), performance.now()];
  const view = document.querySelector("#view");
  const drawn = new Promise(done => new MutationObserver(done).observe(view, {childList: true}));
  slider.value = place;
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def figures(settings: Settings) -> Iterator[Figure]:
    """The first picture counts from the click on the tab, on a server that has not been asked for one before."""
    for snapshots, layers, groups, units in SIZES:
        name = f"{snapshots} snapshots of {layers} x {groups} x {units:,}"
        with tempfile.TemporaryDirectory() as folder:
            write_run(folder, snapshots, layers, groups, units)
            with tensorboard("--logdir", folder) as url, chromium() as browser:
                page, start = browser.new_page(viewport={"width": 1500, "height": 1000}), time.perf_counter()
                page.goto(f"{url}#text")
                page.get_by_role("tab", name="Neurogram").wait_for()
                loaded, frame = time.perf_counter() - start, page.evaluate(ONE_FRAME) / 1000
                start = time.perf_counter()
                page.get_by_role("tab", name="Neurogram").click()
                tab = page.locator("iframe[src*=neurogram]").element_handle().content_frame()
                tab.wait_for_function(f"document.querySelectorAll('figure canvas').length == {groups}")
                first = time.perf_counter() - start
                yield Figure(f"{name}: first picture", first, "loading TensorBoard's page", first / loaded)
                for offset, (when, wait) in enumerate((("at once", 0), ("with the history loaded", 20)), 1):
                    time.sleep(wait)
                    step = np.median([tab.evaluate(ONE_STEP, at) for at in range(offset, snapshots - 1, 5)]) / 1000
                    yield Figure(f"{name}: slider step, {when}", step, "an idle frame", step / frame)
