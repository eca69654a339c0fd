"""The tab in headless Chromium, on a small and a large run."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.figure import Figure
from benchmarks.inputs import write_run
from benchmarks.settings import Settings
from tests.dashboard.browsing import chromium, tensorboard

SIZES = [(27, 1, 10, 128, 10_000), (200, 8, 60, 2048, 50_000)]  # Snapshots, layers, groups, units and examples.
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
# Playwright's own waits look only every half second.
FIRST_MAP = """async () => {
  while (!document.querySelector("#small-maps canvas")) await new Promise(requestAnimationFrame);
}"""
ONE_CLICK = """async id => {
  const [view, start] = [document.querySelector("#view"), performance.now()];
  const drawn = new Promise(done => new MutationObserver(done).observe(view, {childList: true, subtree: true}));
  document.getElementById(id).click();
  await drawn;
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""
CLICKS = {"press-Examples": "opening the table of examples", "go-Sort by doubt": "sorting it"}


def figures(settings: Settings) -> Iterator[Figure]:
    """The first picture counts from the click on the tab, on a server that has not been asked for one before."""
    for snapshots, layers, groups, units, examples in SIZES:
        name = f"{snapshots} snapshots of {layers} x {groups} x {units:,}"
        with tempfile.TemporaryDirectory() as folder:
            write_run(folder, snapshots, layers, groups, units, examples)
            with tensorboard("--logdir", folder) as url, chromium() as browser:
                page, start = browser.new_page(viewport={"width": 1500, "height": 1000}), time.perf_counter()
                page.goto(f"{url}#text")
                page.get_by_role("tab", name="Neurogram").wait_for()
                loaded, frame = time.perf_counter() - start, page.evaluate(ONE_FRAME) / 1000
                start = time.perf_counter()
                page.get_by_role("tab", name="Neurogram").click()
                tab = page.locator("iframe[src*=neurogram]").element_handle().content_frame()
                tab.wait_for_url("**/plugin_entry*")
                tab.evaluate(FIRST_MAP)
                first = time.perf_counter() - start
                yield Figure(f"{name}: first picture", first, "loading TensorBoard's page", first / loaded)
                moments = (("in the overview", 0), ("in Maps, at once", 0), ("in Maps, with the history loaded", 20))
                for offset, (when, wait) in enumerate(moments, 1):
                    time.sleep(wait)
                    step = np.median([tab.evaluate(ONE_STEP, at) for at in range(offset, snapshots - 1, 5)]) / 1000
                    yield Figure(f"{name}: slider step, {when}", step, "an idle frame", step / frame)
                    if offset == 1:
                        tab.evaluate(ONE_CLICK, "press-Maps")
                for button, what in CLICKS.items():
                    took = tab.evaluate(ONE_CLICK, button) / 1000
                    yield Figure(f"{name}, {examples:,} rows: {what}", took, "an idle frame", took / frame)
